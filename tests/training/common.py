"""Small algorithms that the training tests share, so that each compiles once."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import struct

import jaxrl
from tests.toys import Clock, ClockParams

SMALL = {"preset": False, "num_envs": 4, "num_steps": 8, "num_minibatches": 2, "hidden_sizes": (8,)}
SMALL_FLAGS = [
    "--no-preset",
    "--num-envs",
    "4",
    "--num-steps",
    "8",
    "--num-minibatches",
    "2",
    "--hidden-sizes",
    "8",
    "--eval-episodes",
    "4",
]


@functools.cache
def small_ppo():
    return jaxrl.ppo("CartPole-v1", **SMALL, normalize_observations=True)


def train(algo=None, steps=320, **arguments):
    return jaxrl.train(algo or small_ppo(), steps, **{"progress": False, "eval_episodes": 4, **arguments})


@struct.dataclass
class FuseParams(ClockParams):
    max_steps_in_episode: int = 2000
    ends_at: int = 5000
    nan_at: int = 5000


class Fuse(Clock):
    """Its reward turns NaN at a set time."""

    @property
    def default_params(self):
        return FuseParams()

    def step_env(self, key, state, action, params):
        observation, state, reward, *rest = super().step_env(key, state, action, params)
        return observation, state, jnp.where(state.time >= params.nan_at, jnp.nan, reward), *rest


def leaves(tree):
    def plain(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return {jax.tree_util.keystr(path): plain(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def assert_identical(one, other):
    one, other = leaves(one), leaves(other)
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name, strict=True)


def assert_same_curves(one, other, **options):
    pd.testing.assert_frame_equal(*(run.curves.drop(columns="seconds") for run in (one, other)), **options)


def member(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def command(arguments, cache, **environment):
    """`jaxrl` in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "jaxrl", *map(str, arguments)],
        env={
            **os.environ,
            "JAX_COMPILATION_CACHE_DIR": str(cache),
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
            **environment,
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, code=0):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == code, errors
    assert "Traceback" not in errors
    return output, errors
