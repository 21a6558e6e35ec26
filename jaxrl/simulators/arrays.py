"""Members of a Gymnasium space as lists of arrays, with a row for each environment.

The arrays are in the order of JAX's leaves, so a Dict's keys are sorted.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.errors import ConfigError

Arrays = list[np.ndarray]


class Form:
    """Converts between the members of one space and their arrays."""

    def __init__(self, space: Any):
        self.space, self.leaves = space, dict(_leaves(space))
        self._dtypes = [_dtype_in_jax(leaf) for leaf in self.leaves.values()]

    def of_members(self, members: Sequence[Any]) -> Arrays:
        try:
            return [
                np.array([_at(x, path) for x in members] if path else members, dtype).reshape(
                    len(members), *leaf.shape
                )
                for (path, leaf), dtype in zip(self.leaves.items(), self._dtypes, strict=True)
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(f"An observation does not fit its space, {self.space}: {error!r}") from error

    def check(self, member: Any, *batch: int) -> None:
        """Raise for an observation that a reshape or a cast would garble."""
        for (path, leaf), dtype in zip(self.leaves.items(), self._dtypes, strict=True):
            with contextlib.suppress(LookupError, TypeError):
                array, where = np.asarray(_at(member, path)), "".join(f"[{name!r}]" for name in path)
                is_kept = dtype == np.float32 or np.array_equal(array.astype(dtype), array)
                if not is_kept or array.squeeze().shape != tuple(x for x in (*batch, *leaf.shape) if x != 1):
                    raise ConfigError(
                        f"observation{where} is {array.dtype} of shape {array.shape}, which does not fit "
                        f"{leaf}. A wrapper that changes observations must change observation_space too."
                    )

    def of_batch(self, batch: Any, rows: Any = slice(None)) -> Arrays:
        paths = zip(self.leaves, self._dtypes, strict=True)
        return [np.array(np.asarray(_at(batch, path))[rows], dtype) for path, dtype in paths]

    def members(self, arrays: Arrays) -> Sequence[Any]:
        """They are copies, which an environment may keep or alter."""
        columns: list[Any] = [
            array.tolist() if isinstance(leaf, spaces.Discrete) else array.astype(leaf.dtype)
            for leaf, array in zip(self.leaves.values(), arrays, strict=True)
        ]
        if () in self.leaves:
            return columns[0]
        return [_nested(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def batch(self, arrays: Arrays) -> Any:
        typed = (array.astype(leaf.dtype) for leaf, array in zip(self.leaves.values(), arrays, strict=True))
        return _nested(self.space, typed)

    def mask(self, arrays: Arrays) -> np.ndarray | None:
        """The flags of each observation's "action_mask"."""
        paths = zip(self.leaves, arrays, strict=True)
        parts = [array.reshape(len(array), -1) for path, array in paths if path[:1] == ("action_mask",)]
        return np.hstack(parts) != 0 if parts else None

    def sample(self, random: np.random.Generator, count: int, mask: np.ndarray | None) -> Arrays:
        """Random actions, which keep to the `mask`."""
        arrays, first = [], 0
        for leaf in self.leaves.values():
            if isinstance(leaf, spaces.Box):
                arrays.append(np.clip(random.uniform(-1, 1, (count, *leaf.shape)), leaf.low, leaf.high))
                continue
            is_binary, picks = isinstance(leaf, spaces.MultiBinary), []
            sizes = np.full(leaf.shape, 2) if is_binary else leaf.nvec if hasattr(leaf, "nvec") else leaf.n
            for size in np.ravel(sizes):
                allowed = 0 if mask is None else mask[:, first : first + size]
                picks.append(np.argmax(random.random((count, size)) + allowed, 1))
                first += size
            arrays.append(np.stack(picks, 1).reshape(count, *leaf.shape))
        return arrays


def joined(parts: Sequence[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else [np.concatenate(column) for column in zip(*parts, strict=True)]


def entries(info: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The entries of a nested `info`, with names such as "outer.inner"."""
    found: dict[str, Any] = {}
    for name, value in info.items():
        own = f"{prefix}{name}"
        found |= entries(value, f"{own}.") if isinstance(value, Mapping) else {own: value}
    return found


def _leaves(space: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name in sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _leaves(space[name], (*path, name))
    else:
        yield path, space


def _nested(space: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _nested(space[name], leaves) for name in sorted(space.spaces)}
    return tuple(_nested(x, leaves) for x in space) if isinstance(space, spaces.Tuple) else next(leaves)


def _at(member: Any, path: tuple) -> Any:
    return functools.reduce(operator.getitem, path, member)


def _dtype_in_jax(leaf: Any) -> type:
    if isinstance(leaf, spaces.Box):
        return np.uint8 if leaf.dtype == np.uint8 else np.float32
    return np.int32
