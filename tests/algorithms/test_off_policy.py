"""The value-based recipes: their options and their own parts."""

import functools

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import ConfigError, learners
from jaxrl.networks import SquashedGaussian
from tests.toys import Clock, assert_close

CONTINUOUS = {"ddpg": True, "td3": True, "sac": True, "dqn": False, "pqn": False}
SHARED = {"hidden_sizes": (4,), "activation": "tanh", "num_envs": 4, "num_steps": 2, "learning_rate": 0.03}
SHARED |= {"decay_steps": 100, "max_grad_norm": 0.5, "huber_delta": 2.0}
REPLAY = SHARED | {"batch_size": 8, "gradient_steps": 2, "learning_starts": 8, "buffer_size": 20}
REPLAY |= {"n_step": 1, "normalize_observations": False}
# In these, every setting is active. DDPG has TD3's settings and code.
ACTIVE = {
    "td3": REPLAY | {"noise": "ou", "tau": 0.3},
    "sac": REPLAY | {"gsde": True, "target_entropy": -1.0, "tau": 0.3},
    "dqn": REPLAY | {"target_period": 2, "exploration_fraction": 0.3},
    "pqn": SHARED | {"num_epochs": 1, "exploration_fraction": 0.3},
}
CHANGES = {
    "precision": "bfloat16",
    **{"gamma": 0.5, "learning_rate": 0.02, "max_grad_norm": 100, "decay_steps": 30, "huber_delta": 0.01},
    **{"final_rate_fraction": 0.9, "tau": 0.6, "target_noise": 0.9, "target_noise_clip": 0.01},
    **{"noise_scale": 0.5, "noise_reversion": 0.9, "entropy_coefficient": 0.1, "target_entropy": 5},
    **{"initial_epsilon": 0, "final_epsilon": 1, "exploration_fraction": 10, "q_lambda": 0.1},
    **{"num_envs": 8, "num_steps": 3, "gradient_steps": 4, "batch_size": 4, "buffer_size": 30, "n_step": 2},
    **{"learning_starts": 12, "hidden_sizes": (5,), "activation": "relu", "num_critics": 3},
    **{
        "actor_objective": "mean",
        "compact_replay": True,
        "noise": "gaussian",
        "initial_log_std": -1,
        "gsde_period": 2,
        "target_period": 3,
    },
    **{"num_epochs": 2, "num_minibatches": 2, "torso": "cnn", "channels": (4,)},
    **{"channel_axis": "first", "observation_clip": 1, "reward_clip": 1},
}
REFUSED = {"torso": "needs images", "channels": "no effect", "channel_axis": "no effect"}
REFUSED["observation_clip"] = "no effect unless normalize_"


def options(traced):
    rules = {name: getattr(jaxrl, name).settings_class.rules() for name in ACTIVE}
    return [(name, rule.name) for name in rules for rule in rules[name].values() if rule.traced == traced]


def build(name, **options):
    return getattr(jaxrl, name)(Clock(continuous=CONTINUOUS[name]), **options)


def few_updates(algo, key, **traced):
    return jax.lax.scan(lambda state, _: algo.update(state), algo.init(key, **traced), length=5)


@functools.cache
def base(name):
    algo = build(name, **ACTIVE[name])
    return algo, jax.jit(functools.partial(few_updates, algo))


def program(algo):
    """The text of the computation that the metrics depend on. Tracing is cheaper than running."""
    return jax.jit(lambda key: few_updates(algo, key)[1]).lower(jax.random.key(0)).as_text()


@functools.cache
def base_program(name):
    text = program(base(name)[0])
    assert text == program(build(name, **ACTIVE[name]))
    return text


@pytest.mark.parametrize(("name", "option"), options(traced=True))
def test_every_traced_option_changes_the_result(name, option):
    algo, run = base(name)
    usual = {key: np.float32(value) for key, value in algo.settings.items() if (name, key) in options(True)}
    changed = usual | {option: np.float32(CHANGES[option])}
    results = (run(jax.random.key(0), **traced)[0].params for traced in (usual, changed))
    differences = jax.tree.map(lambda a, b: np.abs(np.subtract(a, b)).max(), *results)
    assert max(jax.tree.leaves(differences)) > 1e-4


@pytest.mark.parametrize(("name", "option"), options(traced=False))
def test_every_static_option_changes_the_computation_or_is_refused(name, option):
    current = getattr(base(name)[0].declared, option)
    changes = CHANGES | {"policy_delay": 2 if name == "sac" else 1}
    changed = ACTIVE[name] | {option: not current if isinstance(current, bool) else changes[option]}
    if option == "learn_entropy_coefficient":
        del changed["target_entropy"]
    if option in REFUSED:
        with pytest.raises(ConfigError, match=REFUSED[option]):
            build(name, **changed)
    else:
        is_same = program(build(name, **changed)) == base_program(name)
        assert not is_same


