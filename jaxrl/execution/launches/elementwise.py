"""Rules that write tiny products, reductions and scatters elementwise, so that XLA joins them to others.

A rule takes an equation and its operands' types. It gives the function to run instead, or None.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxrl.jaxprs import is_key

Rewritten = Callable[..., Any] | None

_FEW = 8
_FEW_RESULTS = 4
_SMALL_TABLE = 1024
_SMALL_PRODUCT = 2**19
_FOLDS: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
_SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": lax.add,
}


class _Operand(NamedTuple):
    """A product's operand, with a number for each axis: the result's axes first, then the summed ones."""

    array: Array
    axes: list[int]

    def spread(self, onto: list[int], sizes: dict[int, int]) -> Array:
        return lax.broadcast_in_dim(self.array, [sizes[n] for n in onto], [onto.index(n) for n in self.axes])

    def parts(self, numbers: list[int], apart: bool = False) -> list["_Operand"]:
        others = [n for n in self.axes if n not in numbers]
        if apart:
            # Under `vmap` the rows of a matrix lie apart, and XLA would copy each in a kernel of its own.
            moved = jnp.moveaxis(self.array, [self.axes.index(n) for n in numbers], range(len(numbers)))
            return _Operand(lax.optimization_barrier(moved), numbers + others).parts(numbers)
        return [_Operand(part, others) for part in _parts(self.array, [self.axes.index(n) for n in numbers])]


def _product(equation: JaxprEqn, left: Any, right: Any) -> Rewritten:
    result = cast(Any, equation.outvars[0].aval)
    is_algorithm = isinstance(equation.params["precision"], lax.DotAlgorithmPreset | lax.DotAlgorithm)
    if is_algorithm or any(kind.dtype != np.float32 or not kind.size for kind in (left, right, result)):
        return None
    contracted, batched = equation.params["dimension_numbers"]
    kept, summed = [*range(result.ndim)], [*range(result.ndim, result.ndim + len(contracted[0]))]
    counter, labels = itertools.count(len(batched[0])), []
    sizes: dict[int, int] = {}
    for kind, *axes in zip((left, right), batched, contracted, strict=True):
        shared = dict(zip(axes[0], kept, strict=False)) | dict(zip(axes[1], summed, strict=True))
        labels.append([shared[axis] if axis in shared else next(counter) for axis in range(kind.ndim)])
        sizes |= zip(labels[-1], kind.shape, strict=True)
    free = [[n for n in own if len(batched[0]) <= n < result.ndim] for own in labels]
    terms, *sides = (math.prod(sizes[n] for n in numbers) for numbers in (summed, *free))
    narrow = int(sides[1] <= sides[0])

    def multiply_adds(*arrays: Array) -> Array:
        first, second = (
            [
                part.spread(kept, sizes)
                for part in x.parts(
                    summed,
                    terms > 1 and bool(batched[0]) and result.size > _SMALL_PRODUCT and kept[-1] in x.axes,
                )
            ]
            for x in map(_Operand, arrays, labels)
        )
        return functools.reduce(lax.add, map(lax.mul, first, second))

    def one_sum(*arrays: Array) -> Array:
        return lax.mul(*(x.spread(kept + summed, sizes) for x in map(_Operand, arrays, labels))).sum(summed)

    def column_sums(*arrays: Array) -> Array:
        """A sum over the wide operand for each column of the narrow one. They join a bias's gradient."""
        wide, onto = arrays[1 - narrow], labels[1 - narrow]
        left_over = [n for n in onto if n in kept]
        sums = [
            (wide * part.spread(onto, sizes))
            .sum(sorted(contracted[1 - narrow]))
            .transpose(np.argsort(left_over))
            for part in _Operand(arrays[narrow], labels[narrow]).parts(free[narrow])
        ]
        place = len(batched[0]) + narrow * len(free[0])
        return jnp.stack(sums, place).reshape(result.shape)

    if terms <= _FEW:
        return multiply_adds
    if sides[narrow] > _FEW_RESULTS:
        return None
    is_small = result.size * terms <= _SMALL_PRODUCT
    is_gradient = all(own[-1] in kept for own in labels) and labels[0][len(batched[0])] in summed
    if is_gradient:
        return column_sums if is_small else None
    return one_sum if is_small or labels[1 - narrow][-1] in summed else None


