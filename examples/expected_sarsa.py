"""An algorithm from nothing: expected SARSA (van Seijen et al. 2009) under a Boltzmann policy."""

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl import collectors, learners, networks


class SarsaSettings(learners.EpochSettings, collectors.RolloutSettings):
    gamma: float = jaxrl.setting(0.99, "Discount per step.", at_least=0, at_most=1)
    temperature: float = jaxrl.setting(0.1, "Lower is greedier.", static=True, above=0)
    learning_rate: float = 2e-3
    num_steps: int = 8


class Boltzmann(nn.Module):
    """One observation to the policy, and the value of each action."""

    num_actions: int
    temperature: float

    @nn.compact
    def __call__(self, observation):
        features = networks.MLP((64, 64), "relu", layer_norm=True)(observation)
        values = nn.Dense(self.num_actions, kernel_init=nn.initializers.zeros)(features)  # uniform at first
        return distrax.Categorical(logits=values / self.temperature), values


@jaxrl.algorithm(SarsaSettings)
def expected_sarsa(env, settings):
    if not isinstance(env.action_space, jaxrl.envs.Discrete):
        raise jaxrl.ConfigError("Expected SARSA needs one Discrete action.")
    network, optimizer = Boltzmann(env.action_space.n, settings.temperature), learners.Optimizer(optax.adam)

    def forward(params, observation):
        return networks.apply_network(network, params, env.observation_space, observation)

    def init(key, settings):
        params = networks.init_params(network, key, env.observation_space)
        return params, optimizer.init(params, settings)

    def update(state, rollout):
        def loss(params, step):  # for one step
            policy, next_values = forward(state.params, step.next_observation)
            rest = jnp.where(step.terminated, 0.0, policy.probs @ next_values)
            value = forward(params, step.observation)[1][step.action]
            return (step.reward + state.settings.gamma * rest - value) ** 2, {"q_value": value}

        key, shuffle_key = jax.random.split(state.key)
        minibatches = learners.shuffle(shuffle_key, rollout.flatten(), state.settings)
        params, optimizer_state, metrics = optimizer.descend(
            loss, state.params, state.optimizer_state, minibatches, state.settings, state.steps
        )
        return state.replace(params=params, optimizer_state=optimizer_state, key=key), metrics

    return collectors.rollout(env, settings), learners.make_learner(init, update, network, settings)
