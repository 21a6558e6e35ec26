import itertools

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxrl
from jaxrl import ConfigError, Policy, learners, ops
from jaxrl.collectors.vine import propose
from jaxrl.envs import Box, Dict, Discrete, MultiBinary, MultiDiscrete, as_space
from jaxrl.learners.trpo_vine import vine_surrogate
from jaxrl.networks import MLP, Actor, CategoricalHead, MultiCategorical, MultiCategoricalHead, NestedCNN
from jaxrl.networks.actor_critic import init_params
from jaxrl.networks.distributions import EpsilonGreedy
from jaxrl.networks.exploration import draw_noise, sample_with
from jaxrl.networks.masks import masked
from tests.envs.worlds import Doors
from tests.toys import Clock, assert_close, random_params

MASKED = Dict(("x", "action_mask"), (Box((1,)), MultiBinary(3)))
ROLLOUT = {"num_envs": 8, "num_steps": 8, "num_epochs": 2, "num_minibatches": 1}


def test_several_masked_choices_match_their_enumerated_joint_distribution():
    sizes, mask = (3, 2), np.array([1, 0, 1, 1, 1], bool)
    logits, other = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
    actions = np.array(list(itertools.product([0, 2], [0, 1])))
    p, q = (special.softmax(each[actions[:, 0]] + each[3 + actions[:, 1]]) for each in (logits, other))

    @jax.jit
    def measure(logits):
        first, second = (masked(MultiCategorical(each, sizes), mask) for each in (logits, other))
        draws = jax.vmap(lambda noise: sample_with(first, noise))(
            draw_noise(first, jax.random.key(0), (4000,))
        )
        gradient = jax.grad(lambda x: masked(MultiCategorical(x, sizes), mask).entropy())(logits)
        numbers = (
            jax.vmap(first.log_prob)(actions),
            first.entropy(),
            first.kl_divergence(second),
            first.mode(),
        )
        return numbers, draws, gradient

    numbers, draws, gradient = jax.device_get(measure(logits))
    assert_close(numbers, (np.log(p), stats.entropy(p), stats.entropy(p, q), actions[p.argmax()]))
    counts = (draws[:, None] == actions).all(-1).sum(0)
    assert (
        counts.sum() == 4000
        and stats.chisquare(counts, 4000 * np.float64(p) / np.float64(p).sum()).pvalue > 1e-6
    )
    assert (gradient != 0).tolist() == mask.tolist()


def test_epsilon_is_shared_among_the_allowed_actions_and_an_empty_mask_is_ignored():
    probs = jax.jit(lambda mask: masked(EpsilonGreedy(jnp.array([1.0, 9.0, 2.0]), 0.3), mask).probs)
    assert_close(probs(np.array([True, False, True])), np.array([0.15, 0, 0.85]))
    assert_close(probs(np.zeros(3, bool)), np.array([0.1, 0.8, 0.1]))


class Values(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return distrax.Greedy(self.param("q", lambda key: jnp.array([1.0, 9.0, 2.0])))


@pytest.mark.parametrize("name", ["dqn", "double dqn", "pqn"])
def test_a_target_takes_the_best_allowed_action(name):
    def loss(distribution, value, sample, settings):
        return value, {"target": sample.target}

    now, later, no = np.float32([[[0, 1, 1, 1]]]), np.float32([[[0, 1, 0, 1]]]), np.zeros((1, 1), bool)
    action, reward = np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32)
    parts = {"network": Values(), "loss": loss, "gamma": 0.5}
    if name == "pqn":
        learner = learners.pqn(MASKED, Discrete(3), **parts, num_minibatches=1, num_epochs=1)
        batch = learners.Rollout(now, action, reward, no, no, later)
    else:
        learner = learners.dqn(MASKED, Discrete(3), **parts, double=name != "dqn")
        batch = learners.Transitions(now, action, reward, no, later)
    target = jax.jit(lambda key: learner.update(learner.init(key), batch)[1]["target"])(jax.random.key(0))
    assert target == 1 + 0.5 * 2


def test_the_vine_proposes_only_allowed_actions_and_gives_stand_ins_no_weight():
    @jax.jit
    def measure(key):
        mask = jnp.array([True, False, True])
        distribution = masked(distrax.Categorical(jnp.log(jnp.array([0.1, 0.6, 0.3]))), mask)
        action, log_prob = propose(distribution, key, Discrete(3), "all", 3, mask)
        value = vine_surrogate(distribution, learners.Branches(None, action, log_prob, jnp.array([4, 99, 8])))
        return action, value, propose(distribution, key, Discrete(3), "uniform", 100, mask)[0]

    action, value, uniform = jax.device_get(measure(jax.random.key(0)))
    assert set(action) == set(uniform) == {0, 2}
    assert_close(value, 0.25 * 4 + 0.75 * 8)