@pytest.mark.parametrize("num_envs", [1, 128])
def test_the_delay_is_counted_in_critic_steps(num_envs):
    algo = build("td3", hidden_sizes=(), num_envs=num_envs, batch_size=2, learning_starts=0)
    moments = jax.jit(lambda key: few_updates(algo, key)[0].learner.optimizer_state)(jax.random.key(0))
    assert {part: optax.tree.get(moments[part], "count") for part in moments} == {"critic": 10, "actor": 5}


class Linear(nn.Module):
    algorithm: str

    @nn.compact
    def __call__(self, observation):
        outputs = nn.Dense(3)(observation)
        if not CONTINUOUS[self.algorithm]:
            return distrax.Greedy(outputs)
        gaussian = distrax.Independent(distrax.Normal(outputs[:1], jnp.exp(outputs[1:2])), 1)
        return SquashedGaussian(gaussian)


def doubled_loss(distribution, value, sample, settings):
    total, metrics = learners.td_loss(distribution, value, sample, settings)
    return 2 * total, metrics | {"is_greedy": jnp.all(distribution.mode() == sample.action)}


@pytest.mark.parametrize("name", ACTIVE)
def test_own_parts_are_used_and_the_network_is_passed_back_to_load(name, tmp_path):
    sizes = {"hidden_sizes": (4,)} if CONTINUOUS[name] else {}
    algo = build(name, network=Linear(name), optimizer=optax.sgd(0.0), loss=doubled_loss, **sizes)
    plain = algo.rebuild(loss=learners.td_loss)

    @jax.jit
    def run(key):
        state = algo.init(key)
        return state, algo.update(state), plain.update(state)[1]

    start, (state, metrics), plain_metrics = run(jax.random.key(0))
    assert_close(state.params, start.params)
    loss = "critic_loss" if CONTINUOUS[name] else "q_loss"
    assert_close(metrics[loss], 2 * plain_metrics[loss])
    assert 0 <= metrics["is_greedy"] <= 1

    policy, inputs = algo.policy(state), (np.ones(2), jax.random.key(1))
    policy.save(path := tmp_path / "policy")
    with pytest.raises(ConfigError, match="your own network"):
        jaxrl.load_policy(path)
    for network in (Linear(name), policy.network):
        assert_close(jaxrl.load_policy(path, network)(*inputs), policy(*inputs))


class Pictures(Clock):
    def observation_space(self, params):
        return type(super().observation_space(params))(0, 255, (4, 4, 1), jnp.uint8)

    def get_obs(self, state, params):
        return jnp.full((4, 4, 1), 255 * state.tag).astype(jnp.uint8)


@pytest.mark.parametrize("name", ["sac", "pqn"])
def test_every_layer_of_a_cnn_learns_and_its_policy_loads(name, tmp_path):
    algo = getattr(jaxrl, name)(Pictures(CONTINUOUS[name]), **ACTIVE[name], torso="cnn", channels=(2,))
    start, state = jax.jit(lambda key: (algo.init(key), few_updates(algo, key)[0]))(jax.random.key(0))
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, start.params, state.params)))
    algo.policy(state).save(tmp_path / "policy")
    inputs = np.full((4, 4, 1), 99), jax.random.key(1)
    assert_close(jaxrl.load_policy(tmp_path / "policy")(*inputs), algo.policy(state)(*inputs))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_wrong_kind_of_actions_names_the_algorithms_that_fit(name):
    env = Clock(continuous=not CONTINUOUS[name])
    with pytest.raises(ConfigError, match="actions") as raised:
        getattr(jaxrl, name)(env)
    named = str(raised.value).partition("Use ")[2].replace(" or ", ", ").strip(".").split(", ")
    assert len(named) > 4
    for other in named:
        assert getattr(jaxrl, other)(env).name == other


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac"])
def test_unbounded_actions_are_refused(name):
    class Unbounded(Clock):
        def action_space(self, params):
            return super().action_space(params.replace(high=np.inf))

    with pytest.raises(ConfigError, match=r"finite action bounds.*ppo"):
        getattr(jaxrl, name)(Unbounded(continuous=True))


def test_an_update_spans_whole_delays():
    with pytest.raises(ConfigError, match="multiple of policy_delay"):
        build("td3", gradient_steps=1)
