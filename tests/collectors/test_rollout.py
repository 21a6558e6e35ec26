import functools

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import collectors, ops
from jaxrl.learners.ppo import PPO
from tests.toys import Clock, assert_close

STEPS, ENVS, GAMMA = 4, 512, 0.9


@functools.cache
def compiled(normalize):
    flags = {"normalize_observations": normalize, "normalize_rewards": normalize}
    settings = {"num_steps": STEPS, "num_envs": ENVS, "gamma": GAMMA, "hidden_sizes": (), **flags}
    algo = jaxrl.ppo(Clock(continuous=True), initial_log_std=np.log(0.5), **settings)
    collector = collectors.rollout(algo.env, PPO(**settings))

    def collect(state):
        collecting, batch, metrics = collector.collect(state.collector, algo.policy(state), state.settings)
        return state._replace(collector=collecting), batch, metrics

    return algo, jax.jit(lambda params: algo.init(jax.random.key(0), env_params=params)), jax.jit(collect)


def rollouts(count=3, normalize=False, **env_params):
    """The states before and after each of `count` rollouts, the rollouts joined, and their metrics."""
    algo, init, collect = compiled(normalize)
    states, batches, metrics = [init(algo.env.params.replace(**env_params))], [], []
    for _ in range(count):
        for results, result in zip((states, batches, metrics), collect(states[-1]), strict=True):
            results.append(result)
    return states, jax.tree.map(lambda *parts: np.concatenate(parts), *batches), metrics


def test_the_next_observation_at_a_time_limit_is_the_final_one():
    _, batch, _ = rollouts()
    assert batch.observation[:, 0, 0].tolist() == [0, 1, 2] * 4
    assert batch.next_observation[:, 0, 0].tolist() == [1, 2, 3] * 4
    assert batch.truncated[:, 0].tolist() == [False, False, True] * 4
    assert not batch.terminated.any()
    np.testing.assert_array_equal(batch.next_observation[..., 1], batch.observation[..., 1])


def test_a_termination_is_not_a_truncation():
    _, batch, _ = rollouts(ends_at=2)
    assert batch.terminated[:, 0].tolist() == [False, True] * 6
    assert not batch.truncated.any()


def test_every_reset_is_a_fresh_start():
    _, batch, _ = rollouts(5, max_steps_in_episode=1)
    assert len(set(batch.observation[:, 0, 1])) == 20
    assert len(set(batch.observation[1, :20, 1])) == 20


def placed(action):
    """Between 2 and 6: linear in the middle half, and exponential beyond."""
    size = np.abs(np.float64(action[..., 0]))
    return 4 + 2 * np.sign(action[..., 0]) * np.where(size <= 0.5, size, 1 - np.exp(1 - 2 * size) / 2)


def test_actions_are_stored_unclipped_and_reach_the_environment_within_its_bounds():
    _, batch, _ = rollouts(low=2.0, high=6.0)
    assert np.abs(batch.action).max() > 1
    assert_close(batch.reward, placed(batch.action))
    assert batch.reward.mean() == pytest.approx(4, abs=0.1)


def test_noise_is_not_shared_between_steps_rollouts_or_environments():
    noise = rollouts()[1].action[..., 0]
    # Five standard errors.
    assert_close(np.corrcoef(noise), np.eye(len(noise)), atol=5 / ENVS**0.5)
    assert_close(noise.std(1), np.full(len(noise), 0.5), rtol=5 / (2 * ENVS) ** 0.5)


def test_episode_statistics_span_rollouts_and_stand_until_the_next_episode_ends():
    states, batch, metrics = rollouts(4, max_steps_in_episode=7, low=2.0, high=6.0)
    first, second = batch.reward[:7].sum(0).mean(), batch.reward[7:14].sum(0).mean()
    expected = zip([0, first, first, second], [0, 7, 7, 7], [0, ENVS, 0, ENVS], strict=True)
    for row, wanted, rewards in zip(metrics, expected, np.split(batch.reward, 4), strict=True):
        assert_close((row["episode_return"], row["episode_length"], row["episodes"]), wanted)
        assert_close(row["reward"], rewards.mean())
    assert [int(state.env_steps) for state in states] == [STEPS * ENVS * count for count in range(5)]


def test_the_step_count_does_not_wrap():
    _, _, collect = compiled(False)
    state = rollouts(1)[0][0]
    state = state._replace(collector=state.collector._replace(steps=ops.Counter.of(2**31 - 64)))
    assert int(collect(state)[0].env_steps) == 2**31 - 64 + STEPS * ENVS


def test_observations_are_normalised_by_the_statistics_that_the_policy_acted_on():
    states, batch, _ = rollouts(2, normalize=True, offset=100.0)
    raw = rollouts(2, offset=100.0)[1]
    seen = np.float64(raw.observation)
    moments = states[2].collector.observation_moments
    assert_close(moments, ops.Moments(seen.mean((0, 1)), seen.var((0, 1)), 2 * STEPS * ENVS), rtol=1e-4)
    mean, std = seen[:STEPS].mean((0, 1)), seen[:STEPS].std((0, 1))
    assert_close(batch.observation[STEPS:], (seen[STEPS:] - mean) / std, atol=1e-3)
    assert_close(batch.next_observation[STEPS:], (raw.next_observation[STEPS:] - mean) / std, atol=1e-3)
    assert np.abs(batch.observation[:STEPS]).max() < 3


def test_rewards_are_scaled_by_the_spread_of_discounted_returns_but_not_centred():
    _, batch, metrics = rollouts(2, normalize=True, low=2.0, high=6.0)
    rewards = placed(batch.action)
    returns = rewards.copy()
    for time in range(len(returns)):
        if time % 3:
            returns[time] += GAMMA * returns[time - 1]
    assert_close(batch.reward[STEPS:], rewards[STEPS:] / returns.std(), rtol=1e-4)
    assert_close(metrics[1]["episode_return"], rewards[3:6].sum(0).mean())