def _parts(array: Array, axes: Sequence[int]) -> list[Array]:
    """The slices of `array` that a reduction over `axes` combines."""
    parts = []
    for place in np.ndindex(*(array.shape[axis] for axis in axes)):
        chosen = dict(zip(axes, place, strict=True))
        starts = [chosen.get(axis, 0) for axis in range(array.ndim)]
        ends = [chosen.get(axis, side - 1) + 1 for axis, side in enumerate(array.shape)]
        parts.append(lax.squeeze(lax.slice(array, starts, ends), axes))
    return parts


def _is_short(equation: JaxprEqn, operand: Any) -> bool:
    return 0 < math.prod(operand.shape[axis] for axis in equation.params["axes"]) <= _FEW


def _fold(equation: JaxprEqn, operand: Any) -> Rewritten:
    if not _is_short(equation, operand):
        return None
    return lambda x: functools.reduce(_FOLDS[equation.primitive.name], _parts(x, equation.params["axes"]))


def _argmax(equation: JaxprEqn, operand: Any) -> Rewritten:
    def search(x: Array) -> Array:
        best, *others = _parts(x, equation.params["axes"])
        found = jnp.zeros(best.shape, equation.params["index_dtype"])
        for index, other in enumerate(others, 1):
            # The first NaN wins.
            better = (other > best) | ((other != other) & (best == best))
            best, found = (
                lax.select(better, other, best),
                lax.select(better, jnp.full_like(found, index), found),
            )
        return found

    return search if _is_short(equation, operand) else None


def _scatter(equation: JaxprEqn, table: Any, indices: Any, values: Any) -> Rewritten:
    """One write to each small table of a batch, as a choice at every entry."""
    numbers, mode = equation.params["dimension_numbers"], equation.params["mode"]
    indexed, batched = numbers.scatter_dims_to_operand_dims, numbers.operand_batching_dims
    window = [axis for axis in range(table.ndim) if axis not in (*numbers.inserted_window_dims, *batched)]
    places = dict(zip(numbers.scatter_indices_batching_dims, batched, strict=True))
    own = [table.shape[axis] for axis in range(table.ndim) if axis not in batched]
    sides = dict(zip(window, (values.shape[axis] for axis in numbers.update_window_dims), strict=True))
    if (
        not 0 < math.prod(own) <= _SMALL_TABLE
        or is_key(table)
        or len(places) != indices.ndim - 1
        or any(side != (1 if axis in indexed else table.shape[axis]) for axis, side in sides.items())
        or any(table.shape[axis] != 1 for axis in numbers.inserted_window_dims if axis not in indexed)
    ):
        return None
    rows = [places[axis] for axis in range(indices.ndim - 1)]

    def write(table: Array, indices: Array, values: Array) -> Array:
        hit = jnp.ones(table.shape, bool)
        for axis, index in zip(indexed, _parts(indices, [indices.ndim - 1]), strict=True):
            index = index.astype(jnp.int32)
            index = jnp.clip(index, 0, table.shape[axis] - 1) if mode == lax.GatherScatterMode.CLIP else index
            hit &= lax.broadcasted_iota(jnp.int32, table.shape, axis) == lax.broadcast_in_dim(
                index, table.shape, rows
            )
        outer, inner = iter(rows), iter(window)
        axes = [next(inner if axis in numbers.update_window_dims else outer) for axis in range(values.ndim)]
        new = _SCATTERS[equation.primitive.name](table, lax.broadcast_in_dim(values, table.shape, axes))
        return lax.select(hit, new, table)

    return write


RULES: dict[str, Callable[..., Rewritten]] = {
    "dot_general": _product,
    "argmax": _argmax,
    **dict.fromkeys(_FOLDS, _fold),
    **dict.fromkeys(_SCATTERS, _scatter),
}
