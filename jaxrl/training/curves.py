"""Learning curves of a fixed size: metrics are summed on the device into bins of environment steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics

POINTS = 200
_PER_EPISODE = ("episode_return", "episode_length")


class Curves(NamedTuple):
    sums: Any
    """`[POINTS, 1 + metrics]`. Column 0 counts the updates."""
    steps: Any
    """`[POINTS, 2]`: the two words of the step count after each bin's last update."""


def init_curves(num_metrics: int) -> Curves:
    return Curves(jnp.zeros((POINTS, 1 + num_metrics), jnp.float32), jnp.zeros((POINTS, 2), jnp.uint32))


def record(
    curves: Curves, metrics: Metrics, names: Sequence[str], steps: ops.Counter, width: Array, keep: Array
) -> Curves:
    """Add one update, which ended at `steps`, if `keep`."""
    values = [metrics[name] * (metrics["episodes"] if name in _PER_EPISODE else 1) for name in names]
    point = jnp.minimum((steps.as_float() - 0.5) // width, POINTS - 1).astype(jnp.int32)
    point = jnp.where(keep, point, POINTS)
    return Curves(
        curves.sums.at[point].add(jnp.stack([1.0, *values], dtype=jnp.float32), mode="drop"),
        curves.steps.at[point].set(jnp.stack(steps), mode="drop"),
    )


def merge_pairs(curves: Curves) -> Curves:
    """Host curves, `[members, POINTS, ...]`, with bins twice as wide."""
    merged = Curves(np.zeros_like(curves.sums), np.zeros_like(curves.steps))
    for point in range(POINTS):
        merged.sums[:, point // 2] += curves.sums[:, point]
        used = curves.sums[:, point, 0] > 0
        merged.steps[used, point // 2] = curves.steps[used, point]
    return merged


def read_curves(curves: Curves, names: Sequence[str]) -> dict[str, np.ndarray]:
    """`env_steps` and each metric's means, `[members, points]`. An empty bin has 0 steps and NaNs."""
    sums = dict(zip(names, np.moveaxis(curves.sums[..., 1:], -1, 0), strict=True))
    updates = curves.sums[..., 0]
    columns = {"env_steps": ops.Counter(curves.steps[..., 0], curves.steps[..., 1]).total()}
    with np.errstate(invalid="ignore"):
        for name, total in sums.items():
            columns[name] = total / (sums["episodes"] if name in _PER_EPISODE else updates)
    columns["episodes"] = np.where(updates > 0, sums["episodes"], np.nan)
    return columns
