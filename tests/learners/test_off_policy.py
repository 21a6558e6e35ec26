"""The value-based learners, fed batches directly."""

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ConfigError, learners, networks, ops
from jaxrl.envs import Box, Discrete
from jaxrl.learners.pqn import q_lambda_returns
from jaxrl.learners.q_learning import epsilon_at
from tests.learners import q_reference
from tests.toys import assert_close, random_params

OBSERVATIONS, DISCRETE, CONTINUOUS = Box((3,)), Discrete(3), Box((2,))
SPACES = {"ddpg": CONTINUOUS, "td3": CONTINUOUS, "sac": CONTINUOUS, "dqn": DISCRETE, "pqn": DISCRETE}
SMALL = {"hidden_sizes": (3,), "activation": "tanh", "learning_rate": 0.05, "gamma": 0.9}
SGD = {"optimizer": optax.sgd}


def make(name, **options):
    return getattr(learners, name)(OBSERVATIONS, SPACES[name], **(SMALL | options))


def start(learner):
    state = jax.jit(learner.init)(jax.random.key(0))
    return state._replace(params=random_params(state.params))


def random_rollout(space, shape=(4, 6), seed=0):
    random = np.random.default_rng(seed)
    observation, next_observation = np.float32(random.normal(size=(2, *shape, 3)))
    action = random.integers(3, size=shape) if space is DISCRETE else random.uniform(-1, 1, (*shape, 2))
    reward, ends = np.float32(random.normal(size=shape)), random.random((2, *shape)) < 0.3
    return learners.Rollout(observation, action, reward, *ends, next_observation)


def random_transitions(space, shape=(4, 6), lengths=False):
    steps = random_rollout(space, shape)
    length = np.random.default_rng(1).integers(1, 4, shape) if lengths else None
    return learners.Transitions(*steps[:4], steps.next_observation, length)


def compare(learner, options, batch, reference):
    """`reference(learning, key)` gets the key that the learner draws its noise from."""
    state = start(learner)
    updated, metrics = jax.jit(learner.update)(state, batch)
    learning = q_reference.Learning(state.params, learner.settings, uses_adam="optimizer" not in options)
    metrics.pop("epsilon", None)
    assert_close((updated.params, metrics), reference(learning, jax.random.split(state.key)[1]), 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("td3", {**SGD, "tau": 0.3, "target_noise": 0.8, "target_noise_clip": 0.7}),
        ("td3", {"num_critics": 3, "huber_delta": 0.5, "max_grad_norm": 0.5, "layer_norm": True}),
        ("ddpg", {**SGD, "tau": 0.3}),
    ],
)
def test_td3_and_ddpg_match_numpy(name, options):
    batch = random_transitions(CONTINUOUS, lengths="huber_delta" in options)

    def reference(learning, key):
        return q_reference.td3(learning, batch, np.float64(jax.random.normal(key, batch.action.shape)))

    compare(make(name, **options), options, batch, reference)


@pytest.mark.parametrize(
    "options",
    [
        {**SGD, "tau": 0.3, "entropy_coefficient": 0.5, "initial_log_std": -0.3},
        {"gsde": True, "target_entropy": 3.0},
        {**SGD, "tau": 0.3, "policy_delay": 2, "actor_objective": "mean"},
        {**SGD, "gsde": True, "entropy_coefficient": 0.2, "learn_entropy_coefficient": False},
    ],
)
def test_sac_matches_numpy(options):
    batch = random_transitions(CONTINUOUS, lengths="gsde" in options)

    def reference(learning, key):
        return q_reference.sac(learning, batch, np.float64(jax.random.normal(key, (2, *batch.action.shape))))

    compare(make("sac", **options), options, batch, reference)


@pytest.mark.parametrize(
    "options",
    [{**SGD, "target_period": 3}, {"double": False, "target_period": 2, "tau": 0.4, "huber_delta": 1}],
)
def test_dqn_matches_numpy(options):
    batch = random_transitions(DISCRETE, lengths="tau" in options)
    compare(make("dqn", **options), options, batch, lambda learning, _: q_reference.dqn(learning, batch))


