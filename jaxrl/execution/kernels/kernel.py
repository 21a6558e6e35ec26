"""A kernel under construction: its inputs, outputs and grid. Members are a grid axis, added by `vmap`."""

import dataclasses
import itertools
import math
import re
import textwrap
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.execution.kernels.arrays import MAX_WIDTH, Memory, filled, is_wide, tile_shape, word_pointer
from jaxrl.execution.kernels.code import Code, Missing, Node, is_key
from jaxrl.execution.kernels.compiler import ALIGNMENT, Source
from jaxrl.execution.kernels.forms import Blocks
from jaxrl.execution.kernels.launch import launch
from jaxrl.execution.kernels.translator import Traced
from jaxrl.execution.packing import Packing

# Weights of up to this many elements, padding included, stay on chip from one use to the next.
RESIDENT_WEIGHTS = 2**14
_SMALL_INPUT = 2**14
_WORDS_IN_A_LOAD = ALIGNMENT // 4

_MODULE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

ROWS = tl.constexpr({rows})


@triton.jit
def {name}({arguments}):
    member = (tl.program_id(0) // {programs}).to(tl.int64)
{body}
"""


class Kernel(Code):
    """Each member gets `programs` programs, and each works on `rows` samples at a time."""

    def __init__(self, name: str, *, programs: int, blocks: Blocks):
        super().__init__()
        self.name, self.programs, (self.rows, self.warps) = f"jaxrl_{name}", programs, blocks
        self.program = Node(f"tl.program_id(0) % {programs}")
        self._inputs: dict[int, tuple[str, Any, bool]] = {}
        self._outputs: list[jax.ShapeDtypeStruct] = []
        self._initial: dict[int, Any] = {}

    def input(self, array: Any, *, packed: bool = False) -> Memory:
        """Inputs that are small or `packed` go in one array, which XLA fills in one launch, not one each."""
        # A scalar is nearly always a setting, which lies ready.
        is_small = jnp.ndim(array) > 0 and jnp.size(array) <= _SMALL_INPUT
        if id(array) not in self._inputs:
            self._inputs[id(array)] = (f"input{len(self._inputs)}", array, packed or is_small)
        name, kind = self._inputs[id(array)][0], types_of(array)
        return Memory(Node(name), kind.shape, kind.dtype)

    def output(self, shape: tuple[int, ...], dtype: Any) -> Memory:
        self._outputs.append(jax.ShapeDtypeStruct(shape, dtype))
        return Memory(Node(f"output{len(self._outputs) - 1}"), shape, dtype)

    def outputs(self, types: Any, *axes: int) -> Any:
        """One output for each leaf of `types`, with leading `axes`."""
        return jax.tree.map(lambda leaf: self.output((*axes, *leaf.shape), leaf.dtype), types)

    def overwritten(self, array: Any) -> Memory:
        """An output that starts as `array`."""
        self._initial[len(self._outputs)] = array
        return self.output(array.shape, array.dtype)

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
        used = set(re.findall(r"\binput\d+", self.body))
        inputs, places = _packed([given for given in self._inputs.values() if given[0] in used])
        outputs = {f"output{i}": jax.eval_shape(_words, kind) for i, kind in enumerate(self._outputs)}
        own = [f"{name} += member * {array.size}" for name, array in (inputs | outputs).items()]
        aliases = dict(enumerate(self._initial, len(inputs)))
        inputs |= {f"initial{i}": _words(array) for i, array in self._initial.items()}
        text = _MODULE.format(
            rows=self.rows,
            name=self.name,
            arguments=", ".join([*inputs, *outputs]),
            programs=self.programs,
            body=textwrap.indent("\n".join([*own, *places, self.body]), "    "),
        )
        source = Source(self.name, text, self.programs, self.warps, tuple(outputs.values()), aliases)
        arrays = dict(zip(outputs, launch(source, list(inputs.values())), strict=True))

        def fetch(memory: Memory) -> jax.Array:
            array = arrays[memory.pointer.template]
            return jax.random.wrap_key_data(array, dtype=memory.dtype) if is_key(memory.dtype) else array

        return jax.tree.map(fetch, results)


def _packed(inputs: list[tuple[str, Any, bool]]) -> tuple[dict[str, Any], list[str]]:
    """The arguments that hold `inputs`, and the statements that find the packed ones again."""
    names, arrays = [name for name, _, _ in inputs], [_words(array) for _, array, _ in inputs]
    packing = Packing(types_of(arrays), [is_packed for _, _, is_packed in inputs], _WORDS_IN_A_LOAD)
    words, others = packing.pack(arrays)
    places = [
        f"{names[i]} = (words + {start}).to({word_pointer(packing.types[i].dtype)})"
        for i, start in packing.starts.items()
    ]
    apart = dict(zip((name for i, name in enumerate(names) if i not in packing.starts), others, strict=True))
    return apart | ({"words": words} if places else {}), places


def types_of(tree: Any, axes: int = 0) -> Any:
    """The types of a pytree's arrays, without their first `axes`."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf)[axes:], jax.typeof(leaf).dtype), tree
    )


def words_of(types: Any) -> Packing:
    """How arrays of these types lie in one, each at an address that allows wide loads."""
    return Packing(types, [True] * len(jax.tree.leaves(types)), _WORDS_IN_A_LOAD)


def memories_in(words: Memory, packing: Packing) -> Any:
    """Each array of `packing`, where it lies in `words`."""

    def memory(index: int, kind: Any) -> Any:
        if index not in packing.starts:
            return filled(Missing(f"kernels have no {kind.dtype} weights"), kind.shape)
        return words.part(packing.starts[index], kind.shape).holding(kind.dtype)

    return jax.tree.unflatten(packing.structure, itertools.starmap(memory, enumerate(packing.types)))


def is_resident(tree: Any) -> bool:
    """Whether the arrays that could be tiles fit on chip together."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if is_wide(leaf) and max(leaf.shape) <= MAX_WIDTH)
    return sum(math.prod(tile_shape(array.shape)) for array in arrays) <= RESIDENT_WEIGHTS


def _words(array: Any) -> Any:
    array = jnp.asarray(array)
    return jax.random.key_data(array) if is_key(array.dtype) else array
