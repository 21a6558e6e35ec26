"""Minibatch descent: each minibatch's gradient, and the optimiser's step against it.

A small member takes all its steps in one program. Otherwise each step is two kernels: many programs'
partial gradients, then their sum and the step. Between steps, weights and moments lie in one array.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.execution.kernels.arrays import Memory, Tile, as_lanes, as_tile, filled, is_wide, nodes_of
from jaxrl.execution.kernels.code import Node, Untranslatable, constant, where
from jaxrl.execution.kernels.forms import Blocks, Choice
from jaxrl.execution.kernels.gradient import COLUMNS, Gradient, add
from jaxrl.execution.kernels.kernel import Kernel, is_resident, memories_in, types_of, words_of
from jaxrl.execution.kernels.translator import Traced
from jaxrl.execution.packing import Packed

# A minibatch of more rows than this is shared between programs.
ROWS_IN_ONE_PROGRAM = 512
_ROWS_PER_PARTIAL = 128
# About one for each multiprocessor of a large GPU.
_MOST_PARTIALS = 128
_SUMMED_ROWS = 64
_UNROLLED_STEPS = 32


def descend(
    loss: Callable[[Any, Any], Any],
    advance: Callable[[Any, Any, Any], Any],
    carry: tuple[Any, Any],
    minibatches: Any,
    *,
    attempt: Callable[..., Any],
    choice: Choice,
) -> Any:
    """Apply `advance(carry, gradient, metrics) -> carry` for each of `minibatches`, `[steps, rows, ...]`.

    The carry begins with the parameters. `gradient` and `metrics` are the means for
    `loss(params, row) -> (scalar, metrics)`. `attempt` gives None if the optimiser does not translate.
    """
    job = _Descent(loss, advance, carry, minibatches)
    start = job.packing.pack((jnp.int32(0), carry))

    def step(state: Packed, _: None) -> tuple[Packed, None]:
        name = "gradient" if job.resident else "wide_gradient"
        partials, zero = choice.fit(name, functools.partial(job.partial_gradients, state))
        if stepped := attempt(job.sum_and_step, state, partials, zero):
            return stepped, None
        total = partials.sum(0)
        means = job.gradient.unflatten(lambda start, shape: total[start:][: math.prod(shape)].reshape(shape))
        return job.packing.pack(job.take_step(job.packing.unpack(state), *means)), None

    def in_one_program(choice: Choice) -> Packed:
        return choice.fit("descent", functools.partial(job.all_steps, start))

    end = job.resident and job.count <= ROWS_IN_ONE_PROGRAM and attempt(in_one_program)
    end = end or jax.lax.scan(step, start, length=job.steps, unroll=min(job.steps, _UNROLLED_STEPS))[0]
    return job.packing.unpack(end)[1]


class _Descent:
    """Its state is the number of the next step, and the carry."""

    def __init__(self, loss: Any, advance: Any, carry: Any, minibatches: Any):
        def take_step(state: Any, gradient: Any, metrics: Any) -> Any:
            return state[0] + 1, advance(state[1], gradient, metrics)

        self.take_step, self.gradient = take_step, Gradient(loss, carry[0], minibatches)
        self.steps, self.count, self.size = self.gradient.steps, self.gradient.rows, self.gradient.size
        self.types = types_of((jnp.int32(0), carry))
        self.packing = words_of(self.types)
        self.advance = Traced(take_step, self.types, *self.gradient.types)
        self.resident = is_resident(carry[0])

    def all_steps(self, state: Packed, blocks: Blocks) -> Packed:
        """Steps write to two copies of the state in turn, so no thread reads what is half written."""
        kernel = Kernel("descent", programs=1, blocks=blocks)
        first = kernel.input(state.words, packed=True)
        copies = kernel.output((2, self.packing.size), np.uint32)
        total = kernel.output((self.size,), np.float32)
        with kernel.repeat(self.steps) as step:
            last, new = copies[Node("{} % 2", step)], copies[Node("({} + 1) % 2", step)]
            old = dataclasses.replace(last, pointer=where(Node("{} == 0", step), first.pointer, last.pointer))
            self.gradient.store_share(kernel, self._weights(old), step, total)
            kernel.write("tl.debug_barrier()")
            # It is written in every turn, so its loads must stay in the loop.
            written = dataclasses.replace(total, pointer=Node("{}", total.pointer, depth=kernel.depth))
            self._step(kernel, old, new, written)
            kernel.write("tl.debug_barrier()")
        return Packed(kernel.run(copies)[self.steps % 2], [])

    def partial_gradients(self, state: Packed, blocks: Blocks) -> tuple[Array, Array]:
        """`[programs, size]`, whose sum is a minibatch's flat mean gradient and metrics, and a zero."""
        few = min(math.ceil(self.count / _ROWS_PER_PARTIAL), _MOST_PARTIALS)
        programs = few if self.resident else math.ceil(self.count / blocks.rows)
        kernel = Kernel("gradient", programs=programs, blocks=blocks)
        partials, zero = kernel.output((programs, self.size), np.float32), kernel.output((), np.int32)
        kernel.store(zero, filled(constant(0, np.int32)))
        words = kernel.input(state.words)
        store = self.gradient.store_share if self.resident else self.gradient.store_block
        store(
            kernel,
            self._weights(words),
            memories_in(words, self.packing)[0].load(0),
            partials[kernel.program],
        )
        return kernel.run((partials, zero))

    def sum_and_step(self, state: Packed, partials: Array, zero: Array, choice: Choice) -> Packed:
        """Each program sums some columns. The last to finish sees them all, so it clips and steps."""
        count, programs = len(partials), self.size // COLUMNS
        kernel = Kernel("step", programs=programs, blocks=Blocks(16, 8 if self.resident else 16))
        total, finished = kernel.output((self.size,), np.float32), kernel.overwritten(zero)
        columns = Node(f"{{}} * {COLUMNS} + tl.arange(0, {COLUMNS})", kernel.program)
        summed = kernel.variable(Node(f"tl.full(({_SUMMED_ROWS}, {COLUMNS}), 0, tl.float32)"))
        with kernel.repeat(math.ceil(count / _SUMMED_ROWS)) as turn:
            rows = Node(f"{{}}.to(tl.int64) * {_SUMMED_ROWS} + tl.arange(0, {_SUMMED_ROWS})[:, None]", turn)
            load = f"tl.load({{0}} + ({{1}} * {self.size} + {{2}}[None, :]), {{1}} < {count}, 0.0)"
            kernel.assign([summed], [add(summed, Node(load, kernel.input(partials).pointer, rows, columns))])
        kernel.write("tl.store({} + {}, tl.sum({}, 0))", total.pointer, columns, kernel.final(summed))
        kernel.write("tl.debug_barrier()")
        others = Node("tl.atomic_add({}, 1, sem='acq_rel')", finished.pointer)
        kernel.write(f"if {{}} != {programs - 1}:\n    return", others)
        kernel.write("tl.debug_barrier()")

        new = kernel.output((self.packing.size,), np.uint32)
        self._step(kernel, kernel.input(state.words), new, total)
        return Packed(kernel.run(new), [])

    def _weights(self, words: Memory) -> Any:
        return memories_in(words, self.packing)[1][0]

    def _step(self, kernel: Kernel, old: Memory, new: Memory, total: Memory) -> None:
        if len(self.packing.starts) < len(self.packing.types):
            raise Untranslatable("the optimiser's state has an array that is not of 32-bit numbers")
        # Under another name, weights are loaded afresh, and need no registers while the gradient is taken.
        old = dataclasses.replace(old, pointer=Node("{} + 0", old.pointer))
        state = _held(memories_in(old, self.packing), self.types)
        means = _held(self.gradient.unflatten(total.part), self.gradient.types)
        stepped = _held(kernel.call(self.advance, state, *means), self.types)
        waiting = list(zip(*map(jax.tree.leaves, (memories_in(new, self.packing), stepped)), strict=True))
        # One layer at a time is in registers: its moments are stored as soon as its weights have needed them.
        while waiting:
            ready = (i for i, (_, value) in enumerate(waiting) if not kernel.unwritten(nodes_of(value)))
            kernel.store(*waiting.pop(next(ready, 0)))
            kernel.forget(nodes_of([value for value in jax.tree.leaves(means) if isinstance(value, Tile)]))


def _held(values: Any, types: Any) -> Any:
    """Values as registers hold them: tiles if they are wide, and lanes otherwise."""
    return jax.tree.map(lambda value, kind: (as_tile if is_wide(kind) else as_lanes)(value), values, types)
