"""The forms that one sample's array takes in a kernel, which works on a block of `ROWS` samples.

- Lanes: a NumPy array of nodes, one per element. Reshapes and slices only rename them.
- A `Tile`: a whole layer or weight matrix as one node, for the tensor cores.
- `Outer` products: a weight gradient, which is formed only as its sum over the block.
- `Memory`: not loaded yet.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxrl.execution.kernels.code import (
    Load,
    Missing,
    Node,
    TileLoad,
    Untranslatable,
    constant,
    is_key,
    type_of,
    where,
)

MAX_LANES = 512
MAX_WIDTH = 128
# The least side of a tensor core's product.
MIN_WIDTH = 16


@dataclasses.dataclass(frozen=True)
class Tile:
    """A vector, `[ROWS or 1, width]`, or a matrix that all rows share. Its padding may hold anything."""

    node: Node
    shape: tuple[int, ...]

    def masked(self) -> Node:
        """With zeros in the padding."""
        mask = _mask(self.shape)
        return self.node if mask is None else Node("tl.where({}, {}, 0.0)", mask, self.node)

    def sum(self) -> Node:
        return _sum(self.masked())


@dataclasses.dataclass(frozen=True)
class Outer:
    """The sum of the outer products of these pairs of vectors, with the precision of each."""

    terms: tuple[tuple[Tile, Tile, Any], ...]
    shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Memory:
    pointer: Node
    shape: tuple[int, ...]
    dtype: Any

    def __getitem__(self, index: Node) -> "Memory":
        stride = math.prod(self.shape[1:]) * (2 if is_key(self.dtype) else 1)
        pointer = Node(f"{{}} + {{}}.to(tl.int64) * {stride}", self.pointer, index)
        return dataclasses.replace(self, pointer=pointer, shape=self.shape[1:])

    def part(self, start: int, shape: tuple[int, ...]) -> "Memory":
        """The array of `shape` that begins at a flat offset."""
        start *= 2 if is_key(self.dtype) else 1
        pointer = Node(f"{{}} + {start}", self.pointer) if start else self.pointer
        return dataclasses.replace(self, pointer=pointer, shape=shape)

    def holding(self, dtype: Any) -> "Memory":
        """These 32-bit words, each as one element of `dtype`."""
        return Memory(Node(f"{{}}.to({word_pointer(dtype)})", self.pointer), self.shape, dtype)

    def load(self, offset: int, kind: type[Node] = Load) -> Node:
        type_of(self.dtype)
        if not is_key(self.dtype):
            return kind(f"tl.load({{}} + {offset})" + " != 0" * (self.dtype == np.bool_), self.pointer)
        return join_key(*(kind(f"tl.load({{}} + {2 * offset + word})", self.pointer) for word in (0, 1)))

    def store(self, code: Any, value: "Value", mask: Node | None = None) -> None:
        """Write `value`, in the rows where `mask` holds."""
        if isinstance(value, Tile) and not self.pointer.per_row:
            stores = [(self._addresses(), value.node, _mask(self.shape))]
        else:
            nodes = list(as_lanes(value).flat)
            words = [word for node in nodes for word in split_key(node)] if is_key(self.dtype) else nodes
            stores = [(Node(f"{{}} + {i}", self.pointer), word, mask) for i, word in enumerate(words)]
        code.evaluate(word for _, word, _ in stores)
        for arguments in stores:
            given = [node for node in arguments if node is not None]
            code.write(f"tl.store({', '.join(['{}'] * len(given))})", *given)

    def load_tile(self, *, transposed: bool = False) -> Node:
        """With zeros in the padding."""
        addresses, mask = self._addresses(transposed), _mask(self.shape[:: -1 if transposed else 1])
        if mask is None:
            return TileLoad("tl.load({})", addresses)
        return TileLoad("tl.load({}, {}, 0)", addresses, mask)

    def _addresses(self, transposed: bool = False) -> Node:
        row, column = _indices(self.shape[::-1])[::-1] if transposed else _indices(self.shape)
        return Node(f"{{}} + ({{}} * {self.shape[-1]} + {{}})", self.pointer, row, column)


Value: TypeAlias = np.ndarray | Tile | Outer | Memory


def is_wide(array: Any) -> bool:
    """Whether an array, or its type, is best held as a tile."""
    return len(array.shape) in (1, 2) and max(array.shape) >= MIN_WIDTH and array.dtype == np.float32


def word_pointer(dtype: Any) -> str:
    """The type of a pointer to elements that each have a 32-bit word, as `packing` lays them out."""
    return f"tl.pointer_type({type_of(np.uint32 if dtype == np.bool_ else dtype)})"


def tile_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if max(shape) > MAX_WIDTH:
        raise Untranslatable(f"a layer is {max(shape)} wide, and the limit is {MAX_WIDTH}")
    padded = [max(MIN_WIDTH, 1 << (side - 1).bit_length()) for side in shape]
    return (padded[0] if len(shape) == 2 else 1), padded[-1]


def lanes_of(nodes: Any, shape: tuple[int, ...]) -> np.ndarray:
    if math.prod(shape) > MAX_LANES:
        raise Untranslatable(f"an array has shape {shape}, and the limit is {MAX_LANES} elements")
    return np.fromiter(nodes, object).reshape(shape)


def filled(node: Node, shape: tuple[int, ...] = ()) -> np.ndarray:
    return np.broadcast_to(np.array(node, object), shape)


def only_node(value: Value) -> Node | None:
    """The node of lanes that were filled with one."""
    if isinstance(value, np.ndarray) and value.size and (value.size == 1 or not any(value.strides)):
        return value.flat[0]
    return None


def as_lanes(value: Value) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Memory):
        return lanes_of(map(value.load, range(math.prod(value.shape))), value.shape)
    if isinstance(value, Outer) or len(value.shape) == 2:
        raise Untranslatable("a weight matrix can only be multiplied, summed or changed elementwise")
    column = _indices(value.shape)[1]
    picked = (
        Node(f"tl.where({{}} == {index}, {{}}.to(tl.float32), 0.0)", column, value.node)
        for index in range(value.shape[0])
    )
    return lanes_of((Node("{}.to({}.dtype)", _sum(node), value.node) for node in picked), value.shape)


def as_tile(value: Value) -> Tile:
    if isinstance(value, Tile):
        return value
    if isinstance(value, Memory) and not value.pointer.per_row:
        return Tile(value.load_tile(), value.shape)
    lanes, (height, width) = as_lanes(value), tile_shape(value.shape)
    if lanes.ndim == 2 and (only_node(lanes) is None or lanes.flat[0].per_row):
        missing = [node.template for node in lanes.flat if isinstance(node, Missing)]
        raise Untranslatable(
            missing[0] if missing else "a weight matrix must be an input that all rows share"
        )
    first = beside_tile(lanes.flat[0])
    node = Node(f"tl.broadcast_to({{}}, ({'ROWS' if first.per_row else height}, {width}))", first)
    for index in range(1, 0 if only_node(lanes) else lanes.size):
        node = where(Node(f"{{}} == {index}", _indices(lanes.shape)[1]), beside_tile(lanes[index]), node)
    return Tile(node, lanes.shape)


def beside_tile(node: Node) -> Node:
    """One element, shaped to broadcast against a tile."""
    return Node("{}[:, None]", node) if node.per_row else node


def all_rows(node: Node) -> Node:
    """One element, with a copy for each row if they share it."""
    return node if node.per_row else Node("tl.broadcast_to({}, (ROWS,))", node, per_row=True)


def each_node(function: Callable[..., Node], *trees: Any) -> Any:
    """`jax.tree.map`, down to the nodes of tiles and lanes."""

    def apply(*values: Any) -> Value:
        if isinstance(values[0], Tile):
            return Tile(function(*(value.node for value in values)), values[0].shape)
        return lanes_of(map(function, *(as_lanes(value).flat for value in values)), values[0].shape)

    return jax.tree.map(apply, *trees)


def nodes_of(tree: Any) -> list[Node]:
    leaves = jax.tree.leaves(tree)
    return [node for value in leaves for node in ([value.node] if isinstance(value, Tile) else value.flat)]


def constants(array: np.ndarray) -> np.ndarray:
    return lanes_of(map(functools.partial(constant, dtype=array.dtype), array.flat), array.shape)


def join_key(high: Node, low: Node) -> Node:
    return Node("({}.to(tl.uint64) << 32) | {}.to(tl.uint64)", high, low)


def split_key(key: Node) -> tuple[Node, Node]:
    return Node("({} >> 32).to(tl.uint32)", key), Node("{}.to(tl.uint32)", key)


def _sum(tile: Node) -> Node:
    return Node("tl.sum({}, 1)" if tile.per_row else "tl.sum(tl.sum({}, 1), 0)", tile)


def _indices(shape: tuple[int, ...]) -> tuple[Node, Node]:
    height, width = tile_shape(shape)
    return Node(f"tl.arange(0, {height})[:, None]"), Node(f"tl.arange(0, {width})[None, :]")


def _mask(shape: tuple[int, ...]) -> Node | None:
    height, width = (1, *shape)[-2:]
    if (height, width) == tile_shape(shape):
        return None
    return Node(f"({{}} < {height}) & ({{}} < {width})", *_indices(shape))
