import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.toys import Clock
from tests.training.common import SMALL, assert_identical, leaves, train


class ShortOrLong(Clock):
    """Episodes last 1 or 9 steps, by a coin toss, with a reward of 1 a step."""

    def step_env(self, key, state, action, params):
        observation, state, *_ = super().step_env(key, state, action, params)
        return observation, state, 1.0, state.time >= jnp.where(state.tag < 0.5, 1, 9), {}


def untrained(env, **arguments):
    algo = jaxrl.ppo(env, **SMALL, **arguments)
    return algo.policy(jax.jit(algo.init)(jax.random.key(0)))


def test_short_episodes_are_not_over_counted():
    env = ShortOrLong()
    returns = jaxrl.evaluate(untrained(env), env, episodes=4000, env_params={"max_steps_in_episode": 50})
    assert returns.shape == (4000,) and set(returns) == {1, 9}
    assert returns.mean() == pytest.approx(5, abs=0.25)


def test_the_environment_gets_actions_on_its_own_scale():
    env, bounds = Clock(continuous=True), {"low": 2.0, "high": 6.0}
    policy = untrained(env, env_params=bounds)
    policy = policy.replace(params=jax.tree.map(jnp.zeros_like, policy.params))
    assert jaxrl.evaluate(policy, env, 2, env_params=bounds).tolist() == [12, 12]
    assert jaxrl.evaluate(policy, env, 2, env_params=bounds, greedy=False).tolist() != [12, 12]


def test_seeds_repeat_and_differ_and_the_normaliser_is_left_alone():
    policy = train().policy()
    before = leaves(policy)
    first, again, other = (jaxrl.evaluate(policy, "CartPole-v1", 16, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert_identical(leaves(policy), before)


def test_mistakes_are_named():
    run = train()
    with pytest.raises(jaxrl.ConfigError, match=r"Pendulum-v1 needs Box\(shape=\(3,\)"):
        jaxrl.evaluate(run.policy(), "Pendulum-v1")
    with pytest.raises(jaxrl.ConfigError, match="episodes must be at least 1"):
        jaxrl.evaluate(run.policy(), "CartPole-v1", episodes=0)
    with pytest.raises(jaxrl.ConfigError, match="Expected a Policy"):
        jaxrl.evaluate(run, "CartPole-v1")
    with pytest.raises(jaxrl.ConfigError, match="member must be from 0 to 0"):
        run.policy(1)
