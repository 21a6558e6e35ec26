"""PPO with a bonus for novelty, from random network distillation (Burda et al. 2018)."""

import flax.linen as nn
import jax
import optax

import jaxrl

features = nn.Sequential([jaxrl.networks.MLP((64, 64), "relu"), nn.Dense(32)])
optimizer = jaxrl.learners.Optimizer(optax.adam)


class RNDSettings(jaxrl.ppo.settings_class):
    curiosity: float = jaxrl.setting(1.0, "Weight of the bonus, in units of its spread.", at_least=0)


class RNDState(jaxrl.learners.PPOState):
    target: dict
    predictor: tuple[dict, optax.OptState]


def init(key, settings, env):
    target, own = (jaxrl.networks.init_params(features, k, env.spaces[0]) for k in jax.random.split(key))
    return {"target": target, "predictor": (own, optimizer.init(own, settings))}


@jaxrl.ppo.variant(RNDSettings, RNDState, init)
def rnd(ppo, state, rollout):
    def error(params, x):
        return optax.squared_error(features.apply(params, x), features.apply(state.target, x)).mean(), {}

    (key, shuffle_key), seen = jax.random.split(state.key), rollout.flatten().next_observation
    bonus = jaxrl.ops.map_rows(lambda x: error(state.predictor[0], x)[0], seen).reshape(rollout.reward.shape)
    reward = rollout.reward + state.settings.curiosity * (bonus - bonus.mean()) / (bonus.std() + 1e-8)
    minibatches = jaxrl.learners.shuffle(shuffle_key, seen, state.settings)
    *predictor, fit = optimizer.descend(error, *state.predictor, minibatches, state.settings, state.steps)
    state = state.replace(predictor=tuple(predictor), key=key)
    state, metrics = ppo.update(state, rollout._replace(reward=reward))
    return state, metrics | {"novelty": fit["loss"]}
