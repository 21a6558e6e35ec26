import itertools

import numpy as np
import pytest
from scipy import stats

from jaxrl.reports.statistics import estimate


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 8, 101])
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    values = np.random.default_rng(count).standard_cauchy((count, 3, 2))
    np.testing.assert_allclose(estimate(values).iqm, stats.trim_mean(values, 0.25))


def test_the_interval_cuts_off_the_tails_of_all_possible_resamples():
    values = np.array([0.0, 1.0, 3.5, 4.0, 9.0, 30.0])
    everything = stats.trim_mean(values[list(itertools.product(range(6), repeat=6))], 0.25, axis=1)
    result = estimate(values)
    # Three standard errors of a 2.5% share among 2,000 resamples.
    slack = 3 * np.sqrt(0.025 * 0.975 / 2000)
    for end, share in ((result.low, 0.025), (result.high, 0.975)):
        assert np.quantile(everything, share - slack) <= end <= np.quantile(everything, share + slack)


@pytest.mark.parametrize("count", [30, 1000])
def test_the_interval_is_near_scipys_bootstrap(count):
    values = np.random.default_rng(0).exponential(size=count)
    low, high = stats.bootstrap(
        (values,),
        lambda sample, axis: stats.trim_mean(sample, 0.25, axis),
        n_resamples=4000,
        method="percentile",
        rng=1,
    ).confidence_interval
    result = estimate(values)
    np.testing.assert_allclose([result.low, result.high], [low, high], rtol=0, atol=0.1 * (high - low))


def test_missing_values_are_left_out_of_each_column():
    nan, inf = np.nan, np.inf
    result = estimate([[1, nan, nan, 5], [2, 7, nan, 5], [4, -inf, nan, 5], [100, inf, nan, nan]])
    np.testing.assert_allclose(result.iqm, [3, 7, nan, 5])
    np.testing.assert_allclose([result.low[1:], result.high[1:]], [[nan, nan, 5]] * 2)
    assert result.members.tolist() == [4, 1, 0, 3]
