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
from jaxrl.kernels.kernel import Kernel, is_resident, types_of
from jaxrl.kernels.launch import has_large_shared_memory
from jaxrl.kernels.translator import Traced

# A minibatch of more rows than this is shared between programs.
ROWS_IN_ONE_PROGRAM = 512
_ROWS_PER_PARTIAL = 128
# About one for each multiprocessor of a large GPU.
_MOST_PARTIALS = 128
_SUMMED_ROWS, _SUMMED_COLUMNS = 64, 128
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
        self.resident = is_resident(carry[0])
        self.rows = 64 if has_large_shared_memory() else 32 if self.resident else 16
        self.kernel = functools.partial(Kernel, rows=self.rows, warps=8)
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
        return kernel.run((last, rows))

    def partial_gradients(self, params: Any, step: Array) -> Array:
        """`[programs, size]`, whose sum is the flat mean gradient and metrics of one minibatch."""
        few = min(math.ceil(self.count / _ROWS_PER_PARTIAL), _MOST_PARTIALS)
        kernel = self.kernel("gradient", programs=few if self.resident else math.ceil(self.count / self.rows))
        partials = kernel.output((kernel.programs, self.size), np.float32)
        weights, own = jax.tree.map(kernel.input, params), self.unflatten(partials[kernel.program].part)
        if self.resident:
            kernel.store(own, self._means(kernel, weights, kernel.input(step).load(0)))
        else:
            # A large gradient does not fit in registers, so a program has one block and stores as it goes.
            sums = self._block_sums(kernel, weights, kernel.input(step).load(0), constant(0, np.int32))
            means = jax.tree.leaves(each_node(self._mean, sums))
            stores = {nodes_of(pair[1])[0]: pair for pair in zip(jax.tree.leaves(own), means, strict=True)}
            for node in kernel.nearest_first(stores):
                kernel.store(*stores[node])
        return kernel.run(partials)

    def sum_and_step(self, carry: Any, partials: Array) -> Any:
        """Each program sums some columns. The last to finish sees them all, so it clips and steps."""
        count, programs = len(partials), self.size // _SUMMED_COLUMNS
        kernel = Kernel("step", programs=programs, rows=16, warps=8 if self.resident else 16)
        total, finished = kernel.output((self.size,), np.float32), kernel.output((), np.int32, zeroed=True)
        columns = Node(f"{{}} * {_SUMMED_COLUMNS} + tl.arange(0, {_SUMMED_COLUMNS})", kernel.program)
        summed = kernel.variable(Node(f"tl.full(({_SUMMED_ROWS}, {_SUMMED_COLUMNS}), 0, tl.float32)"))
        with kernel.repeat(math.ceil(count / _SUMMED_ROWS)) as turn:
            rows = Node(f"{{}}.to(tl.int64) * {_SUMMED_ROWS} + tl.arange(0, {_SUMMED_ROWS})[:, None]", turn)
            load = f"tl.load({{0}} + ({{1}} * {self.size} + {{2}}[None, :]), {{1}} < {count}, 0.0)"
            kernel.assign([summed], [_add(summed, Node(load, kernel.input(partials).pointer, rows, columns))])
        kernel.write("tl.store({} + {}, tl.sum({}, 0))", total.pointer, columns, kernel.final(summed))
        kernel.write("tl.debug_barrier()")
        others = Node("tl.atomic_add({}, 1, sem='acq_rel')", finished.pointer)
        kernel.write(f"if {{}} != {programs - 1}:\n    return", others)
        kernel.write("tl.debug_barrier()")

        means = _held(self.unflatten(total.part), self.gradient.result)
        held = _held(jax.tree.map(kernel.input, carry), self.advance.result[0])
        outputs = kernel.outputs(self.advance.result)
        kernel.store(outputs, _held(kernel.call(self.advance, held, *means), self.advance.result))
        return kernel.run(outputs)

    def _means(self, kernel: Kernel, weights: Any, step: Node) -> Any:
        """This program's share of the mean gradient and metrics, summed in registers."""
        types, structure = jax.tree.flatten(self.gradient.result)
        zero = constant(0, np.float32)
        means: dict[int, Any] = {}
        zeros = [
            as_tile(filled(zero, t.shape)) if is_wide(t) else filled(all_rows(zero), t.shape) for t in types
        ]
        for group in self._groups:
            sums = each_node(kernel.variable, {i: zeros[i] for i in group})
            with kernel.repeat(math.ceil(self.count / (kernel.programs * self.rows))) as turn:
                terms = jax.tree.leaves(self._block_sums(kernel, weights, step, turn))
                added = each_node(_add, sums, {i: terms[i] for i in group})
                for node in kernel.nearest_first(v.node for v in added.values() if isinstance(v, Tile)):
                    kernel.evaluate([node])
                kernel.assign(nodes_of(sums), nodes_of(added))
            means |= each_node(lambda node: self._mean(kernel.final(node)), sums)
        return jax.tree.unflatten(structure, jax.tree.leaves(means))

    @functools.cached_property
    def _groups(self) -> list[list[int]]:
        """Results that need the same weights, such as the actor's. A pass for each saves registers."""
        kernel = self.kernel("probe", programs=1)
        weights = jax.tree.map(kernel.input, self.carry[0])
        matrices = {memory.pointer for memory in jax.tree.leaves(weights) if len(memory.shape) == 2}
        gradient, metrics = self._block_sums(kernel, weights, kernel.program, kernel.program)
        groups: list[tuple[set[Node], list[int]]] = []
        for index, value in enumerate(jax.tree.leaves((gradient, metrics))):
            needs = matrices.intersection(kernel.unwritten(nodes_of(value)))
            shared = [group for group in groups if group[0] & needs] or (groups[:1] if not needs else [])
            if index >= len(jax.tree.leaves(gradient)):
                # The total loss needs every network, but only their forward passes.
                (shared or groups)[-1][1].append(index)
                continue
            merged = needs.union(*(group[0] for group in shared)), [index, *(i for g in shared for i in g[1])]
            groups = [*(group for group in groups if group not in shared), merged]
        return [indices for _, indices in groups]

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
