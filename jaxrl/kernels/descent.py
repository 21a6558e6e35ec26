"""Minibatch descent: forward pass, loss, backward pass and optimiser, with activations kept on chip.

A small member takes all its steps in one program, which holds its weights and moments throughout.
Otherwise each step is two kernels: many programs' partial gradients, then their sum and the step.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.kernels import tiles
from jaxrl.kernels.arrays import (
    Memory,
    Tile,
    all_rows,
    as_lanes,
    as_tile,
    each_node,
    filled,
    is_wide,
    nodes_of,
)
from jaxrl.kernels.code import Node, constant
from jaxrl.kernels.kernel import RESIDENT_WEIGHTS, Kernel, types_of, weight_count
from jaxrl.kernels.translator import Traced

# A minibatch of more rows than this is shared between programs.
ROWS_IN_ONE_PROGRAM = 512
_ROWS_PER_PARTIAL = 128
# About one for each multiprocessor of a large GPU.
_MOST_PARTIALS = 128
_SUMMED_COLUMNS = 128
_UNROLLED_STEPS = 32


def descend(
    loss: Callable[[Any, Any], Any],
    advance: Callable[[Any, Any, Any], Any],
    carry: tuple[Any, Any],
    minibatches: Any,
    *,
    attempt: Callable[..., Any],
) -> Any:
    """Scan `advance(carry, gradient, metrics) -> (carry, row)` over `minibatches`, `[steps, rows, ...]`.

    The carry begins with the parameters. `gradient` and `metrics` are the means for
    `loss(params, row) -> (scalar, metrics)`. `attempt` gives None if the optimiser does not translate.
    """
    job = _Descent(loss, advance, carry, minibatches)
    if job.resident and job.count <= ROWS_IN_ONE_PROGRAM and (result := attempt(job.all_steps)):
        return result

    def step(carry: Any, index: Array) -> Any:
        partials = job.partial_gradients(carry[0], index)
        if result := attempt(job.sum_and_step, carry, partials):
            return result
        total = partials.sum(0)
        return advance(
            carry, *job.unflatten(lambda start, shape: total[start:][: math.prod(shape)].reshape(shape))
        )

    return jax.lax.scan(step, carry, jnp.arange(job.steps), unroll=min(job.steps, _UNROLLED_STEPS))


class _Descent:
    def __init__(self, loss: Any, advance: Any, carry: Any, minibatches: Any):
        def sample_gradient(params: Any, row: Any) -> Any:
            (total, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(params, row)
            return gradient, jax.tree.map(jnp.float32, {**metrics, "loss": total})

        self.carry, self.minibatches = carry, minibatches
        self.steps, self.count = jax.tree.leaves(minibatches)[0].shape[:2]
        self.gradient = Traced(sample_gradient, types_of(carry[0]), types_of(minibatches, 2))
        self.advance = Traced(advance, types_of(carry), *self.gradient.result)
        self.resident = weight_count(carry[0]) <= RESIDENT_WEIGHTS
        self.kernel = functools.partial(Kernel, rows=64 if self.resident else 32, warps=8)
        # In a flat gradient, every array starts on a multiple of 16 elements, so loads are wide.
        sizes = (-(-leaf.size // 16) * 16 for leaf in jax.tree.leaves(self.gradient.result))
        *self.starts, size = itertools.accumulate(sizes, initial=0)
        self.size = math.ceil(size / _SUMMED_COLUMNS) * _SUMMED_COLUMNS

    def unflatten(self, part: Callable[[int, tuple[int, ...]], Any]) -> Any:
        """(gradient, metrics) from `part(start, shape)` of a flat array."""
        types, structure = jax.tree.flatten(self.gradient.result)
        return jax.tree.unflatten(structure, map(part, self.starts, (kind.shape for kind in types)))

    def all_steps(self) -> Any:
        kernel, (types, row_types) = self.kernel("descent", programs=1), self.advance.result
        first = _held(jax.tree.map(kernel.input, self.carry), types)
        carry, rows = each_node(kernel.variable, first), kernel.outputs(row_types, self.steps)
        with kernel.repeat(self.steps) as step:
            advanced, row = kernel.call(self.advance, carry, *self._means(kernel, carry[0], step))
            kernel.store(jax.tree.map(lambda memory: memory[step], rows), row)
            kernel.assign(nodes_of(carry), nodes_of(_held(advanced, types)))
        last = kernel.outputs(types)
        kernel.store(last, each_node(kernel.final, carry))
        return kernel.finish((last, rows))()

    def partial_gradients(self, params: Any, step: Array) -> Array:
        """`[programs, size]`, whose sum is the flat mean gradient and metrics of one minibatch."""
        programs = min(math.ceil(self.count / _ROWS_PER_PARTIAL), _MOST_PARTIALS)
        kernel = self.kernel("gradient", programs=programs)
        partials = kernel.output((programs, self.size), np.float32, zeroed=not self.resident)
        weights, own = jax.tree.map(kernel.input, params), self.unflatten(partials[kernel.program].part)
        if self.resident:
            kernel.store(own, self._means(kernel, weights, kernel.input(step).load(0)))
            return kernel.finish(partials)()
        # Large gradients do not fit in registers, so each block adds its own in memory, last layer first.
        with self._blocks(kernel) as turn:
            weights = jax.tree.map(kernel.reloaded, weights)
            sums = self._block_sums(kernel, weights, kernel.input(step).load(0), turn)
            for memory, value in reversed(list(zip(*map(jax.tree.leaves, (own, sums)), strict=True))):
                here = Memory(Node("{}", memory.pointer, depth=kernel.depth), memory.shape, memory.dtype)
                old = as_tile(here) if isinstance(value, Tile) else here
                here.store(kernel, each_node(_add, old, each_node(self._mean, value)))
                kernel.write("tl.debug_barrier()")
        return kernel.finish(partials)()

    def sum_and_step(self, carry: Any, partials: Array) -> Any:
        """Each program sums some columns. The last to finish sees them all, so it clips and steps."""
        count, programs = len(partials), self.size // _SUMMED_COLUMNS
        kernel = Kernel("step", programs=programs, rows=16, warps=8 if self.resident else 16)
        total, finished = kernel.output((self.size,), np.float32), kernel.output((), np.int32, zeroed=True)
        columns = Node(f"{{}} * {_SUMMED_COLUMNS} + tl.arange(0, {_SUMMED_COLUMNS})", kernel.program)
        rows = Node(f"tl.arange(0, {1 << (count - 1).bit_length()})[:, None]")
        block = f"tl.load({{0}} + ({{1}} * {self.size} + {{2}}[None, :]), {{1}} < {count}, 0.0)"
        summed = Node(f"tl.sum({block}, 0)", kernel.input(partials).pointer, rows, columns)
        kernel.write("tl.store({} + {}, {})", total.pointer, columns, summed)
        kernel.write("tl.debug_barrier()")
        kernel.write(
            f"if tl.atomic_add({{}}, 1, sem='acq_rel') != {programs - 1}:\n    return", finished.pointer
        )
        kernel.write("tl.debug_barrier()")

        means = _held(self.unflatten(total.part), self.gradient.result)
        held = _held(jax.tree.map(kernel.input, carry), self.advance.result[0])
        outputs = kernel.outputs(self.advance.result)
        kernel.store(outputs, _held(kernel.call(self.advance, held, *means), self.advance.result))
        return kernel.finish(outputs)()

    def _blocks(self, kernel: Kernel) -> Any:
        return kernel.repeat(math.ceil(self.count / (kernel.programs * kernel.rows)))

    def _means(self, kernel: Kernel, weights: Any, step: Node) -> Any:
        """This program's share of the mean gradient and metrics, summed in registers."""
        zero = constant(0, np.float32)
        first = jax.tree.map(
            lambda kind: (
                as_tile(filled(zero, kind.shape)) if is_wide(kind) else filled(all_rows(zero), kind.shape)
            ),
            self.gradient.result,
        )
        sums = each_node(kernel.variable, first)
        with self._blocks(kernel) as turn:
            added = each_node(_add, sums, self._block_sums(kernel, weights, step, turn))
            kernel.assign(nodes_of(sums), nodes_of(added))
        return each_node(lambda node: self._mean(kernel.final(node)), sums)

    def _block_sums(self, kernel: Kernel, weights: Any, step: Node, turn: Node) -> Any:
        """Tiles summed over one block. Lanes keep their rows, as one sum after the loop is cheaper."""
        block = Node(f"{{}} * {kernel.programs} + {{}}", turn, kernel.program)
        row, live = kernel.block_rows(block, self.count, kernel.programs)
        sample = jax.tree.map(lambda array: kernel.input(array)[step][row], self.minibatches)

        def counted(node: Node) -> Node:
            return all_rows(node) if live is None else Node("tl.where({}, {}, 0.0)", live, node)

        return jax.tree.map(
            lambda value, kind: (
                tiles.sum_rows(value, live) if is_wide(kind) else each_node(counted, as_lanes(value))
            ),
            kernel.call(self.gradient, weights, sample),
            self.gradient.result,
        )

    def _mean(self, total: Node) -> Node:
        total = Node("tl.sum({}, 0)", total, per_row=False) if total.per_row else total
        return Node("{} * {}", total, constant(1 / self.count, np.float32))


def _add(first: Node, second: Node) -> Node:
    return Node("{} + {}", first, second)


def _held(values: Any, types: Any) -> Any:
    """Values as registers hold them: tiles if they are wide, and lanes otherwise."""
    return jax.tree.map(lambda value, kind: (as_tile if is_wide(kind) else as_lanes)(value), values, types)
