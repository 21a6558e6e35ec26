"""Learning curves of a fixed size: metrics are summed on the device into bins of environment steps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics
from jaxrl.execution.packing import as_words

POINTS = 200
Names = Mapping[str, bool]
"""The metrics in order, each with whether it is a mean over episodes."""


class Curves(NamedTuple):
    sums: Any
    """`[POINTS, 1 + metrics]`. Column 0 counts the updates."""
    steps: Any
    """`[POINTS, 2]`: the two words of the step count after each bin's last update."""


def init_curves(num_metrics: int) -> Curves:
    return Curves(jnp.zeros((POINTS, 1 + num_metrics), jnp.float32), jnp.zeros((POINTS, 2), jnp.uint32))


def entry(metrics: Metrics, names: Names, steps: ops.Counter) -> Array:
    """One update, which ended at `steps`, as words: that count, then the metrics."""
    values = jnp.stack([metrics[name] for name in names], dtype=jnp.float32)
    return jnp.concatenate([jnp.stack(steps), as_words(values)])


def metrics_of(entries: Array) -> Array:
    return jax.lax.bitcast_convert_type(entries[..., 2:], jnp.float32)


def record(curves: Curves, entries: Array, count: Array, names: Names, width: Array) -> Curves:
    """Add the first `count` of `entries` one by one, so that sums do not depend on how they are grouped."""
    values, steps = metrics_of(entries), entries[:, :2]
    if "episodes" in names:
        per_episode = np.array([list(names.values())])
        values *= jnp.where(per_episode, values[:, list(names).index("episodes"), None], 1.0)
    rows = jnp.pad(values, ((0, 0), (1, 0)), constant_values=1.0)
    points = jnp.minimum((ops.Counter(*steps.T).as_float() - 0.5) // width, POINTS - 1).astype(jnp.int32)

    def add(curves: Curves, update: tuple[Array, Array, Array]) -> tuple[Curves, None]:
        point, row, steps = update
        # Unlike a scatter, a choice among all the bins needs no kernel of its own.
        is_own = (jnp.arange(POINTS) == point)[:, None]
        sums = jnp.where(is_own, curves.sums + row[None], curves.sums)
        return Curves(sums, jnp.where(is_own, steps[None], curves.steps)), None

    return jax.lax.scan(add, curves, (jnp.where(jnp.arange(len(rows)) < count, points, -1), rows, steps))[0]


def merge_pairs(curves: Curves) -> Curves:
    """Host curves, `[members, POINTS, ...]`, with bins twice as wide."""
    merged = Curves(np.zeros_like(curves.sums), np.zeros_like(curves.steps))
    for point in range(POINTS):
        merged.sums[:, point // 2] += curves.sums[:, point]
        used = curves.sums[:, point, 0] > 0
        merged.steps[used, point // 2] = curves.steps[used, point]
    return merged


def totals(curves: Curves, names: Names, wanted: Sequence[str]) -> np.ndarray:
    """Host curves summed over all their bins, `[members, wanted]`."""
    return curves.sums[..., [1 + list(names).index(name) for name in wanted]].sum(1, np.float64)


def read_curves(curves: Curves, names: Names) -> dict[str, np.ndarray]:
    """`env_steps` and each metric's means, `[members, points]`. An empty bin has 0 steps and NaNs."""
    sums = dict(zip(names, np.moveaxis(curves.sums[..., 1:], -1, 0), strict=True))
    updates = curves.sums[..., 0]
    columns = {"env_steps": ops.Counter(curves.steps[..., 0], curves.steps[..., 1]).total()}
    with np.errstate(invalid="ignore"):
        for name, total in sums.items():
            columns[name] = total / (sums["episodes"] if names[name] else updates)
    columns["episodes"] = np.where(updates > 0, sums["episodes"], np.nan)
    return columns
