import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import jaxrl
from jaxrl import networks, ops
from jaxrl.envs import Bounds, Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from jaxrl.envs.bounds import SoftBounds
from jaxrl.networks.explorers import EpsilonExplorer, GaussianExplorer
from tests.reports.common import random_policy
from tests.toys import assert_close

RUNNER = """
import pathlib, sys
sys.modules["jax"] = sys.modules["jaxrl"] = None
import numpy, onnxruntime
for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    session = onnxruntime.InferenceSession(path)
    results = session.run(None, dict(numpy.load(path.with_suffix(".in.npz"))))
    numpy.savez(path.with_suffix(".out.npz"), **{x.name: y for x, y in zip(session.get_outputs(), results)})
"""
ROWS, VECTOR = 7, Box((3,))
LIMITS = np.float32([2, -np.inf]), np.float32([6, 1])
MOMENTS = ops.Moments(np.float32([1, 2, 3]), np.float32([4, 1e-4, 1]), np.float32(9))
MASKED = Dict(("cell", "secret", "action_mask"), (MultiDiscrete([2, 3]), VECTOR, MultiBinary(5)), ("secret",))


def mlp(activation="tanh", **options):
    return networks.MLP((5,), activation, **options)


class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
        weights = self.param("weights", nn.initializers.ones, (4, 3))
        return networks.CategoricalHead(4)(nn.softmax(weights @ x[::-1]) + jnp.outer(x, x).sum())


CASES = {
    "soft": (
        networks.Actor(mlp("gelu", layer_norm=True), networks.GaussianHead(2)),
        VECTOR,
        Box((2,)),
        MOMENTS,
        SoftBounds(*LIMITS),
    ),
    "sac": (
        networks.Actor(mlp("relu"), networks.SquashedHead(networks.ConditionalGaussianHead(2))),
        VECTOR,
        Box((2,)),
        None,
        Bounds(*LIMITS),
    ),
    "whole": (
        GaussianExplorer(networks.Actor(mlp("elu"), networks.DeterministicHead(2))),
        VECTOR,
        Box((2,), rounded_to="int32"),
        None,
        Bounds(*LIMITS),
    ),
    "gsde": (
        networks.Actor(mlp("swish"), networks.StateDependentHead(2)),
        Discrete(4),
        Box((2,)),
        None,
        Bounds(*LIMITS),
    ),
    "cnn": (
        EpsilonExplorer(networks.Actor(networks.CNN((3,), (5,)), networks.QHead(6))),
        Box((2, 18, 19), "uint8", 255.0),
        Discrete(6),
    ),
    "masked": (
        networks.ActorCritic(mlp(), networks.MultiCategoricalHead((2, 3))),
        MASKED,
        Tuple((Discrete(2), Discrete(3))),
    ),
    "recurrent": (
        networks.RecurrentActorCritic(mlp(), networks.CategoricalHead(5), mlp(), 4),
        MASKED,
        Discrete(5),
    ),
    "own": (Own(), VECTOR, Discrete(4)),
}


def test_onnx_runtime_gives_each_policys_actions_without_jax(tmp_path):
    random, expected = np.random.default_rng(0), {}

    def draw(like):
        if like.dtype == np.float32:
            return random.normal(0, 2, (ROWS, *like.shape)).astype(np.float32)
        return random.integers(
            256 if like.dtype == np.uint8 else 2, size=(ROWS, *like.shape), dtype=like.dtype
        )

    for name, parts in CASES.items():
        policy = random_policy(*parts)
        onnx.checker.check_model(jaxrl.export(policy, tmp_path / f"{name}.onnx"), full_check=True)
        seen, memory = jax.tree.map(draw, (policy.observation_space.example(), policy.initial_memory()))
        inputs = (
            {f"observations.{k}": x for k, x in seen.items() if k != "secret"}
            if isinstance(seen, dict)
            else {"observations": seen}
        )
        np.savez(tmp_path / f"{name}.in.npz", **inputs, **({} if memory is None else {"memory": memory}))
        expected[name] = jax.tree.leaves(jax.jit(jax.vmap(policy.step))(seen, memory))
    subprocess.run([sys.executable, "-c", RUNNER, tmp_path], check=True)
    for name, arrays in expected.items():
        results = list(np.load(tmp_path / f"{name}.out.npz").values())
        assert [x.dtype for x in results] == [x.dtype for x in arrays], name
        assert_close(results, arrays, rtol=1e-4, atol=1e-5)
    assert list(np.load(tmp_path / "recurrent.out.npz")) == ["actions", "next_memory"]


def test_what_onnx_cannot_do_is_named(tmp_path):
    policy = random_policy(
        networks.Actor(nn.Sequential([jnp.sort]), networks.CategoricalHead(2)), VECTOR, Discrete(2)
    )
    with pytest.raises(jaxrl.ConfigError, match="the operation sort"):
        jaxrl.export(policy, tmp_path / "a.onnx")
    with pytest.raises(jaxrl.ConfigError, match="acts greedily"):
        jaxrl.export(policy, tmp_path / "a.onnx", greedy=False)
    assert not list(tmp_path.iterdir())
