import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import LegacyStepAPIWrapper, LogWrapper

import jaxrl
from jaxrl import ConfigError, wrappers
from jaxrl.envs import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from jaxrl.envs.make import make_env
from jaxrl.envs.repairs import is_plain
from jaxrl.envs.wrappers import pinned
from tests.envs.worlds import play
from tests.toys import Clock, Spy, assert_close

INNER = {
    "plain": Clock,
    "own step": lambda: LogWrapper(Clock()),
    "old": lambda: LegacyStepAPIWrapper(Clock()),
}


def steps_of(source, count=6, params=None, info=None):
    env = make_env(source, params).reading(info, None)
    assert is_plain(env.driver)
    return play(env, np.ones(count, np.int32))[1]


@pytest.mark.parametrize("inner", INNER)
def test_a_stack_of_mapped_frames_ends_and_restarts_with_its_episode(inner):
    env = wrappers.map_observation(INNER[inner](), lambda seen: 10 * seen[:1])
    steps = steps_of(wrappers.frame_stack(wrappers.map_reward(env, lambda reward: reward - 3), 3))
    assert steps.final_observation.tolist() == [[0, 0, 10], [0, 10, 20], [10, 20, 30]] * 2
    assert steps.observation.tolist() == [[0, 0, 10], [0, 10, 20], [0, 0, 0]] * 2
    assert steps.truncated.tolist() == [0, 0, 1] * 2 and not steps.terminated.any()
    assert steps.reward.tolist() == [-2] * 6


@pytest.mark.parametrize(
    ("params", "flag"), [({}, "truncated"), ({"ends_at": 3, "max_steps_in_episode": 9}, "terminated")]
)
def test_a_repeat_stops_at_the_end_of_an_episode(params, flag):
    info = {"sum": "sum", "mean": "mean", "max": "max", "last": "last"}
    steps = steps_of(wrappers.action_repeat(Spy(), 2), 4, params, info)
    assert steps.reward.tolist() == [2, 1] * 2
    assert getattr(steps, flag).tolist() == (steps.terminated | steps.truncated).tolist() == [0, 1] * 2
    # The spy reports minus its time.
    assert {name: x[:2].tolist() for name, x in steps.info.items()} == {
        "sum": [-3, -3],
        "mean": [-1.5, -3],
        "max": [-1, -3],
        "last": [-2, -3],
    }


def test_a_time_limit_counts_the_steps_of_what_it_wraps_and_can_be_later():
    steps = steps_of(wrappers.time_limit(wrappers.action_repeat(Clock(), 2), 3))
    assert steps.final_observation[:, 0].tolist() == [2, 4, 6] * 2
    assert steps.truncated.tolist() == [0, 0, 1] * 2 and not steps.terminated.any()


def test_each_episode_draws_its_own_parameters_and_keeps_them():
    env = wrappers.randomize(Clock(), offset=(10, 20), ends_at=(1, 2))
    steps = steps_of(env, 300)
    offsets = steps.final_observation[:, 0] % 1
    ends = np.flatnonzero(steps.terminated)
    assert set(np.diff(ends)) == {1, 2} and len(set(offsets[ends].round(4))) > 0.95 * len(ends)
    assert_close(offsets[1:][~steps.terminated[:-1]], offsets[:-1][~steps.terminated[:-1]], atol=1e-4)
    starts = steps.observation[ends, 0]
    assert 10 <= starts.min() < 10.5 and 19.5 < starts.max() <= 20
    fixed = pinned(make_env(wrappers.frame_stack(env, 1)), ["offset"])
    assert set(play(fixed, np.ones(20, np.int32))[1].final_observation[:, 0]) == {1, 2}


def test_a_function_draws_from_the_parameters_that_it_is_given():
    env = wrappers.randomize(
        Clock(), lambda key, p: p.replace(offset=p.high * jax.random.rademacher(key, ()))
    )
    steps = steps_of(env, 60, {"high": 100.0})
    assert set(steps.observation[2::3, 0]) == {-100, 100}


def test_a_name_spells_wrappers_and_rebuilds_them():
    env = make_env(wrappers.frame_stack(wrappers.randomize("Pendulum-v1", m=(0.5, 2)), 2))
    assert env.name == "Pendulum-v1 | randomize(m=(0.5, 2.0)) | frame_stack(2)"
    again = make_env("pendulum-v1|Randomize(m=[.5,2]) |frame-stack(2)")
    assert (again.name, again.spaces, again.arguments) == (
        env.name,
        env.spaces,
        {"env_kwargs": {}, "env_params": {}},
    )
    assert make_env(wrappers.frame_stack(wrappers.map_reward("Pendulum-v1", abs), 2)).arguments is None


def test_spaces_follow_the_wrappers():
    def space(env):
        return make_env(env).observation_space

    assert space("Breakout-MinAtar | frame_stack(3)") == Box((10, 10, 12), "uint8")
    assert space("FrozenLake-misc | frame_stack(2)") == MultiDiscrete([16, 16])
    assert space(wrappers.map_observation("Breakout-MinAtar", lambda x: 2 * x - 1)) == Box((10, 10, 4))
    masked = wrappers.map_observation("FrozenLake-misc", lambda x: {"action_mask": jnp.ones(4), "cell": x})
    assert space(masked) == Dict(("cell", "action_mask"), (Discrete(16), MultiBinary(4)))
    stacked = wrappers.frame_stack(masked, 2)
    assert space(stacked).spaces == (MultiDiscrete([16, 16]), MultiBinary(4))
    jaxrl.check_env(stacked, episodes=2)
    with pytest.raises(ConfigError, match="forbids"):
        wrappers.action_repeat(masked, 2)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: make_env("CartPole-v1 | frame_stak(2)"), "Did you mean 'frame_stack'"),
        (lambda: make_env("CartPole-v1 | frame_stack(print(1))"), "Cannot read"),
        (lambda: make_env("CartPole-v1 | frame_stack"), "Cannot read"),
        (lambda: wrappers.frame_stack("CartPole-v1", 0), "at least 1"),
        (lambda: wrappers.randomize("Pendulum-v1", mass=(1, 2)), "Unknown environment parameter"),
        (lambda: wrappers.randomize("Pendulum-v1", m=(2, 1)), r"\(LOW, HIGH\)"),
        (lambda: wrappers.randomize("CartPole-v1", masscart=(1, 2)), "never reads"),
        (lambda: wrappers.randomize("Pendulum-v1"), "takes NAME"),
        (lambda: wrappers.randomize("Pendulum-v1", lambda key, params: params), "changes no field"),
        (lambda: wrappers.map_reward("Pendulum-v1", lambda r: max(r, 0)), "Python branches"),
        (lambda: jaxrl.ppo(gymnax), "Jumanji, Navix"),
    ],
)
def test_mistakes_are_named(build, cause):
    with pytest.raises(ConfigError, match=cause):
        build()
