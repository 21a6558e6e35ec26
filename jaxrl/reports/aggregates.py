"""Statistics over tasks, with a stratified bootstrap (Agarwal et al. 2021).

A resample is held as a weight for each score. Every task has the same total, however many seeds it has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000


class Interval(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Sample(NamedTuple):
    """For each task, its scores and their weights, `[1 + resamples, seeds]`. Row 0 is the sample itself."""

    scores: Sequence[np.ndarray]
    weights: Sequence[np.ndarray]


def resample(scores: Sequence[np.ndarray], random: np.random.Generator) -> Sample:
    """Seeds are drawn with replacement, within each task."""
    weights = []
    for count in map(len, scores):
        drawn = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        weights.append(np.vstack([np.ones(count), drawn]) / (count * len(scores)))
    return Sample(scores, weights)


def interquartile_mean(sample: Sample) -> Interval:
    """Of n scores, the weight of n // 4 is dropped at each end."""
    scores = np.concatenate(sample.scores)
    order, cut = np.argsort(scores), len(scores) // 4 / len(scores)
    reached = np.clip(np.hstack(sample.weights)[:, order].cumsum(1), cut, 1 - cut)
    return _interval(np.diff(reached, prepend=cut) @ scores[order] / (1 - 2 * cut))


def profile(sample: Sample, thresholds: np.ndarray) -> Interval:
    """The share of scores above each threshold."""
    return _interval(np.hstack(sample.weights) @ (np.concatenate(sample.scores)[:, None] > thresholds))


def improvement(first: Sample, second: Sample) -> Interval:
    """The chance that a run of `first` beats one of `second` on a random task. A tie counts half."""
    total = 0.0
    for own, own_weights, other, other_weights in zip(*first, *second, strict=True):
        wins = (np.sign(own[:, None] - other) + 1) / 2
        total += ((own_weights @ wins) * other_weights).sum(1)
    return _interval(np.asarray(total) * len(first.scores))


def _interval(values: np.ndarray) -> Interval:
    return Interval(values[0], *np.quantile(values[1:], (0.025, 0.975), axis=0))
