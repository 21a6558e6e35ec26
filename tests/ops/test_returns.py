import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ops
from tests.toys import assert_close

STEPS, ENVS = 9, 3
seeds, unit = st.integers(0, 2**32 - 1), st.floats(0, 1, width=32, allow_subnormal=False)
gae, returns = jax.jit(ops.gae), jax.jit(ops.discounted_returns)
k_step = jax.jit(ops.k_step_advantages, static_argnames="k")


def trajectory(seed):
    """(rewards, values, next_values, terminated, truncated), with every kind of episode end."""
    random = np.random.default_rng(seed)
    rewards, values, final_values = random.normal(size=(3, STEPS, ENVS))
    terminated, truncated = random.random((2, STEPS, ENVS)) < 0.2
    stops = terminated | truncated
    stops[-1] = True
    return rewards, values, np.where(stops, final_values, np.roll(values, -1, 0)), terminated, truncated


def k_step_reference(rewards, values, next_values, terminated, truncated, gamma, k):
    """r + gamma r' + ... + gamma^k V - V, summed forwards in float64."""
    result = -values
    for start, env in np.ndindex(rewards.shape):
        for ahead, time in enumerate(range(start, STEPS)):
            result[start, env] += gamma**ahead * rewards[time, env]
            if terminated[time, env]:
                break
            if truncated[time, env] or ahead + 1 == k or time + 1 == STEPS:
                result[start, env] += gamma ** (ahead + 1) * next_values[time, env]
                break
    return result


@given(seeds, unit)
def test_lambda_zero_is_one_step_td(seed, gamma):
    rewards, values, next_values, terminated, _ = data = trajectory(seed)
    expected = rewards + gamma * next_values * ~terminated - values
    assert_close(gae(*data, gamma=gamma, gae_lambda=0.0), expected)
    assert_close(ops.td_residuals(*data[:4], gamma=gamma), expected)


@given(seeds, unit)
def test_lambda_one_is_monte_carlo(seed, gamma):
    rewards, values, next_values, *ends = data = trajectory(seed)
    expected = k_step_reference(*data, gamma, STEPS)
    assert_close(gae(*data, gamma=gamma, gae_lambda=1.0), expected, atol=1e-5)
    assert_close(returns(rewards, *ends, gamma=gamma, next_values=next_values), expected + values, atol=1e-5)


@given(seeds, unit, unit)
def test_gae_is_the_weighted_mean_of_the_k_step_estimators(seed, gamma, gae_lambda):
    data = trajectory(seed)
    # The longest estimator takes the weight of all those past the data's end.
    weights = [(1 - gae_lambda) * gae_lambda**k for k in range(STEPS - 1)] + [gae_lambda ** (STEPS - 1)]
    expected = sum(weight * k_step_reference(*data, gamma, k) for k, weight in enumerate(weights, 1))
    assert_close(gae(*data, gamma=gamma, gae_lambda=gae_lambda), expected, atol=1e-5)


@pytest.mark.parametrize("k", [1, 2, 4, STEPS, 1000])
@given(seeds, unit)
def test_k_step_advantages(k, seed, gamma):
    data = trajectory(seed)
    assert_close(k_step(*data, gamma=gamma, k=k), k_step_reference(*data, gamma, k), atol=1e-5)


@pytest.mark.parametrize(
    ("terminated", "truncated", "advantage"), [(False, True, 8), (True, False, -1), (True, True, -1)]
)
def test_a_time_limit_is_not_the_end_of_the_world(terminated, truncated, advantage):
    data = [1.0], [2.0], [10.0], [terminated], [truncated]
    assert_close(ops.gae(*data, gamma=0.9, gae_lambda=0.95), np.array([advantage]))
    assert_close(ops.k_step_advantages(*data, gamma=0.9, k=3), np.array([advantage]))


@pytest.mark.parametrize("end", [3, 4], ids=["terminated", "truncated"])
@pytest.mark.parametrize(
    "estimate",
    [
        lambda *data: gae(*data, gamma=0.9, gae_lambda=0.95),
        lambda *data: k_step(*data, gamma=0.9, k=4),
        lambda *data: returns(data[0], *data[3:], gamma=0.9, next_values=data[2]),
    ],
    ids=["gae", "k_step", "returns"],
)
def test_nothing_runs_across_an_episode_end(estimate, end):
    data = [*trajectory(0)[:3], *np.zeros((2, STEPS, ENVS), bool)]
    data[end][4] = True
    richer = data[0] + 1000 * (np.arange(STEPS) > 4)[:, None]
    before, after = np.asarray(estimate(*data)), np.asarray(estimate(richer, *data[1:]))
    np.testing.assert_array_equal(before[:5], after[:5])
    assert np.all(after[5:] > before[5:] + 999)


def test_integers_and_lists_are_accepted():
    assert_close(ops.discounted_returns([1, 1, 1], [0, 0, 0], [0, 0, 0], gamma=0.5), np.array([1.75, 1.5, 1]))
    assert_close(ops.discounted_sum(np.ones(3, np.int32), np.full(3, 0.5)), np.array([1.75, 1.5, 1]))


def test_the_value_after_a_termination_is_never_read():
    assert ops.gae([1.0], [2.0], [np.nan], [True], [False], gamma=0.9, gae_lambda=0.95)[0] == -1


@pytest.mark.parametrize("odd_one", range(5))
def test_a_column_is_not_broadcast(odd_one):
    data = [np.zeros((2, 1) if index == odd_one else 2) for index in range(5)]
    with pytest.raises(AssertionError, match="shape"):
        ops.gae(*data, gamma=0.9, gae_lambda=0.9)
