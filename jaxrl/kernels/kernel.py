"""A kernel under construction: its inputs, outputs and grid. Members are a grid axis, added by `vmap`."""

import dataclasses
import math
import re
import textwrap
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.kernels.arrays import MAX_WIDTH, Memory, is_wide, tile_shape
from jaxrl.kernels.code import Code, Node, is_key
from jaxrl.kernels.launch import Source, launch
from jaxrl.kernels.translator import Traced

# Weights of up to this many elements, padding included, stay on chip from one use to the next.
RESIDENT_WEIGHTS = 2**14

_MODULE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

ROWS = tl.constexpr({rows})


@triton.jit
def {name}({arguments}):
{body}
"""


class Kernel(Code):
    """Each member gets `programs` programs, and each works on `rows` samples at a time."""

    def __init__(self, name: str, *, programs: int, rows: int, warps: int):
        super().__init__()
        self.name, self.programs, self.rows, self.warps = f"jaxrl_{name}", programs, rows, warps
        self.program = Node(f"tl.program_id(0) % {programs}")
        self._member = Node(f"tl.program_id(0) // {programs}")
        self._inputs: list[Any] = []
        self._outputs: list[jax.ShapeDtypeStruct] = []
        self._zeroed: list[int] = []

    def input(self, array: Any) -> Memory:
        self._inputs.append(array := jnp.asarray(array))
        return self._memory(f"input{len(self._inputs) - 1}", array)

    def output(self, shape: tuple[int, ...], dtype: Any, *, zeroed: bool = False) -> Memory:
        if zeroed:
            self._zeroed.append(len(self._outputs))
        self._outputs.append(jax.ShapeDtypeStruct(shape, dtype))
        return self._memory(f"output{len(self._outputs) - 1}", self._outputs[-1])

    def outputs(self, types: Any, *axes: int, zeroed: bool = False) -> Any:
        """One output for each leaf of `types`, with leading `axes`."""
        return jax.tree.map(lambda leaf: self.output((*axes, *leaf.shape), leaf.dtype, zeroed=zeroed), types)

    def block_rows(self, block: Node, count: int, multiple: int = 1) -> tuple[Node, Node | None]:
        """The rows of a block, and which are real (None if all). The others repeat the last real one.

        The number of blocks is a `multiple` of this.
        """
        rows = Node("{}.to(tl.int64) * ROWS + tl.arange(0, ROWS)", block, per_row=True)
        if count % (self.rows * multiple) == 0:
            return rows, None
        return Node(f"tl.minimum({{}}, {count - 1})", rows), Node(f"{{}} < {count}", rows)

    def call(self, function: Traced, *args: Any) -> Any:
        """Translate `function` here. Weights too large to stay on chip are loaded as they are used."""
        resident = is_resident(function.jaxpr.consts)

        def capture(array: Any) -> Memory:
            memory = self.input(array)
            if resident or len(memory.shape) != 2:
                return memory
            return dataclasses.replace(memory, pointer=Node("{}", memory.pointer, depth=self.depth))

        return function.translate(capture, *args)

    def store(self, memories: Any, values: Any, mask: Node | None = None) -> None:
        for memory, value in zip(jax.tree.leaves(memories), jax.tree.leaves(values), strict=True):
            memory.store(self, value, mask)

    def run(self, results: Any) -> Any:
        """Launch the kernel, and give the arrays of these outputs."""
        # Leaving out an unused input lets XLA skip the work that makes it.
        used = sorted(set(map(int, re.findall(r"\binput(\d+)", self.body))))
        names = [*(f"input{index}" for index in used), *(f"output{i}" for i in range(len(self._outputs)))]
        body = textwrap.indent(self.body, "    ")
        text = _MODULE.format(rows=self.rows, name=self.name, arguments=", ".join(names), body=body)
        types = tuple(jax.eval_shape(_words, kind) for kind in self._outputs)
        source = Source(self.name, text, self.programs, self.warps, types, tuple(self._zeroed))

        outputs = launch(source, [_words(self._inputs[index]) for index in used])
        arrays = dict(zip(names[len(used) :], outputs, strict=True))

        def fetch(memory: Memory) -> jax.Array:
            array = arrays[memory.pointer.args[0].template]
            return jax.random.wrap_key_data(array, dtype=memory.dtype) if is_key(memory.dtype) else array

        return jax.tree.map(fetch, results)

    def _memory(self, name: str, array: Any) -> Memory:
        return Memory(Node(name), (1, *array.shape), array.dtype)[self._member]


def types_of(tree: Any, axes: int = 0) -> Any:
    """The types of a pytree's arrays, without their first `axes`."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf)[axes:], jax.typeof(leaf).dtype), tree
    )


def is_resident(tree: Any) -> bool:
    """Whether the arrays that could be tiles fit on chip together."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if is_wide(leaf) and max(leaf.shape) <= MAX_WIDTH)
    return sum(math.prod(tile_shape(array.shape)) for array in arrays) <= RESIDENT_WEIGHTS


def _words(array: Any) -> Any:
    return jax.random.key_data(array) if is_key(array.dtype) else array
