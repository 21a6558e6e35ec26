"""Primitives that move, index and reduce small arrays, on lanes. Each rule takes the equation first."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode

from jaxrl.execution.kernels import elementwise
from jaxrl.execution.kernels.arrays import Memory, Value, as_lanes, constants, filled, lanes_of, only_node
from jaxrl.execution.kernels.code import Node, constant, where


def each(function: Callable[..., Node], *values: Value) -> np.ndarray:
    """`function` on every element, with broadcasting."""
    arrays = np.broadcast_arrays(*map(as_lanes, values))
    if all(nodes := [only_node(array) for array in arrays]):
        return filled(function(*nodes), arrays[0].shape)
    return lanes_of(map(function, *(array.flat for array in arrays)), arrays[0].shape)


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _combiner(name: str, equation: Any) -> Callable[[Node, Node], Node]:
    return functools.partial(elementwise.apply, name, equation.invars[0].aval.dtype)


def _broadcast(equation: Any, x: np.ndarray) -> np.ndarray:
    shape, kept = _result(equation).shape, equation.params["broadcast_dimensions"]
    return np.broadcast_to(np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in kept]), shape)


def _slice(equation: Any, x: np.ndarray) -> np.ndarray:
    starts, ends, strides = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    index: Any = *map(slice, starts, ends, strides or [1] * x.ndim), ...
    return x[index]


def _pad(equation: Any, x: np.ndarray, filler: np.ndarray) -> np.ndarray:
    padded, config = filled(filler.item(), _result(equation).shape).copy(), equation.params["padding_config"]
    for index in np.ndindex(x.shape):
        target = tuple(low + i * (gap + 1) for i, (low, _, gap) in zip(index, config, strict=True))
        if all(0 <= i < size for i, size in zip(target, padded.shape, strict=True)):
            padded[target] = x[index]
    return padded


def _along(x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """One row for each result of a reduction over `axes`."""
    size = math.prod(x.shape[axis] for axis in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, size)


def _reduce(name: str, equation: Any, x: np.ndarray) -> np.ndarray:
    rows = _along(x, equation.params["axes"])
    return lanes_of(
        (functools.reduce(_combiner(name, equation), row) for row in rows), _result(equation).shape
    )


def _accumulate(name: str, equation: Any, x: np.ndarray) -> np.ndarray:
    axis, order = equation.params["axis"], slice(None, None, -1 if equation.params["reverse"] else 1)
    rows = (list(itertools.accumulate(row[order], _combiner(name, equation))) for row in _along(x, [axis]))
    return np.moveaxis(
        lanes_of((n for row in rows for n in row[order]), np.moveaxis(x, axis, -1).shape), -1, axis
    )


def _best_index(symbol: str, equation: Any, x: np.ndarray) -> np.ndarray:
    def search(row: np.ndarray) -> Node:
        best, found = row[0], constant(0, _result(equation).dtype)
        for index, node in enumerate(row[1:], 1):
            # The first NaN wins.
            better = Node(f"({{0}} {symbol} {{1}}) | (({{0}} != {{0}}) & ({{1}} == {{1}}))", node, best)
            best, found = (
                where(better, node, best),
                where(better, constant(index, _result(equation).dtype), found),
            )
        return found

    return lanes_of(map(search, _along(x, equation.params["axes"])), _result(equation).shape)


def _product(equation: Any, *operands: np.ndarray) -> np.ndarray:
    result, sides = _result(equation), []
    for x, summed, batched in zip(operands, *equation.params["dimension_numbers"], strict=True):
        x = x.transpose([*batched, *(a for a in range(x.ndim) if a not in (*batched, *summed)), *summed])
        size = math.prod(x.shape[x.ndim - len(summed) :])
        sides.append(x.reshape(math.prod(x.shape[: len(batched)]), -1, size))
    times, plus = (functools.partial(elementwise.apply, name, result.dtype) for name in ("mul", "add"))
    pairs = (pair for left, right in zip(*sides, strict=True) for pair in itertools.product(left, right))
    return lanes_of((functools.reduce(plus, map(times, *pair)) for pair in pairs), result.shape)


class _Place(NamedTuple):
    """An element at the flat offset `base + offset`, where `base` is one of `bases`."""

    base: Node
    bases: Iterator[int]
    offset: int
    inside: Node
    """Whether the indices needed no clamping."""


def _place(shape: Any, window: Any, within: Sequence[int], starts: dict[int, Node]) -> _Place:
    """The element `within` a `window` that begins at `starts`, clamped to fit in `shape`."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    base, inside, choices = constant(0, np.int64), constant(True, bool), []
    for axis, start in starts.items():
        last, start = shape[axis] - window[axis], Node("{}.to(tl.int64)", start)
        inside = Node(f"{{0}} & ({{1}} >= 0) & ({{1}} <= {last})", inside, start)
        if last:
            base = Node(f"{{}} + tl.minimum(tl.maximum({{}}, 0), {last}) * {strides[axis]}", base, start)
            choices.append(range(0, last * strides[axis] + 1, strides[axis]))

    def bases() -> Iterator[int]:
        yield from map(sum, itertools.product(*choices))

    return _Place(base, bases(), int(np.dot(within, strides)), inside)


