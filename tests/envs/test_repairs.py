"""Wrappers as people write them. Each must step as if it had kept the contract."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper, GymnaxWrapper, LogWrapper

from jaxrl import ConfigError
from jaxrl.envs.make import make_env
from tests.envs.worlds import Old, play
from tests.toys import Clock, ClockState


class Mapped(GymnaxWrapper):
    """Leaves `info` alone."""

    def __init__(self, env, change=lambda observation, state: -observation, size=2):
        super().__init__(env)
        self.change, self.size = change, size

    def observation_space(self, params):
        return spaces.Box(-99, 99, (self.size,))

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return self.change(observation, state), state

    def step(self, key, state, action, params):
        observation, state, *rest = self._env.step(key, state, action, params)
        return self.change(observation, state), state, *rest


class Careful(Mapped):
    def step(self, key, state, action, params):
        *result, info = super().step(key, state, action, params)
        return *result, info | {"final_observation": self.change(info["final_observation"], None)}


class Noisy(GymnaxWrapper):
    def step(self, key, state, action, params):
        key, first, second = jax.random.split(key, 3)
        observation, *rest, info = self._env.step(key, state, action, params)
        final = info["final_observation"].at[1].add(jax.random.normal(first))
        return observation.at[1].add(jax.random.normal(second)), *rest, {"final_observation": final}


class Stacked(Mapped):
    """The last two times. It clears them at an episode's end."""

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return jnp.tile(observation[0], 2), (state, jnp.tile(observation[0], 2))

    def step(self, key, state, action, params):
        observation, inner, reward, *flags, info = self._env.step(key, state[0], action, params)
        frames = jnp.where(sum(flags) > 0, observation[0], jnp.append(state[1][1:], observation[0]))
        return frames, (inner, frames), reward, *flags, info


class Limited(GymnaxWrapper):
    """A time limit of its own, of two steps."""

    def __init__(self, env, restarts=True):
        super().__init__(env)
        self.restarts = restarts

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return observation, {"inner": state, "steps": 0}

    def step(self, key, state, action, params):
        key, reset_key = jax.random.split(key)
        *start, reward, terminated, truncated, info = self._env.step(key, state["inner"], action, params)
        is_late = state["steps"] + 1 >= 2
        if self.restarts:
            start = jax.lax.cond(is_late, lambda: self._env.reset(reset_key, params), lambda: tuple(start))
        truncated = (truncated | is_late) & ~terminated
        steps = jnp.where(terminated | truncated, 0, state["steps"] + 1)
        return start[0], {"inner": start[1], "steps": steps}, reward, terminated, truncated, info


class Five(GymnaxWrapper):
    def step(self, key, state, action, params):
        *transition, terminated, truncated, _ = self._env.step(key, state, action, params)
        return *transition, terminated | truncated, {}


class Twice(GymnaxWrapper):
    def step(self, key, state, action, params):
        def repeat(result, key):
            later = self._env.step(key, result[1], action, params)
            return jax.tree.map(
                lambda old, new: jnp.where(result[3] | result[4], old, new), result, later
            ), None

        key, later = jax.random.split(key)
        return jax.lax.scan(repeat, self._env.step(key, state, action, params), jax.random.split(later, 1))[0]


class Stuck(Clock):
    def step(self, key, state, action, params):
        observation, state, reward, ended, _ = self.step_env(key, state, action, params)
        return (
            observation,
            state,
            reward,
            ended,
            self.is_truncated(state, params),
            {"final_observation": observation},
        )


class OldStuck(Old):
    def get_obs(self, state, params):
        return jnp.array([state.time, state.tag])

    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)


class ShowsTheNextStart(GymnaxWrapper):
    def step(self, key, state, action, params):
        *result, _ = self._env.step(key, state, action, params)
        return *result, {"final_observation": result[0]}


class WithoutInfo(GymnaxWrapper):
    def step(self, key, state, action, params):
        return *self._env.step(key, state, action, params)[:5], {}


class OwnStepEnv(GymnaxWrapper):
    def step_env(self, key, state, action, params):
        observation, *rest = self._env.step_env(key, state, action, params)
        return 10 * observation, *rest


class LateStart(GymnaxWrapper):
    def reset(self, key, params):
        return jnp.ones(2), ClockState(1, 1.0)


class Hidden(GymnaxWrapper):
    """No dataflow ties its flags to the restart."""

    def step(self, key, state, action, params):
        return jax.lax.optimization_barrier(self._env.step(key, state, action, params))


