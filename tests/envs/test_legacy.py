import jax
import numpy as np
import pytest
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper

from jaxrl import ConfigError
from jaxrl.envs.make import make_env
from tests.envs.worlds import Old, play
from tests.toys import Clock, assert_close


class OldSubclass(Clock):
    """Written for gymnax 0.x, and run on gymnax 1's base class."""

    get_obs, is_terminal, step_env = Old.get_obs, Old.is_terminal, Old.step_env


class FixedLimit(Old):
    def is_terminal(self, state, params):
        return (state.time >= params.ends_at) | (state.time >= 3)


class Timed(Old):
    def get_obs(self, state, params):
        return super().get_obs(state, self.default_params)


class Doubled(GymnaxWrapper):
    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return 2 * observation, state

    def step(self, key, state, action, params):
        observation, state, reward, *rest = self._env.step(key, state, action, params)
        return 2 * observation, state, 2 * reward, *rest


SOURCES = {
    "own class": (Old(), 1),
    "fixed limit": (FixedLimit(), 1),
    "subclass": (OldSubclass(), 1),
    "wrapped subclass": (LogWrapper(OldSubclass()), 1),
    "gymnax's wrapper": (LegacyStepAPIWrapper(OldSubclass()), 1),
    "own wrapper": (Doubled(Timed()), 2),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_time_limit_is_a_truncation_with_its_true_final_observation(name):
    source, scale = SOURCES[name]
    with jax.debug_key_reuse(True):
        _, steps = play(make_env(source), np.ones(9, np.int32))
    assert steps.truncated.tolist() == [False, False, True] * 3
    assert not steps.terminated.any()
    assert_close(steps.final_observation[:, 0], scale * np.array([1, 2, 3] * 3) / 3)
    assert_close(steps.observation[:, 0], scale * np.array([1, 2, 0] * 3) / 3)
    # The reward is the step's random tag, so the final observation comes from that very step.
    assert_close(steps.final_observation[:, 1], steps.reward)
    assert len(set(steps.observation[2::3, 1])) == 3


@pytest.mark.parametrize(("name", "ends_at"), [("own class", 3), ("fixed limit", 2), ("subclass", 3)])
def test_a_termination_stays_one_even_at_the_limit(name, ends_at):
    _, steps = play(make_env(SOURCES[name][0], {"ends_at": ends_at}), np.ones(6, np.int32))
    assert steps.terminated.tolist() == [time % ends_at == 0 for time in range(1, 7)]
    assert_close(steps.final_observation[ends_at - 1, 0], ends_at / 3)


def test_a_limit_that_cannot_be_recovered_is_refused():
    with pytest.raises(ConfigError, match="time limit cannot be told from a termination"):
        make_env(Doubled(FixedLimit()))


def test_a_current_environment_is_left_alone():
    for source in (Clock(), LogWrapper(Clock())):
        assert make_env(source).driver is source
