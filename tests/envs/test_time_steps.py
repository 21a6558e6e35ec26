from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.make import make_env
from tests.envs.worlds import play


class TimeStep(NamedTuple):
    observation: jax.Array
    reward: float = 1.0
    discount: float = 1.0
    step_type: int = 0


def time_step(total):
    """Truncated at 3, and terminated above it."""
    return TimeStep(total, 1.0, jnp.float32(total <= 3), 1 + (total >= 3))


class StateApart:
    num_actions = 3

    def reset(self, key):
        return jnp.zeros(()), time_step(jnp.zeros(()))

    def step(self, state, action):
        return state + action, time_step(state + action)


class ParamsFirst:
    def num_actions(self, params):
        return 3

    def reset(self, params, key):
        return time_step(params)

    def step(self, params, timestep, action):
        return time_step(timestep.observation + action)


@pytest.mark.parametrize("source", [StateApart(), (ParamsFirst(), 0.0)])
def test_time_steps_keep_termination_and_truncation_apart(source):
    steps = play(make_env(source), np.int32([1, 2, 2, 2, 1]))[1]
    assert steps.final_observation.tolist() == [1, 3, 2, 4, 1]
    assert steps.observation.tolist() == [1, 0, 2, 0, 1]
    assert (steps.truncated.tolist(), steps.terminated.tolist()) == ([0, 1, 0, 0, 0], [0, 0, 0, 1, 0])


def test_a_game_for_two_is_refused():
    with pytest.raises(jaxrl.ConfigError, match="one player"):
        make_env(type("Game", (StateApart,), {"num_players": 2})())