def with_time(observation, state):
    return jnp.append(state.time, observation)


# The first number of each final observation in an episode, and of the next episode's first observation.
CASES = {
    "scaled": (Mapped(Clock()), [-1, -2, -3], 0),
    "scaled twice": (LogWrapper(Mapped(Careful(Clock()), lambda x, _: 2 * x)), [-2, -4, -6], 0),
    "the same at first": (Mapped(Clock(), lambda x, _: jnp.minimum(x, 2.5)), [1, 2, 2.5], 0),
    "a feature from the state": (Mapped(Clock(), with_time, 3), [1, 2, 3], 0),
    "frames": (Stacked(Clock()), [0, 1, 2], 0),
    "frames of a stuck one": (Stacked(OldStuck()), [0, 1, 2], 0),
    "scaled, with old flags in info": (Mapped(LegacyStepAPIWrapper(Clock())), [-1, -2, -3], 0),
    "five values": (Five(Mapped(Clock())), [-1, -2, -3], 0),
    "six values without info": (WithoutInfo(Clock()), [1, 2, 3], 0),
    "the next start as the final": (ShowsTheNextStart(Clock()), [1, 2, 3], 0),
    "own limit": (Mapped(Limited(Clock())), [-1, -2], 0),
    "own limit, no restart": (Limited(Clock(), restarts=False), [1, 2], 0),
    "own limit, five values": (Five(Limited(Clock())), [1, 2], 0),
    "repeated": (Twice(Clock()), [2, 3], 0),
    "repeated, five values": (Five(Twice(Clock())), [2, 4], 0),
    "repeated and scaled": (Mapped(Twice(Clock())), [-2, -4], 0),
    "stuck": (Stuck(), [1, 2, 3], 0),
    "stuck and logged": (LogWrapper(Careful(Stuck())), [-1, -2, -3], 0),
    "stuck, five values": (OldStuck(), [1, 2, 3], 0),
    "own step_env": (OwnStepEnv(Clock()), [10, 20, 30], 0),
    "own step_env, logged": (LogWrapper(OwnStepEnv(Clock())), [10, 20, 30], 0),
    "own reset": (LateStart(Clock()), [2, 3], 1),
    "noise of its own in info": (Noisy(Clock()), [1, 2, 3], 0),
    "right, though hidden": (Hidden(Careful(Clock())), [-1, -2, -3], 0),
}


@pytest.mark.parametrize("name", CASES)
def test_a_time_limit_truncates_shows_its_final_observation_and_restarts(name):
    source, finals, start = CASES[name]
    length = len(finals)
    with jax.debug_key_reuse(True):
        _, steps = play(make_env(source), np.ones(3 * length, np.int32))
    assert steps.final_observation[:, 0].tolist() == finals * 3
    assert steps.observation[:, 0].tolist() == [*finals[:-1], start] * 3
    assert steps.truncated.tolist() == [*[False] * (length - 1), True] * 3
    assert not steps.terminated.any()


@pytest.mark.parametrize("name", ["scaled", "five values", "stuck", "stuck, five values", "own step_env"])
def test_a_termination_stays_one_and_each_start_is_fresh(name):
    source, finals, _ = CASES[name]
    _, steps = play(make_env(source, {"ends_at": 2}), np.ones(6, np.int32))
    assert steps.terminated.tolist() == [False, True] * 3 and not steps.truncated.any()
    assert steps.final_observation[:, 0].tolist() == finals[:2] * 3
    assert len(set(steps.observation[1::2, 1])) == 3


def test_a_right_wrapper_costs_nothing_and_keeps_its_state_between_episodes():
    for source in Careful(Clock()), FlattenObservationWrapper(Clock()), Limited(Clock()):
        assert make_env(source).driver is source
    states, _ = play(make_env(LogWrapper(Mapped(Clock()))), np.ones(5, np.int32))
    assert states.returned_episode_lengths.tolist() == [0, 0, 0, 3, 3]


def test_what_cannot_be_recovered_is_refused():
    class OwnObservation(GymnaxWrapper):
        def get_obs(self, state, params):
            return jnp.zeros(2)

    with pytest.raises(ConfigError, match="change that entry in the same way"):
        make_env(Mapped(Hidden(Clock())))
    with pytest.raises(ConfigError, match=r"OwnObservation\.get_obs is never called"):
        make_env(OwnObservation(Clock()))
    with pytest.raises(ConfigError, match=r"OwnStepEnv\.step_env is never called"):
        make_env(OwnStepEnv(LogWrapper(Clock())))
