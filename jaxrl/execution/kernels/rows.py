"""Kernels that give each row its own results: the value pass, and the loop over time of a rollout."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.execution.kernels.arrays import Memory, all_rows, as_lanes, each_node, filled, nodes_of
from jaxrl.execution.kernels.code import Node, TileLoad, constant
from jaxrl.execution.kernels.forms import DEFAULTS, Blocks, Choice
from jaxrl.execution.kernels.kernel import Kernel, is_resident, types_of
from jaxrl.execution.kernels.translator import Traced


def map_rows(function: Callable[[Any], Any], batch: Any, *, choice: Choice = DEFAULTS) -> Any:
    """`jax.vmap(function)(batch)`."""
    count, traced = len(jax.tree.leaves(batch)[0]), Traced(function, types_of(batch, 1))

    def build(blocks: Blocks) -> Any:
        kernel = Kernel("values", programs=math.ceil(count / blocks.rows), blocks=blocks)
        row, live = kernel.block_rows(kernel.program, count)
        outputs = kernel.outputs(traced.result, count)
        results = kernel.call(traced, _at(jax.tree.map(kernel.input, batch), row))
        for output, result in zip(*map(jax.tree.leaves, (_at(outputs, row), results)), strict=True):
            result = as_lanes(result)
            # A network that is used twice loads its weights twice, and not all of them at once.
            weights = [node for node in kernel.unwritten(nodes_of(result)) if isinstance(node, TileLoad)]
            kernel.store(output, result, live)
            kernel.forget(weights)
        return kernel.run(outputs)

    return choice.fit(_sized("values", traced), build)


def scan_rows(
    step: Callable[[Any, Any], Any],
    carry: Any,
    inputs: Any,
    *,
    reverse: bool = False,
    name: str = "rollout",
    choice: Choice = DEFAULTS,
) -> Any:
    """`jax.lax.scan(jax.vmap(step), carry, inputs, reverse=reverse)`."""
    length, traced = len(jax.tree.leaves(inputs)[0]), Traced(step, types_of(carry, 1), types_of(inputs, 2))

    def build(blocks: Blocks) -> Any:
        loop = _Loop(name, blocks, traced, carry, length, zeroed=False)
        memories = jax.tree.map(lambda array: loop.kernel.input(array, packed=True), inputs)
        with loop.kernel.repeat(length) as turn:
            time = Node(f"{length - 1} - {{}}", turn) if reverse else turn
            loop.advance(time, _at(_at(memories, time), loop.row))
        return loop.finish()

    return choice.fit(_sized(name, traced), build)


def play_rows(
    step: Callable[[Any, Any, Any], Any],
    carry: Any,
    fixed: Any,
    length: int,
    is_alive: Callable[[Any], Any],
    *,
    choice: Choice = DEFAULTS,
) -> Any:
    """Scan `step(carry, fixed, time)` over each row, while any row of its block `is_alive(carry)`.

    `is_alive` picks a leaf. Outputs are `[rows, length, ...]`, and zero where a block had stopped.
    """
    traced = Traced(step, types_of(carry, 1), types_of(fixed, 1), jax.ShapeDtypeStruct((), jnp.int32))

    def build(blocks: Blocks) -> Any:
        loop = _Loop("rollout", blocks, traced, carry, length, zeroed=True)
        kernel, own = loop.kernel, _at(jax.tree.map(loop.kernel.input, fixed), loop.row)
        time, running = kernel.variable(constant(0, np.int32)), kernel.variable(constant(length > 0, bool))
        # Straight inside a `while`, Triton holds the carry in several layouts, which overflows the registers.
        with kernel.block(f"while {running.template}", "for _ in range(8)", f"if {running.template}"):
            alive = is_alive(loop.advance(time, own, filled(time))).item()
            goes_on = Node(
                f"({{}} + 1 < {length}) & (tl.sum({{}}.to(tl.int32), 0) > 0)", time, alive, per_row=False
            )
            kernel.assign([time, running], [Node("{} + 1", time), goes_on])
        return loop.finish()

    last, outputs = choice.fit(_sized("rollout", traced), build)
    return last, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), outputs)


def _sized(name: str, function: Traced) -> str:
    return name if is_resident(function.jaxpr.consts) else f"wide_{name}"


class _Loop:
    """A block of rows whose carry stays in registers from the first step to the last."""

    def __init__(self, name: str, blocks: Blocks, step: Traced, carry: Any, length: int, *, zeroed: bool):
        self.step, self.count = step, len(jax.tree.leaves(carry)[0])
        self.kernel = kernel = Kernel(name, programs=math.ceil(self.count / blocks.rows), blocks=blocks)
        self.row, self.live = kernel.block_rows(kernel.program, self.count)

        def output(kind: Any) -> Memory:
            shape = length, self.count, *kind.shape
            return (
                kernel.overwritten(jnp.zeros(shape, kind.dtype))
                if zeroed
                else kernel.output(shape, kind.dtype)
            )

        self.outputs = jax.tree.map(output, step.result[1])
        self.carry = each_node(kernel.variable, _at(jax.tree.map(kernel.input, carry), self.row))

    def advance(self, time: Node, *args: Any) -> Any:
        """One step. Gives the new carry."""
        carry, outputs = self.kernel.call(self.step, self.carry, *args)
        carry = each_node(all_rows, jax.tree.map(as_lanes, carry))
        self.kernel.evaluate(nodes_of(carry))
        self.kernel.store(_at(_at(self.outputs, time), self.row), outputs, self.live)
        self.kernel.assign(nodes_of(self.carry), nodes_of(carry))
        return carry

    def finish(self) -> Any:
        last = self.kernel.outputs(self.step.result[0], self.count)
        self.kernel.store(_at(last, self.row), each_node(self.kernel.final, self.carry), self.live)
        return self.kernel.run((last, self.outputs))


def _at(memories: Any, index: Node) -> Any:
    return jax.tree.map(lambda memory: memory[index], memories)