@pytest.mark.parametrize("options", [{**SGD, "q_lambda": 0.6}, {"layer_norm": False}])
def test_pqn_matches_numpy(options):
    batch, sizes = random_rollout(DISCRETE), {"num_epochs": 2, "num_minibatches": 2}

    def reference(learning, key):
        indices = jax.jit(lambda key: ops.minibatch_indices(key, batch.reward.size, **sizes))(key)
        return q_reference.pqn(learning, batch, np.asarray(indices))

    compare(make("pqn", **options, **sizes), options, batch, reference)


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_q_lambda_returns_match_the_recursion(seed, gamma, q_lambda):
    batch = random_rollout(DISCRETE, seed=seed)
    arguments = batch, batch.next_observation[..., 0], gamma, q_lambda
    assert_close(jax.jit(q_lambda_returns)(*arguments), q_reference.q_lambda_returns(*arguments), atol=1e-5)


def test_each_critic_gets_its_own_gradient():
    learner = make("td3", **SGD, learning_rate=1.0, policy_delay=1)
    state = start(learner)
    params = jax.tree.map(np.zeros_like, state.params)
    params["critic"]["params"]["Dense_0"]["bias"] = np.float32([[1], [-1]])
    batch = random_transitions(CONTINUOUS, (1, 6))._replace(reward=np.zeros((1, 6), np.float32))
    updated = jax.jit(learner.update)(state._replace(params=params), batch)[0].params
    assert_close(updated["critic"]["params"]["Dense_0"]["bias"], np.array([[1 - 2], [-1 + 2]]))


def test_under_vmap_the_actor_s_work_is_done_once_in_each_delay():
    calls = []

    def counting(rate):
        def update(gradient, state, params):
            jax.debug.callback(
                lambda _: calls.append("head" in params["params"]), jax.tree.leaves(gradient)[0]
            )
            return gradient, state

        return optax.GradientTransformation(lambda params: (), update)

    learner = make("td3", optimizer=counting, policy_delay=2)
    batch = random_transitions(CONTINUOUS, (10, 2))
    jax.jit(jax.vmap(lambda key: learner.update(learner.init(key), batch)))(
        jax.random.split(jax.random.key(0), 4)
    )
    jax.effects_barrier()
    assert (calls.count(False), calls.count(True)) == (4 * 10, 4 * 5)


def test_the_target_network_s_period_runs_across_updates():
    learner = make("dqn", target_period=3)
    state, update, moved = start(learner), jax.jit(learner.update), []
    for _ in range(6):
        state, _ = update(state, random_transitions(DISCRETE, (1, 6)))
        moved.append(jax.tree.all(jax.tree.map(np.array_equal, state.params["q"], state.params["target_q"])))
    assert moved == [False, False, True] * 2


