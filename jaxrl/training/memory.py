"""Refuse a job that cannot fit, before anything is allocated."""

import math
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.collectors.buffer import InPlace
from jaxrl.errors import ConfigError

_SIZE_SETTINGS = ("buffer_size", "num_envs", "num_steps", "batch_size", "hidden_sizes")
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def pool(device: Any) -> Any:
    """What a device takes its memory from: the CPU devices of a host share the host's."""
    return None if device.platform == "cpu" else device


def capacity(pool: Any) -> int:
    """Bytes that a pool of this host holds."""
    if pool is None:
        return min(psutil.virtual_memory().total, *_container_limits())
    # Some allocators keep no statistics. Then XLA is the first to know that a job does not fit.
    return (pool.memory_stats() or {}).get("bytes_limit", sys.maxsize)


def _container_limits() -> Iterator[int]:
    """Those of this process's control group and its parents, in either version of Linux's files."""
    yield sys.maxsize
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if controller else "memory.max"
        for path in (_GROUPS / controller / folder / file for folder in (group, *group.parents)):
            if path.exists() and (limit := path.read_text().strip()).isdecimal():
                yield int(limit)


def tree_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def stored(state: Any) -> list[Any]:
    """The arrays that are written in place, and so take no working memory."""
    return jax.tree.leaves([node for node in jax.tree.leaves(state, InPlace.marks) if InPlace.marks(node)])


def stored_shapes(state: Any) -> set[tuple[int, ...]]:
    return {leaf.shape for leaf in stored(state)}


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


def check_fits(algo: Algorithm, members: int, state_bytes: int, working_bytes: int, pool: Any) -> None:
    if state_bytes + working_bytes > (limit := capacity(pool)):
        sizes = [f"{name} ({algo.settings[name]})" for name in _SIZE_SETTINGS if name in algo.settings]
        if members > 1:
            sizes.insert(0, f"seeds or the sweep ({members:,} members)")
        raise ConfigError(
            f"This job cannot fit in memory: it needs {_gib(state_bytes)} for its state and at least "
            f"{_gib(working_bytes)} to work in, but {pool or 'this host'} has {_gib(limit)}. "
            f"Lower {' or '.join(sizes)}."
        )


def _gib(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"
