"""The mean gradient of a minibatch inside a kernel, with activations kept on chip."""

import collections
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.execution.kernels import tiles
from jaxrl.execution.kernels.arrays import (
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
from jaxrl.execution.kernels.code import Node, constant
from jaxrl.execution.kernels.forms import Blocks
from jaxrl.execution.kernels.kernel import Kernel, types_of
from jaxrl.execution.kernels.translator import Traced

COLUMNS = 128
"""The size of a flat gradient is a multiple of this."""

Term = tuple[int, int]
"""An array of the gradient and metrics, and which of its addends."""


class Gradient:
    """Of `loss(params, row) -> (scalar, metrics)` on `minibatches`. It lies flat, with the mean metrics."""

    def __init__(self, loss: Callable[[Any, Any], Any], params: Any, minibatches: Any):
        def of_sample(params: Any, row: Any) -> Any:
            (total, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(params, row)
            return gradient, jax.tree.map(jnp.float32, {**metrics, "loss": total})

        self._minibatches, self._traced = (
            minibatches,
            Traced(of_sample, types_of(params), types_of(minibatches, 2)),
        )
        self.steps, self.rows = jax.tree.leaves(minibatches)[0].shape[:2]
        self.types = self._traced.result
        # Every array starts on a multiple of 16 elements, so loads are wide.
        sizes = (-(-leaf.size // 16) * 16 for leaf in jax.tree.leaves(self.types))
        *self._starts, size = itertools.accumulate(sizes, initial=0)
        self.size = math.ceil(size / COLUMNS) * COLUMNS

    def unflatten(self, part: Callable[[int, tuple[int, ...]], Any]) -> Any:
        """(gradient, metrics) from `part(start, shape)` of a flat array."""
        types, structure = jax.tree.flatten(self.types)
        return jax.tree.unflatten(structure, map(part, self._starts, (kind.shape for kind in types)))

    def store_share(self, kernel: Kernel, weights: Any, step: Node, flat: Memory) -> None:
        """This program's share of minibatch `step`, summed over its blocks in registers."""
        types, places = jax.tree.leaves(self.types), jax.tree.leaves(self.unflatten(flat.part))
        addends_left = collections.Counter(i for terms in self._passes for i, _ in terms)
        means: dict[int, Any] = {}
        for terms in self._passes:
            sums = each_node(kernel.variable, {term: _zeros(types[term[0]]) for term in terms})
            with kernel.repeat(math.ceil(self.rows / (kernel.programs * kernel.rows))) as turn:
                block = self._block_sums(kernel, weights, step, turn)
                added = each_node(add, sums, {term: block[term] for term in terms})
                for node in kernel.nearest_first(v.node for v in added.values() if isinstance(v, Tile)):
                    kernel.evaluate([node])
                kernel.assign(nodes_of(sums), nodes_of(added))
            for (i, _), mean in each_node(lambda node: self._mean(kernel.final(node)), sums).items():
                means[i] = each_node(add, means[i], mean) if i in means else mean
                kernel.evaluate(nodes_of(means[i]))
                addends_left[i] -= 1
                if not addends_left[i]:
                    kernel.store(places[i], means[i])

    def store_block(self, kernel: Kernel, weights: Any, step: Node, flat: Memory) -> None:
        """For a gradient too large for registers: the program has one block, and stores as it goes."""
        sums = self._block_sums(kernel, weights, step, constant(0, np.int32), split=False)
        means = jax.tree.leaves(each_node(self._mean, sums))
        pairs = zip(jax.tree.leaves(self.unflatten(flat.part)), means, strict=True)
        stores = {nodes_of(mean)[0]: (place, mean) for place, mean in pairs}
        for node in kernel.nearest_first(stores):
            kernel.store(*stores[node])

    @functools.cached_property
    def _passes(self) -> list[list[Term]]:
        """Terms that need the same weights, such as the actor's. A pass for each saves registers."""
        kernel = Kernel("probe", programs=1, blocks=Blocks(16, 1))
        weights = kernel.outputs(self.types[0])
        matrices = {memory.pointer for memory in jax.tree.leaves(weights) if len(memory.shape) == 2}
        groups: list[tuple[set[Node], list[Term]]] = []
        for term, value in self._block_sums(kernel, weights, kernel.program, kernel.program).items():
            needs = matrices.intersection(kernel.unwritten(nodes_of(value)))
            shared = [group for group in groups if group[0] & needs] or (groups[:1] if not needs else [])
            if term[0] >= len(jax.tree.leaves(weights)):
                # A metric may need every network, but only their forward passes.
                (shared or groups)[-1][1].append(term)
                continue
            merged = needs.union(*(group[0] for group in shared)), [term, *(x for g in shared for x in g[1])]
            groups = [*(group for group in groups if group not in shared), merged]
        return [terms for _, terms in groups]

    def _block_sums(
        self, kernel: Kernel, weights: Any, step: Node, turn: Node, *, split: bool = True
    ) -> dict[Term, Any]:
        """Tiles summed over one block. Lanes keep their rows, as one sum after the loop is cheaper."""
        block = Node(f"{{}} * {kernel.programs} + {{}}", turn, kernel.program)
        row, live = kernel.block_rows(block, self.rows, kernel.programs)
        sample = jax.tree.map(lambda array: kernel.input(array)[step][row], self._minibatches)
        results = kernel.call(self._traced, weights, sample)

        def counted(node: Node) -> Node:
            return all_rows(node) if live is None else Node("tl.where({}, {}, 0.0)", live, node)

        sums: dict[Term, Any] = {}
        for i, (value, kind) in enumerate(zip(*map(jax.tree.leaves, (results, self.types)), strict=True)):
            if is_wide(kind):
                sums[i, 0] = tiles.sum_rows(value, live)
            elif split and value is results[1]["loss"]:
                sums |= {(i, j): filled(counted(x)) for j, x in enumerate(_addends(as_lanes(value).item()))}
            else:
                sums[i, 0] = each_node(counted, as_lanes(value))
        return sums

    def _mean(self, total: Node) -> Node:
        total = Node("tl.sum({}, 0)", total, per_row=False) if total.per_row else total
        return Node("{} * {}", total, constant(1 / self.rows, np.float32))


def add(first: Node, second: Node) -> Node:
    return Node("{} + {}", first, second)


def _zeros(kind: Any) -> Any:
    zero = constant(0, np.float32)
    return as_tile(filled(zero, kind.shape)) if is_wide(kind) else filled(all_rows(zero), kind.shape)


def _addends(node: Node, depth: int = 3) -> list[Node]:
    """Parts that add up to `node`. Those of a loss each need one network, and are summed in its pass."""
    if depth == 0 or node.template not in ("{} + {}", "{} - {}"):
        return [node]
    first, second = (_addends(part, depth - 1) for part in node.args)
    return first + [Node("-{}", part) if node.template == "{} - {}" else part for part in second]
