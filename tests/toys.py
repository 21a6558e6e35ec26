"""Small environments and helpers that the tests of the core share."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from jaxrl.hardware import Hardware

GPU = Hardware("gpu", "A card for tests", 90)


@struct.dataclass
class ClockState:
    time: int
    tag: float


@struct.dataclass
class ClockParams:
    max_steps_in_episode: int = 3
    ends_at: int = 1000
    offset: float = 0.0
    low: float = -2.0
    high: float = 2.0


class Clock(environment.Environment):
    """Observes (time, a random tag of the episode) + offset. The reward is the action as received."""

    def __init__(self, continuous=False):
        self.continuous = continuous

    @property
    def default_params(self):
        return ClockParams()

    def action_space(self, params):
        return spaces.Box(params.low, params.high, (1,)) if self.continuous else spaces.Discrete(3)

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (2,))

    def get_obs(self, state, params):
        return jnp.array([state.time, state.tag]) + params.offset

    def reset_env(self, key, params):
        state = ClockState(0, jax.random.uniform(key))
        return self.get_obs(state, params), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.get_obs(state, params), state, action.sum(), state.time >= params.ends_at, {}


class Spy(Clock):
    """Its `info` has minus the time, under several names."""

    def step_env(self, key, state, action, params):
        observation, state, *outcome, _ = super().step_env(key, state, action, params)
        info = dict.fromkeys(("last", "max", "mean", "sum"), -state.time) | {"pair": jnp.zeros(2)}
        return observation, state, *outcome, info


def assert_close(actual, expected, rtol=1e-5, atol=1e-6):
    """Two pytrees have one structure, the same shapes and close values."""

    def compare(one, other):
        assert np.shape(one) == np.shape(other)
        np.testing.assert_allclose(np.float64(one), np.float64(other), rtol, atol, equal_nan=False)

    jax.tree.map(compare, actual, expected)


def types_of(tree):
    """Shape, dtype and weak type of every leaf, of arrays or of `eval_shape`'s results."""
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype, leaf.weak_type), tree)


def random_params(shapes, seed=0, scale=0.5):
    """Parameters far from their initial symmetry, made without compiling an initialiser."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: np.float32(scale * random.normal(size=leaf.shape)), shapes)