@pytest.mark.parametrize(("decay_steps", "span"), [(1000, 500), (None, 50_000)])
def test_epsilon_falls_linearly_then_holds(decay_steps, span):
    learner = make("dqn", decay_steps=decay_steps, exploration_fraction=0.5, final_epsilon=0.2)
    state = learners.LearnerState(None, None, learner.settings.traced(), None, None)
    epsilons = [epsilon_at(state._replace(steps=ops.Counter.of(n))) for n in (0, span // 2, span, 2**33)]
    assert_close(epsilons, [1, 0.6, 0.2, 0.2])


@pytest.mark.parametrize("log_std", [-30.0, 0.0, 30.0])
@pytest.mark.parametrize("zero_features", [False, True])
def test_sac_with_gsde_stays_finite(log_std, zero_features, sac_with_gsde):
    state, update = sac_with_gsde
    params = jax.tree.map(np.zeros_like if zero_features else np.copy, state.params)
    params["actor"]["params"]["head"]["gaussian"]["log_std"][:] = log_std
    updated, metrics = update(state._replace(params=params), random_transitions(CONTINUOUS, (1, 6)))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((updated.params, metrics)))


@pytest.fixture(scope="module")
def sac_with_gsde():
    learner = make("sac", gsde=True, **SGD)
    return start(learner), jax.jit(learner.update)


@pytest.mark.parametrize("name", ["td3", "sac", "dqn"])
@pytest.mark.parametrize("field", ["reward", "terminated", "action", "next_observation", "length"])
def test_a_column_is_not_broadcast_against_a_row(name, field):
    learner, batch = make(name), random_transitions(SPACES[name], lengths=True)
    with pytest.raises(ConfigError, match=f"batch.{field} must"):
        learner.update(None, batch._replace(**{field: getattr(batch, field)[..., None]}))


def test_batches_of_the_wrong_kind_or_length_are_refused():
    with pytest.raises(ConfigError, match="must be a Transitions"):
        make("sac").update(None, random_rollout(CONTINUOUS))
    with pytest.raises(ConfigError, match=r"gradient_steps \(3\) must be a multiple of policy_delay \(2\)"):
        make("td3").update(None, random_transitions(CONTINUOUS, (3, 6)))


class Logits(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return distrax.Categorical(nn.Dense(3)(observation))


class Noisy(nn.Module):
    """Its value is the next number of its dropout stream."""

    @nn.compact
    def __call__(self, observation, action):
        return 0 * nn.Dense(1)(action) + jax.random.uniform(self.make_rng("dropout"))


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_every_critic_sample_step_and_use_has_its_own_dropout(name):
    seen = []

    def record(values):
        jax.debug.callback(lambda x: seen.extend(np.ravel(x).tolist()), jax.lax.stop_gradient(values))
        return values

    def loss(distribution, value, sample, settings):
        return learners.td_loss(distribution, record(value), sample, settings)

    learner = make(name, critic=Noisy(), loss=loss, target=lambda values, settings: record(values).min())
    state, update = jax.jit(learner.init)(jax.random.key(0)), jax.jit(learner.update)
    for _ in range(2):
        state, _ = update(state, random_transitions(CONTINUOUS, (2, 3)))
    jax.effects_barrier()
    # Updates, gradient steps, samples, critics, and the target and the loss.
    assert len(set(seen)) == 2 * 2 * 3 * 2 * 2


GAUSSIAN = networks.Actor(networks.MLP((3,)), networks.GaussianHead(2))
SQUASHED = networks.Actor(networks.MLP((3,)), networks.SquashedHead(networks.GaussianHead(2)))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dqn", {"network": Logits()}, "a Greedy distribution"),
        ("td3", {"network": Logits()}, "actions of shape"),
        ("sac", {"network": GAUSSIAN}, "a SquashedGaussian distribution"),
        ("sac", {"network": SQUASHED, "gsde": True}, "gsde has no effect"),
        ("sac", {"learn_entropy_coefficient": False, "target_entropy": 1}, "target_entropy has no effect"),
        ("sac", {"critic": Logits()}, "critic= must be a Flax module"),
        ("sac", {"critic": Noisy(), "target": lambda values: values}, "target= must map"),
        ("td3", {"critic": Noisy(), "target": lambda values, settings: values}, "The loss must map"),
        ("sac", {"network": SQUASHED, "critic": Noisy(), "hidden_sizes": 3}, "hidden_sizes has no effect"),
        ("dqn", {"critic": Noisy()}, "Unknown setting 'critic'"),
        ("sac", {"entropy_coefficient": 0}, "stays 0"),
        ("ddpg", {"target_noise": 0.1}, "unless target_smoothing"),
        ("td3", {"noise_reversion": 0.1}, "unless noise='ou'"),
        ("td3", {"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "finished optimizer"),
        *((name, {"loss": learners.ppo_loss}, "TargetSample") for name in SPACES),
        ("dqn", {"loss": lambda *_: (jnp.zeros(2), {})}, "to a scalar"),
    ],
)
def test_mistakes_are_refused_when_building(name, options, message):
    with pytest.raises(ConfigError, match=message):
        getattr(learners, name)(OBSERVATIONS, SPACES[name], **options)


def test_epsilon_follows_decay_steps_beside_a_finished_optimizer():
    unused = learners.dqn(OBSERVATIONS, DISCRETE, optimizer=optax.sgd(0.1), decay_steps=10).unused
    assert "learning_rate" in unused
    assert "decay_steps" not in unused
