"""Primitives on layers and weight matrices. A rule gives None where lanes should do the work."""

import functools
from typing import Any

from jax.lax import DotAlgorithmPreset, Precision

from jaxrl.execution.kernels import elementwise
from jaxrl.execution.kernels.arrays import (
    MAX_WIDTH,
    MIN_WIDTH,
    Memory,
    Outer,
    Tile,
    Value,
    as_lanes,
    as_tile,
    beside_tile,
    filled,
    is_wide,
    only_node,
    tile_shape,
)
from jaxrl.execution.kernels.code import Node, Untranslatable

_RENAMES = ("reshape", "broadcast_in_dim", "squeeze")


def apply(name: str, equation: Any, values: list[Value]) -> Value | None:
    params, types, shape = equation.params, [x.aval for x in equation.invars], equation.outvars[0].aval.shape
    if name == "dot_general":
        return _product(equation, *values)
    if not any(isinstance(value, Tile | Outer) or _is_shared_vector(value) for value in values):
        return None
    first = values[0]
    if name == "add_any" and isinstance(first, Outer) and isinstance(values[1], Outer):
        return Outer(first.terms + values[1].terms, shape)
    if name == "transpose" and isinstance(first, Outer):
        return Outer(tuple((b, a, precision) for a, b, precision in first.terms), shape)
    if name in _RENAMES and shape == first.shape:
        return first
    if name == "reduce_sum" and shape == () and is_wide(types[0]):
        return filled(as_tile(first).sum())
    if name not in elementwise.NAMES:
        return None
    nodes = [beside_tile(node) if (node := _single(value)) else as_tile(value).node for value in values]
    if len(shape) == 2 and any(node.per_row for node in nodes):
        raise Untranslatable("a weight matrix must be the same for all rows")
    if name == "tanh":
        # A third of the library's work, and as good beside values of order one.
        return Tile(Node("1 - 2 / (tl.exp(2 * {}) + 1)", *nodes), shape)
    return Tile(elementwise.apply(name, types[0].dtype, *nodes, **params), shape)


def sum_rows(value: Value, live: Node | None) -> Tile:
    """A wide value's sum over the block's `live` rows."""

    def counted(tile: Tile) -> Node:
        rows = _all_rows(tile.node, tile.shape)
        return rows if live is None else Node("tl.where({}[:, None], {}, 0.0)", live, rows)

    if isinstance(value, Outer):
        products = (
            _dot(Node("tl.trans({})", _all_rows(a.node, a.shape)), counted(b), precision, per_row=False)
            for a, b, precision in value.terms
        )
        return Tile(functools.reduce(functools.partial(Node, "{} + {}"), products), value.shape)
    tile = as_tile(value)
    if len(tile.shape) == 1:
        return Tile(Node("tl.sum({}, 0)[None, :]", counted(tile), per_row=False), tile.shape)
    count = Node("ROWS") if live is None else Node("tl.sum({}.to(tl.float32), 0)", live, per_row=False)
    return Tile(Node("{} * {}", tile.node, count), tile.shape)


def _is_shared_vector(value: Value) -> bool:
    """Such as the scale of a layer norm."""
    is_shared = isinstance(value, Memory) and not value.pointer.per_row
    return is_shared and is_wide(value) and len(value.shape) == 1 and value.shape[0] <= MAX_WIDTH


def _single(value: Value) -> Node | None:
    return only_node(as_lanes(value) if value.shape in ((), (1,)) else value)


def _product(equation: Any, left: Value, right: Value) -> Value | None:
    """A vector times a wide matrix, or the outer product that is its gradient."""
    summed, batched = equation.params["dimension_numbers"]
    precision, result = equation.params["precision"], equation.outvars[0].aval
    types = [variable.aval for variable in equation.invars]
    ranks = [len(value.shape) for value in (left, right)]
    if any(batched) or any(kind.dtype != "float32" for kind in (*types, result)):
        return None
    if ranks == [1, 1] and not any(summed) and is_wide(result):
        return Outer(((as_tile(left), as_tile(right), precision),), result.shape)
    if sorted(ranks) != [1, 2] or len(summed[0]) != 1:
        return None
    side = ranks.index(2)
    vector, matrix = (left, right) if side else (right, left)
    is_shared = isinstance(matrix, Tile) or (isinstance(matrix, Memory) and not matrix.pointer.per_row)
    if not is_shared or not is_wide(types[side]):
        return None
    transposed = summed[side][0] == 1
    if isinstance(matrix, Memory):
        # The backward pass loads its own copy, so that the forward one need not stay on chip.
        weights = matrix.load_tile(transposed=transposed)
    else:
        weights = Node("tl.trans({})" if transposed else "{}", as_tile(matrix).masked())
    inputs = _all_rows(as_tile(vector).masked(), vector.shape)
    product = Tile(_dot(inputs, weights, precision, per_row=True), result.shape)
    return product if result.size >= MIN_WIDTH else as_lanes(product)


def _all_rows(vector: Node, shape: tuple[int, ...]) -> Node:
    template = f"tl.broadcast_to({{}}, (ROWS, {tile_shape(shape)[1]}))"
    return vector if vector.per_row else Node(template, vector, per_row=True)


def _dot(left: Node, right: Node, precision: Any, *, per_row: bool) -> Node:
    """The product at the precision that JAX would use: TF32 unless it was asked for another."""
    wanted = precision[0] if isinstance(precision, tuple) else precision
    if wanted == DotAlgorithmPreset.BF16_BF16_F32:
        template = "tl.dot({}.to(tl.bfloat16), {}.to(tl.bfloat16))"
    elif wanted in (None, Precision.DEFAULT, Precision.HIGH, DotAlgorithmPreset.TF32_TF32_F32):
        template = "tl.dot({}, {}, input_precision='tf32')"
    else:
        template = "tl.dot({}, {}, input_precision='ieee')"
    return Node(template, left, right, per_row=per_row)