@pytest.mark.parametrize(
    ("recipe", "sizes", "settings"),
    [
        (jaxrl.a2c, (3, 4), {**ROLLOUT, "num_epochs": 1, "recurrent": True, "gru_size": 2}),
        (jaxrl.trpo, (3, 4), {**ROLLOUT, "cg_iterations": 2}),
        (jaxrl.cem, (4,), {"batch_size": 16}),
        (jaxrl.dqn, (4,), {"num_envs": 8, "learning_starts": 64, "buffer_size": 256, "batch_size": 256}),
    ],
    ids=["recurrent a2c", "trpo", "cem", "dqn"],
)
def test_training_takes_no_forbidden_action_and_learns_from_the_masked_policy(recipe, sizes, settings):
    algo = recipe(Doors(sizes), hidden_sizes=(), normalize_observations=True, **settings)
    state, metrics = jax.device_get(jax.jit(lambda key: algo.update(algo.init(key)))(jax.random.key(0)))
    assert 0 < metrics["reward"] <= 0.5
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state.params, metrics)))
    assert recipe is not jaxrl.trpo or metrics["improvement"] > 0
    if recipe is jaxrl.dqn:
        assert state.collector.buffer.size == 96 and state.collector.buffer.rows.arrays.reward.max() <= 0.5
    else:
        # An untrained policy is near uniform on the two allowed values of each choice.
        assert_close(metrics["entropy"], len(sizes) * np.log(2), atol=0.01)


def policy_on(network, observation_space, action_space, normalizer=None):
    shapes = jax.eval_shape(lambda: init_params(network, jax.random.key(0), observation_space))
    return Policy(random_params(shapes), normalizer, None, network, observation_space, action_space)


def test_the_normaliser_leaves_the_mask_alone():
    moments = ops.Moments(np.float32([5, 1, 0.5, 0]), np.float32([4, 0, 0.25, 0]), np.float32(9))
    policy = policy_on(Actor(MLP(()), CategoricalHead(3)), MASKED, Discrete(3), moments)
    assert_close(policy.normalize(np.float32([[7, 1, 0, 0]])), np.array([[1, 1, 0, 0]]))


def test_a_saved_policy_keeps_its_images_choices_and_mask(tmp_path):
    space = Dict(
        ("board", "turn", "action_mask"),
        (Box((3, 3), "uint8", 255.0), MultiDiscrete([2]), MultiBinary((2, 2))),
    )
    policy = policy_on(Actor(NestedCNN(space, (2,), ()), MultiCategoricalHead((2, 2))), space, MultiBinary(2))
    assert policy.params["params"]["torso"]["CNN_0"]["Conv_0"]["kernel"].shape == (3, 3, 1, 2)
    policy.save(tmp_path / "policy")
    loaded = jaxrl.load_policy(tmp_path / "policy")
    assert jax.tree.structure(loaded) == jax.tree.structure(policy)
    for action in itertools.product([0, 1], repeat=2):
        observation = {
            "board": np.eye(3) * 255,
            "turn": [1],
            "action_mask": np.eye(2, dtype=bool)[list(action)],
        }
        assert tuple(loaded(observation)) == tuple(loaded(observation, jax.random.key(0))) == action


@pytest.mark.parametrize(
    ("space", "arguments", "message"),
    [
        (Discrete(16), [99], "from 0 to 15, but got 99"),
        (Discrete(16), [-1], "from 0 to 15"),
        (Discrete(16), [2.5], "whole number"),
        (Discrete(16), ["left"], "Expected numbers"),
        (Box((1,)), [None], "Expected numbers"),
        (Box((1,)), [[np.nan]], "NaN"),
        (Box((1,), "uint8", 255.0), [[0.5]], "from 0 to 255"),
        (MultiDiscrete([5, 2]), [[4, 2]], "from 0 to 1, but got 2"),
        (MASKED, [{"x": [0]}], r"keys \['x', 'action_mask'\], but got the keys \['x'\]"),
        (MASKED, [np.zeros(4)], "Expected a dict"),
        (MASKED, [{"x": [0], "action_mask": [1, 1]}], r"In entry 'action_mask': .* shape \(3,\)"),
        (Discrete(16), [0, 0], r"one JAX key, such as jax.random.key\(0\), but got 0"),
        (Discrete(16), [0, np.zeros((4, 2), np.uint32)], r"an array of shape \(4, 2\)"),
    ],
)
def test_a_policy_refuses_a_bad_observation_or_key(space, arguments, message):
    policy = Policy({}, None, None, Actor(MLP(()), CategoricalHead(3)), space, Discrete(3))
    with pytest.raises(ConfigError, match=message):
        policy(*arguments)


@pytest.mark.parametrize("recipe", [jaxrl.dqn, jaxrl.pqn, jaxrl.sac, jaxrl.td3, jaxrl.ddpg], ids=repr)
def test_value_based_methods_refuse_several_choices(recipe):
    with pytest.raises(ConfigError, match=r"these are MultiDiscrete\. Use ppo, trpo, a2c or cem"):
        recipe(Doors((3, 4)))


def test_an_own_network_must_fit_the_choices():
    observations = as_space(Clock().observation_space(None))
    learners.cem(observations, MultiBinary(2), network=Actor(MLP(()), MultiCategoricalHead((2, 2))))
    with pytest.raises(ConfigError, match="does not fit MultiBinary"):
        learners.cem(observations, MultiBinary(2), network=Actor(MLP(()), MultiCategoricalHead((3, 1))))
