"""What each way to run a batch means. The tests hold the fast forms to these, to rounding.

A batch is a pytree of arrays with one row for each sample.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

Metrics = dict[str, Array]
RowLoss = Callable[[Any, Any], tuple[Array, Metrics]]
"""(params, one row) -> (scalar, metrics)"""


def map_rows(function: Callable, batch: ArrayTree) -> Any:
    return jax.vmap(function)(batch)


def scan_rows(step: Callable, carry: ArrayTree, inputs: ArrayTree) -> Any:
    """`step(carry, input) -> (carry, output)` for each row, over time-major `inputs`."""
    return jax.lax.scan(jax.vmap(step), carry, inputs)


def scan_sums(step: Callable, start: ArrayTree, terms: ArrayTree, *, reverse: bool = False) -> Any:
    """`step` is elementwise."""
    return jax.lax.scan(step, start, terms, reverse=reverse)


def play_rows(step: Callable, carry: ArrayTree, fixed: ArrayTree, length: int, is_alive: Callable) -> Any:
    """`step(carry, fixed, time) -> (carry, output)` for each row. Outputs are `[rows, length, ...]`.

    The fast forms stop once no row `is_alive(carry)`, so the outputs of a dead row must be zero.
    """

    def play(carry: ArrayTree, fixed: ArrayTree) -> Any:
        return jax.lax.scan(lambda carry, time: step(carry, fixed, time), carry, jnp.arange(length))

    return jax.vmap(play)(carry, fixed)


def sum_pieces(function: Callable, batch: ArrayTree) -> Any:
    """`function(rows, weights)` is a weighted sum, so the fast form can add up its value on pieces."""
    size = len(jax.tree.leaves(batch)[0])
    return function(batch, jnp.full(size, 1 / size))


def linearize_pieces(function: Callable, point: ArrayTree, batch: ArrayTree) -> Callable:
    """The derivative at `point` of such a sum, `function(point, rows, weights)`, which is like `point`."""
    return jax.linearize(lambda x: sum_pieces(jax.tree_util.Partial(function, x), batch), point)[1]


def mean_gradient(loss: RowLoss, params: ArrayTree, batch: ArrayTree) -> tuple[Any, Metrics]:
    """The gradient of the mean loss, and the mean metrics, which that loss joins as "loss"."""

    def mean_loss(params: ArrayTree) -> tuple[Array, Metrics]:
        losses, metrics = jax.vmap(loss, (None, 0))(params, batch)
        return losses.mean(), jax.tree.map(jnp.mean, {**metrics, "loss": losses})

    return jax.grad(mean_loss, has_aux=True)(params)


def descend(loss: RowLoss, advance: Callable, carry: Any, minibatches: ArrayTree, elementwise: bool) -> Any:
    """`advance(carry, gradient, metrics) -> carry` for each of `minibatches`, `[steps, rows, ...]`.

    The carry is a pair that begins with the parameters. If `advance` is `elementwise`, a fast form may give
    it one vector in the place of each tree that is shaped like them.
    """

    def step(carry: Any, minibatch: ArrayTree) -> tuple[Any, None]:
        return advance(carry, *mean_gradient(loss, carry[0], minibatch)), None

    return jax.lax.scan(step, carry, minibatches)[0]
