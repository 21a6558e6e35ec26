"""The interquartile mean over seeds, with a percentile bootstrap interval (Agarwal et al. 2021)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_TAILS = 0.025, 0.975
# Resamples times seeds. Many seeds get fewer resamples, and their interval is narrow anyway.
_DRAWS = 500_000
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 200, 2000


class Estimate(NamedTuple):
    """An interquartile mean, the ends of its 95% interval, and how many values are behind it."""

    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray
    members: np.ndarray


def estimate(values: ArrayLike) -> Estimate:
    """The estimate over the first axis of `values`, `[members, ...]`. Non-finite values are left out.

    Of n values, the n // 4 lowest and highest are dropped. One value has no interval.
    """
    array = np.asarray(values, float)
    columns = array.reshape(len(array), -1)
    known = np.isfinite(columns)
    ordered, counts = np.sort(np.where(known, columns, np.nan), axis=0), known.sum(0)
    iqm, low, high = np.full((3, len(counts)), np.nan)
    for count in np.unique(counts[counts > 0]):
        chosen = counts == count
        sample = ordered[:count, chosen]
        iqm[chosen] = sample[count // 4 : count - count // 4].mean(0)
        if count > 1:
            low[chosen], high[chosen] = np.quantile(_resample_weights(int(count)) @ sample, _TAILS, axis=0)
    return Estimate(*(part.reshape(array.shape[1:]) for part in (iqm, low, high, counts)))


def _resample_weights(count: int) -> np.ndarray:
    """`[resamples, count]`: the weight of each rank in the interquartile mean of each resample.

    Ranks are resampled instead of values, so every point of a curve needs one sort and one product.
    """
    resamples = int(np.clip(_DRAWS // count, _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    ranks = np.random.default_rng(0).integers(count, size=(resamples, count), dtype=np.int32)
    middle = np.sort(ranks)[:, count // 4 : count - count // 4]
    cells = middle + count * np.arange(resamples)[:, None]
    return np.bincount(cells.ravel(), minlength=ranks.size).reshape(ranks.shape) / middle.shape[1]
