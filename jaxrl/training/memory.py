"""Refuse a job that cannot fit, before anything is allocated."""

import math
import sys
from collections.abc import Collection, Sequence
from typing import Any

import jax
import psutil
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.collectors.replay import InPlace
from jaxrl.errors import ConfigError

_SIZE_SETTINGS = ("buffer_size", "num_envs", "num_steps", "batch_size", "hidden_sizes")


def capacity(devices: Sequence[Any]) -> int:
    """Bytes that the devices can hold between them. The CPU devices of a host share its memory."""
    if devices[0].platform == "cpu":
        return psutil.virtual_memory().total * jax.process_count()
    # Some allocators keep no statistics. Then XLA is the first to know that a job does not fit.
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", sys.maxsize) * len(devices)


def tree_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def stored_shapes(state: Any) -> set[tuple[int, ...]]:
    """Shapes of the arrays that are written in place, and so take no working memory."""
    stored = [node for node in jax.tree.leaves(state, InPlace.marks) if InPlace.marks(node)]
    return {leaf.shape for leaf in jax.tree.leaves(stored)}


def largest_result(equation: JaxprEqn, except_shapes: Collection[tuple[int, ...]]) -> int:
    arrays: list[Any] = [variable.aval for variable in equation.outvars]
    return max([1, *(tree_bytes(a) for a in arrays if hasattr(a, "dtype") and a.shape not in except_shapes)])


def largest_array(jaxpr: Jaxpr, except_shapes: Collection[tuple[int, ...]] = ()) -> int:
    """Bytes in the largest array that `jaxpr` computes."""
    sizes = [1]
    for equation in jaxpr.eqns:
        sizes.append(largest_result(equation, except_shapes))
        sizes += [largest_array(inner, except_shapes) for inner in jaxprs_in_params(equation.params)]
    return max(sizes)


def check_fits(algo: Algorithm, members: int, state_bytes: int, working_bytes: int, limit: int) -> None:
    if state_bytes + working_bytes > limit:
        sizes = [f"{name} ({algo.settings[name]})" for name in _SIZE_SETTINGS if name in algo.settings]
        if members > 1:
            sizes.insert(0, f"seeds or the sweep ({members:,} members)")
        raise ConfigError(
            f"This job cannot fit in memory: it needs {_gib(state_bytes)} for its state and at least "
            f"{_gib(working_bytes)} to work in, but there is {_gib(limit)}. Lower {' or '.join(sizes)}."
        )


def _gib(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"
