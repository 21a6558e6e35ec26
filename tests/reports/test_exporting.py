import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import networks, ops
from jaxrl.envs import Bounds, Box, Dict, Discrete, MultiDiscrete
from tests.reports.common import lake_walker, linear_policy, random_policy

WITHOUT_JAXRL = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["jaxrl", "flax", "distrax", "gymnax"]))
import jax.export, numpy as np

act = jax.export.deserialize(bytearray(pathlib.Path("policy.jaxexport").read_bytes())).call
observations = np.load("observations.npy")
np.savez("actions.npz", one=act(observations[:1]), all=act(observations))
"""


def reopened(policy, folder, **options):
    jaxrl.export(policy, folder / "policy.jaxexport", **options)
    return jax.export.deserialize(bytearray((folder / "policy.jaxexport").read_bytes())).call


def test_the_same_actions_come_from_a_process_without_jaxrl(tmp_path):
    normalizer = ops.Moments(np.full(3, 100, np.float32), np.full(3, 25, np.float32), np.float32(9))
    bounds = Bounds(np.float32([2, -30]), np.float32([6, -10]))
    network = networks.Actor(networks.MLP((8,)), networks.GaussianHead(2))
    policy = random_policy(network, Box((3,)), Box((2,)), normalizer, bounds)
    observations = np.float32(np.random.default_rng(0).normal(100, 5, (37, 3)))
    np.save(tmp_path / "observations.npy", observations)
    jaxrl.export(policy, tmp_path / "policy.jaxexport")
    subprocess.run([sys.executable, "-c", WITHOUT_JAXRL], cwd=tmp_path, check=True)

    expected = np.array([policy(observation) for observation in observations])
    assert expected.std(0).min() > 0.3
    with np.load(tmp_path / "actions.npz") as actions:
        np.testing.assert_allclose(actions["all"], expected, rtol=1e-5)
        np.testing.assert_allclose(actions["one"], expected[:1], rtol=1e-5)


def test_integer_observations(tmp_path):
    assert reopened(lake_walker(), tmp_path)(np.int32([0, 8, 9])).tolist() == [1, 2, 1]


def test_sampling_follows_the_distribution_and_the_seed(tmp_path):
    act = reopened(linear_policy([[0, np.log(3)]]), tmp_path, greedy=False)
    first, again, other = (
        np.array(act(np.ones((4000, 1), np.float32), seed)) for seed in np.int32([0, 0, 1])
    )
    assert first.mean() == pytest.approx(0.75, abs=0.03)
    assert (first == again).all() and (first != other).any()


def test_a_recurrent_policy_with_images_masks_and_several_actions(tmp_path):
    space = Dict(("image", "action_mask"), (Box((4, 4, 1), "uint8", 255.0), Box((5,), "uint8")))
    torso = networks.NestedCNN(space, (2,), (4,))
    network = networks.RecurrentActorCritic(torso, networks.MultiCategoricalHead((2, 3)), gru_size=4)
    policy = random_policy(network, space, MultiDiscrete((2, 3)))
    random = np.random.default_rng(0)
    observations = {
        "image": random.integers(256, size=(3, 4, 4, 1), dtype=np.uint8),
        "action_mask": np.uint8([[1, 0, 0, 0, 1], [0, 1, 0, 1, 0], [1, 1, 1, 1, 1]]),
    }
    memory = np.float32(random.normal(size=(3, 4)))
    actions, next_memory = reopened(policy, tmp_path)(observations, memory)
    expected = jax.vmap(policy.step)(observations, memory)
    assert actions[:2].tolist() == [[0, 2], [1, 1]]
    np.testing.assert_array_equal(actions, expected[0])
    np.testing.assert_allclose(next_memory, expected[1], atol=1e-5)


class OnTheHost(nn.Module):
    def __call__(self, observation):
        return jax.pure_callback(np.sin, observation, observation, vmap_method="expand_dims")


def test_what_cannot_be_exported_is_refused(tmp_path):
    needs_python = random_policy(
        networks.Actor(OnTheHost(), networks.CategoricalHead(2)), Box((1,)), Discrete(2)
    )
    for policy, name, complaint in [
        (needs_python, "a", "cannot be exported"),
        (print, "a", "Expected a Policy"),
        (lake_walker(), "policy.npz", "policy.save"),
    ]:
        with pytest.raises(jaxrl.ConfigError, match=complaint):
            jaxrl.export(policy, tmp_path / name)
    assert not list(tmp_path.iterdir())