def _read(x: Value, place: _Place) -> Node:
    if isinstance(x, Memory):
        return x.part(0, (math.prod(x.shape),))[place.base].load(place.offset, Node)
    flat = as_lanes(x).ravel()
    found = flat[next(place.bases) + place.offset]
    for base in place.bases:
        found = where(Node(f"{{}} == {base}", place.base), flat[base + place.offset], found)
    return found


def _write(flat: np.ndarray, place: _Place, new: Node, combine: Any, drop: bool) -> None:
    for base in place.bases:
        hit, old = Node(f"{{}} == {base}", place.base), flat[base + place.offset]
        hit = Node("{} & {}", hit, place.inside) if drop else hit
        flat[base + place.offset] = where(hit, combine(old, new) if combine else new, old)


def _window_places(shape: Any, window: Any, starts: Sequence[Value]) -> Iterator[_Place]:
    nodes = dict(enumerate(as_lanes(start).item() for start in starts))
    return (_place(shape, window, within, nodes) for within in np.ndindex(window))


def _indexed_places(equation: Any, shape: Any, indices: Value, values_shape: Any) -> Iterator[_Place]:
    """Where each value of a gather or scatter lies. Their dimension numbers have the same order."""
    window_axes, dropped, indexed, batched, index_batched = equation.params["dimension_numbers"]
    kept = [axis for axis in range(len(shape)) if axis not in (*dropped, *batched)]
    window, indices = np.ones(len(shape), int), as_lanes(indices)
    window[kept] = [values_shape[axis] for axis in window_axes]
    for position in np.ndindex(values_shape):
        batch = tuple(i for axis, i in enumerate(position) if axis not in window_axes)
        within = np.zeros(len(shape), int)
        within[[*kept, *batched]] = [*(position[a] for a in window_axes), *(batch[a] for a in index_batched)]
        yield _place(shape, window.tolist(), within.tolist(), dict(zip(indexed, indices[batch], strict=True)))


def _dynamic_slice(equation: Any, x: Value, *starts: Value) -> np.ndarray:
    shape = _result(equation).shape
    return lanes_of((_read(x, place) for place in _window_places(x.shape, shape, starts)), shape)


def _dynamic_update_slice(equation: Any, x: np.ndarray, new: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    flat = x.flatten()
    for place, node in zip(_window_places(x.shape, new.shape, starts), new.flat, strict=True):
        _write(flat, place, node, None, drop=False)
    return flat.reshape(x.shape)


def _gather(equation: Any, x: Value, indices: Value) -> np.ndarray:
    def read(place: _Place) -> Node:
        if equation.params["mode"] != GatherScatterMode.FILL_OR_DROP:
            return _read(x, place)
        return where(place.inside, _read(x, place), constant(equation.params["fill_value"], result.dtype))

    result = _result(equation)
    return lanes_of(map(read, _indexed_places(equation, x.shape, indices, result.shape)), result.shape)


def _scatter(name: str | None, equation: Any, x: np.ndarray, indices: np.ndarray, new: np.ndarray) -> Any:
    flat, drop = x.flatten(), equation.params["mode"] != GatherScatterMode.CLIP
    for place, node in zip(_indexed_places(equation, x.shape, indices, new.shape), new.flat, strict=True):
        _write(flat, place, node, name and _combiner(name, equation), drop)
    return flat.reshape(x.shape)


def _iota(equation: Any) -> np.ndarray:
    result = _result(equation)
    return constants(np.indices(result.shape)[equation.params["dimension"]].astype(result.dtype))


def _counts(equation: Any) -> list[np.ndarray]:
    """The high and low words of each element's flat index."""
    low = np.arange(_result(equation).size, dtype=np.uint32).reshape(_result(equation).shape)
    return [constants(np.zeros_like(low)), constants(low)]


_FOLDS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}

# These read `Memory` in place, so a table of any size costs one load.
LOOKUPS: dict[str, Callable[..., Any]] = {"gather": _gather, "dynamic_slice": _dynamic_slice}
RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": lambda e, x: x.transpose(e.params["dimensions"] or range(x.ndim)).reshape(_result(e).shape),
    "squeeze": lambda e, x: x.reshape(_result(e).shape),
    "transpose": lambda e, x: x.transpose(e.params["permutation"]),
    "rev": lambda e, x: np.flip(x, e.params["dimensions"]),
    "tile": lambda e, x: np.tile(x, e.params["reps"]),
    "concatenate": lambda e, *xs: np.concatenate(xs, e.params["dimension"]),
    "stack": lambda e, *xs: np.stack(xs, e.params["axis"]),
    "unstack": lambda e, x: [np.asarray(part, object) for part in np.moveaxis(x, e.params["axis"], 0)],
    "split": lambda e, x: np.split(x, np.cumsum(e.params["sizes"])[:-1], e.params["axis"]),
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "iota_2x32_shape": _counts,
    "dot_general": _product,
    "dynamic_update_slice": _dynamic_update_slice,
    "argmax": functools.partial(_best_index, ">"),
    "argmin": functools.partial(_best_index, "<"),
    "scatter": functools.partial(_scatter, None),
    **{f"scatter_{name}": functools.partial(_scatter, name) for name in ("add", "sub", "mul", "max", "min")},
    **{f"cum{fold}": functools.partial(_accumulate, name) for fold, name in _FOLDS.items()},
    **{f"reduce_{fold}": functools.partial(_reduce, name) for fold, name in _FOLDS.items()},
    **{f"reduce_{name}": functools.partial(_reduce, name) for name in ("and", "or", "xor")},
}
