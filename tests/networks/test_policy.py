import dataclasses
import json

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxrl import ConfigError, Policy, load_policy, ops
from jaxrl.envs import Bounds, Box, Discrete
from jaxrl.networks import CNN, MLP, Actor, ActorCritic, CategoricalHead, GaussianHead
from jaxrl.networks.actor_critic import init_params
from jaxrl.storage.policies import FORMAT_VERSION
from tests.toys import assert_close, random_params

BOUNDS = Bounds(np.float32([2, -10]), np.float32([4, 10]))
NEAR_100 = ops.Moments(np.float32([100, 101, 99]), np.float32([1, 4, 9]), np.float32(50))
VECTOR, ACTIONS = Box((3,)), Box((2,))


class Fixed(nn.Module):
    """The same distribution in every state."""

    make: object

    def __call__(self, observation):
        return self.make()


class Own(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return distrax.Categorical(nn.Dense(2)(observation))


def policy_on(network, observation_space=VECTOR, action_space=ACTIONS, normalizer=None, seed=0):
    shapes = jax.eval_shape(lambda: init_params(network, jax.random.key(0), observation_space))
    bounds = BOUNDS if isinstance(action_space, Box) else None
    return Policy(random_params(shapes, seed), normalizer, bounds, network, observation_space, action_space)


def gaussian(width=32, **options):
    return policy_on(Actor(MLP((width,)), GaussianHead(2)), **options)


def samples(policy, count=10_000):
    return np.asarray(jax.vmap(policy, (None, 0))(np.zeros(3), jax.random.split(jax.random.key(0), count)))


def test_a_policy_normalises_then_acts_within_its_bounds():
    policy, observation = policy_on(Actor(MLP(()), GaussianHead(2)), normalizer=NEAR_100), [100.2, 100.8, 99]
    layer = policy.params["params"]["head"]["Dense_0"]
    mean = np.array([0.2, -0.1, 0]) @ layer["kernel"] + layer["bias"]
    assert_close(policy(observation), [3, 0] + [1, 10] * np.clip(mean, -1, 1), atol=1e-4)


def test_normalised_pixels_are_not_scaled_again():
    moments, network = NEAR_100._replace(variance=np.float32([400] * 3)), Actor(MLP(()), GaussianHead(2))
    pixels, floats = (
        policy_on(network, space, normalizer=moments) for space in (Box((3,), "uint8", 255), VECTOR)
    )
    assert_close(pixels(np.uint8([90, 110, 120])), floats(np.float32([90, 110, 120])))


def test_noise_is_scaled_to_each_dimension_and_uncorrelated():
    normal = Fixed(lambda: distrax.Independent(distrax.Normal(jnp.zeros(2), 0.1), 1))
    actions = samples(policy_on(normal))
    assert_close(actions.std(0), np.array([0.1, 1]), rtol=0.035)
    assert abs(np.corrcoef(actions.T)[0, 1]) < 0.05


def test_discrete_actions_follow_their_probabilities():
    logits = np.float32([0, 2, -np.inf, 1])
    policy = policy_on(Fixed(lambda: distrax.Categorical(jnp.asarray(logits))), action_space=Discrete(4))
    counts = np.bincount(samples(policy))
    assert counts[2] == 0
    assert stats.chisquare(counts[[0, 1, 3]], 10_000 * special.softmax([0, 2, 1])).pvalue > 1e-6
    assert policy(np.zeros(3)) == 1


def test_any_other_distribution_samples_itself():
    uniform = Fixed(lambda: distrax.Independent(distrax.Uniform(jnp.zeros(2), jnp.ones(2)), 1))
    assert stats.kstest(samples(policy_on(uniform))[:, 1], stats.uniform(0, 10).cdf).pvalue > 1e-6


@pytest.mark.parametrize(
    ("make", "observation"),
    [
        (lambda: gaussian(normalizer=NEAR_100), np.float32([100.5, 99, 101])),
        (lambda: policy_on(Actor(MLP(()), CategoricalHead(3)), Discrete(4), Discrete(3)), 2),
        (
            lambda: policy_on(
                ActorCritic(CNN((2,), (4,), "elu"), GaussianHead(2)), Box((4, 4), "uint8", 255.0)
            ),
            np.arange(16, dtype=np.uint8).reshape(4, 4),
        ),
    ],
    ids=["normalised", "table", "pixels"],
)
def test_a_loaded_policy_is_the_saved_one(make, observation, tmp_path):
    policy = make()
    policy.save(tmp_path / "new" / "policy")
    loaded = load_policy(str(tmp_path / "new" / "policy"))
    assert jax.tree.structure(loaded) == jax.tree.structure(policy)
    assert_close(loaded(observation), policy(observation), 0, 0)
    assert_close(loaded, policy, 0, 0)


def test_names_with_dots_do_not_collide(tmp_path):
    policies = {"lr0.001": gaussian(seed=1), "lr0.003": gaussian(seed=3)}
    for name, policy in policies.items():
        policy.save(tmp_path / name)
    assert_close({path.name: load_policy(path) for path in tmp_path.iterdir()}, policies, 0, 0)


def test_an_own_network_is_passed_back_in(tmp_path):
    policy = policy_on(Own(), action_space=Discrete(2))
    policy.save(path := tmp_path / "policy")
    assert_close(load_policy(path, network=Own()), policy, 0, 0)
    with pytest.raises(ConfigError, match="Pass it as network="):
        load_policy(path)


def test_a_wider_network_is_refused_with_the_leaf_s_name(tmp_path):
    gaussian(32).save(path := tmp_path / "policy")
    with pytest.raises(ConfigError, match=r"head/Dense_0/kernel is \(32, 2\) in the file and \(64, 2\)"):
        load_policy(path, network=gaussian(64).network)
    with pytest.raises(ConfigError, match="missing in the file"):
        load_policy(path, network=Own())


def test_stacked_policies_are_not_taken_for_one(tmp_path):
    jax.tree.map(lambda leaf: np.stack([leaf, leaf]), gaussian()).save(path := tmp_path / "policy")
    with pytest.raises(ConfigError, match="many members"):
        load_policy(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a policy",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(gaussian().bounds.low.tobytes(), bytes(8)),
    ],
    ids=["empty", "text", "cut short", "changed bytes"],
)
def test_a_damaged_file_is_named(damage, tmp_path):
    gaussian().save(path := tmp_path / "broken")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ConfigError, match="broken is damaged"):
        load_policy(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"no policy file at .*absent"):
        load_policy(tmp_path / "absent")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "Upgrade jaxrl"),
        ({"network": {"kind": "flax.linen.Dense", "features": 2}}, "damaged"),
    ],
    ids=["newer version", "names a class"],
)
def test_a_header_that_cannot_be_honoured_is_refused(change, message, tmp_path):
    gaussian().save(path := tmp_path / "policy.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **{**arrays, "header": json.dumps(json.loads(str(arrays["header"])) | change)})
    with pytest.raises(ConfigError, match=message):
        load_policy(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    class Unwritable:
        def __array__(self, *arguments, **options):
            raise OSError("The disk is full.")

    policy = gaussian()
    policy.save(path := tmp_path / "policy")
    with pytest.raises(OSError, match="disk is full"):
        dataclasses.replace(policy, bounds=Bounds(Unwritable(), Unwritable())).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_close(load_policy(path), policy, 0, 0)
