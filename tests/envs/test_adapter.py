import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers.purerl import FlattenObservationWrapper, GymnaxWrapper, LogWrapper

import jaxrl
from jaxrl.envs.make import make_env
from jaxrl.envs.spaces import action_example, encoded_example
from tests.envs.worlds import play
from tests.toys import Clock, assert_close, types_of

OFFLINE = [name for name in gymnax.registered_envs if not name.startswith("MNISTBandit")]


@pytest.mark.parametrize("name", OFFLINE)
@jax.numpy_rank_promotion("allow")  # gymnax's Swimmer relies on it.
def test_types_are_stable_and_match_the_spaces_and_ppo_takes_them(name):
    env = make_env(name)

    def first_step(key, action):
        params = env.traced_params()
        start = env.reset(key, params)
        return start, env.step(env.draw(key, params), start[1], action, params, env.bounds())

    (observation, state), step = jax.eval_shape(
        first_step, jax.random.key(0), action_example(env.action_space)
    )
    assert types_of(state) == types_of(step.state)
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(step))
    for each in (observation, step.observation, step.final_observation):
        assert types_of(each) == types_of(encoded_example(env.observation_space))
    outcome = [(leaf.shape, leaf.dtype) for leaf in (step.reward, step.terminated, step.truncated)]
    assert outcome == [((), np.float32), ((), bool), ((), bool)]

    algo = jaxrl.ppo(env, preset=False, hidden_sizes=(), num_envs=2, num_steps=2, num_minibatches=1)
    before = jax.eval_shape(algo.init, jax.random.key(0))
    assert types_of(jax.eval_shape(algo.update, before)[0]) == types_of(before)


@pytest.mark.parametrize(
    ("name", "kwargs", "limit"),
    [
        ("CartPole-v1", {}, 15),
        ("Pendulum-v1", {}, 15),
        ("FrozenLake-misc", {"is_slippery": False}, 6),
        ("Breakout-MinAtar", {}, 8),
    ],
)
def test_steps_equal_gymnax_s_own(name, kwargs, limit):
    env, random = make_env(name, {"max_steps_in_episode": limit}, kwargs), np.random.default_rng(0)
    if continuous := name == "Pendulum-v1":
        actions = np.float32(random.uniform(-1, 1, (200, 1)))
    else:
        actions = random.integers(env.action_space.n, size=200)
    states, ours = play(env, actions)
    # These dynamics are deterministic, so the key matters only to restarts.
    step = jax.jit(
        jax.vmap(lambda state, action: env.source.step(jax.random.key(0), state, action, env.params))
    )
    observation, _, *outcome, info = jax.device_get(step(states, 2 * actions if continuous else actions))
    final = info["final_observation"]
    if name == "FrozenLake-misc":
        observation, final = np.eye(16)[observation], np.eye(16)[final]
    assert_close([ours.reward, ours.terminated, ours.truncated], outcome)
    assert_close(ours.final_observation, final)
    ended = ours.terminated | ours.truncated
    assert_close(ours.observation[~ended], observation[~ended])
    assert ours.truncated.any()
    assert continuous or ours.terminated.any()
    np.testing.assert_array_equal(ours.state.time == 0, ended)


class Bonus(GymnaxWrapper):
    def step(self, key, state, action, params):
        observation, state, reward, *rest = self._env.step(key, state, action, params)
        return observation, state, reward + 10, *rest


class BonusClock(Clock):
    def step(self, key, state, action, params):
        observation, state, reward, *rest = super().step(key, state, action, params)
        return observation, state, reward + 10, *rest


class Forwarding(GymnaxWrapper):
    def step_env(self, *arguments):
        observation, state, reward, *rest = self._env.step_env(*arguments)
        return observation, state, reward + 10, *rest


@pytest.mark.parametrize(
    ("source", "reward"),
    [
        (Clock(), 1),
        (Bonus(Clock()), 11),
        (BonusClock(), 11),
        (Forwarding(Clock()), 11),
        (LogWrapper(FlattenObservationWrapper(Bonus(Clock()))), 11),
    ],
    ids=["plain", "wrapper", "subclass", "forwarding", "stacked"],
)
def test_episodes_restart_afresh_and_nothing_is_bypassed(source, reward):
    _, steps = play(make_env(source), np.ones(60, np.int32))
    assert steps.reward.tolist() == [reward] * 60
    assert steps.final_observation[:, 0].tolist() == [1, 2, 3] * 20
    assert steps.observation[:, 0].tolist() == [1, 2, 0] * 20
    assert steps.truncated.tolist() == [False, False, True] * 20
    assert not steps.terminated.any()
    assert len(set(steps.observation[2::3, 1])) == 20


def test_both_flags_can_be_true_at_once():
    _, steps = play(make_env(Clock(), {"ends_at": 3}), np.ones(3, np.int32))
    assert steps.terminated.tolist() == steps.truncated.tolist() == [False, False, True]


def test_the_environment_gets_rescaled_and_clipped_actions():
    _, steps = play(make_env(Clock(continuous=True)), np.float32([[0.5], [-3], [0]]))
    assert steps.reward.tolist() == [1, -2, 0]


def test_an_integer_field_that_turns_float_later_is_not_rounded():
    class Falling(Clock):
        def reset_env(self, key, params):
            return jnp.zeros(2), {"speed": 0, "height": 0}

        def step_env(self, key, state, action, params):
            state = {"speed": state["speed"] + 0.5, "height": state["height"] + state["speed"]}
            return jnp.zeros(2), state, 0, False, {}

        def is_truncated(self, state, params):
            return False

    _, steps = play(make_env(Falling()), np.ones(3, np.int32))
    assert steps.state["height"].tolist() == [0, 0.5, 1.5]
