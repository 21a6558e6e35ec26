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


def constant_policy(env, output):
    algo = jaxrl.ppo(env, **SMALL | {"hidden_sizes": ()}, normalize_observations=False)
    policy = algo.policy(jax.jit(algo.init)(jax.random.key(0)))
    return policy.replace(
        params=jax.tree.map(lambda x: jnp.full_like(x, output * (x.ndim == 1)), policy.params)
    )


def test_actions_stay_inside_the_bounds_of_the_environment_that_is_played(tmp_path):
    env, narrow = Clock(continuous=True), {"low": -0.5, "high": 0.5}
    for output, action in (0.1, 0.2), (0.5, 0.5), (-9, -0.5):
        policy = constant_policy(env, output)
        assert jaxrl.evaluate(policy, env, 1, env_params=narrow) == pytest.approx(3 * action)
    video = jaxrl.render(policy, env, tmp_path / "a.gif", env_params=narrow, draw=lambda _: np.uint8([[0]]))
    assert video.episode_return == -1.5


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_episode_runs_to_its_own_limit_however_long():
    lengths = {"max_steps_in_episode": 150_000, "ends_at": 10**9, "low": 1, "high": 1}
    algo = jaxrl.ppo(Clock(continuous=True), env_params=lengths, **SMALL)
    run = train(algo, 32, sweep={"max_steps_in_episode": [5, 250_000]}, eval_episodes=1)
    assert run.returns.tolist() == [5, 250_000]
    assert jaxrl.evaluate(run.policy(), algo.env, 1).tolist() == [150_000]


def test_an_episode_that_never_ends_is_cut_and_reported():
    class Endless(Clock):
        def is_truncated(self, state, params):
            return False

    algo = jaxrl.ppo(Endless(continuous=True), env_params={"ends_at": 10**9, "low": 1, "high": 1}, **SMALL)
    with pytest.warns(UserWarning, match="4 of 4 episodes had not ended after 70 steps.*eval_max_steps"):
        run = train(algo, 32, eval_max_steps=70)
    assert (run.returns[0], run.members[0]["cut_episodes"]) == (70, 4)
    with pytest.warns(UserWarning, match="after 100,000 steps"):
        assert jaxrl.evaluate(run.policy(), algo.env, 1).tolist() == [100_000]
