"""Run per-sample functions over a batch, in the form that the hardware does fastest."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import hardware, kernels
from jaxrl.ops import shards
from jaxrl.ops.products import with_fast_products

# On a CPU, the activations of this many rows stay in a core's cache.
CPU_PIECE_ROWS = 512


def take_rows(batch: Any, rows: Array) -> Any:
    """`batch[rows]` for every leaf. The rows must exist."""
    return jax.tree.map(
        lambda leaf: leaf.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), batch
    )


def map_rows(function: Callable[[Any], Any], batch: Any) -> Any:
    """`jax.vmap(function)(batch)`."""
    if (fused := kernels.attempt("values", kernels.map_rows, function, batch)) is not None:
        return fused
    pieces, _ = split_rows(batch)
    results = shards.gather(jax.lax.map(jax.vmap(function), shards.own_part(pieces)))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: _size(batch)], results)


def scan_sums(step: Callable[[Any, Any], Any], start: Any, terms: Any, *, reverse: bool = False) -> Any:
    """`jax.lax.scan` of an elementwise `step` over time-major `terms`."""
    has_rows = jax.tree.leaves(start)[0].ndim == 1
    if has_rows and (
        fused := kernels.attempt(
            "returns", kernels.scan_rows, step, start, terms, reverse=reverse, name="returns"
        )
    ):
        return fused
    return jax.lax.scan(step, start, terms, reverse=reverse)


def mean_gradient(
    loss: Callable[[Any, Any], tuple[Array, dict[str, Array]]], params: Any, batch: Any
) -> tuple[Any, dict[str, Array]]:
    """Gradient of the mean of `loss(params, row) -> (scalar, metrics)`, and the mean metrics.

    The mean loss joins the metrics as "loss".
    """

    def weighted_loss(params: Any, rows: Any, weights: Array) -> tuple[Array, dict[str, Array]]:
        losses, metrics = jax.vmap(loss, (None, 0))(params, rows)
        names, columns = zip(*{**metrics, "loss": losses}.items(), strict=True)
        means = jnp.stack(columns, dtype=jnp.float32) @ weights
        return losses @ weights, dict(zip(names, means, strict=True))

    gradient = jax.grad(weighted_loss, has_aux=True)
    return sum_pieces(lambda rows, weights: gradient(params, rows, weights), batch)


def sum_pieces(function: Callable[[Any, Array], Any], batch: Any) -> Any:
    """Sum `function(rows, weights)` over pieces of the batch. The weights of all rows add up to 1."""
    pieces = shards.own_part(split_rows(batch))
    first = jax.tree.map(lambda leaf: leaf[0], pieces)
    function = with_fast_products(function)
    if len(pieces[1]) == 1:
        return shards.total(function(*first))
    # Under jit, the trace that finds the shapes is reused by the loop.
    function = jax.jit(function)

    def add(total: Any, piece: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*piece)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first))
    return shards.total(jax.lax.scan(add, zeros, pieces)[0])


def split_rows(batch: Any, piece_rows: int = CPU_PIECE_ROWS) -> tuple[Any, Array]:
    """Equal pieces, and weights that average over them while leaving out the padding."""
    size = _size(batch)
    count = shards.count()
    if hardware.is_cpu():
        count *= math.ceil(size / (count * piece_rows))
    rows = math.ceil(size / count)
    padding = count * rows - size

    def split(leaf: Array) -> Array:
        filler = jnp.broadcast_to(leaf[:1], (padding, *leaf.shape[1:]))
        return jnp.concatenate([leaf, filler]).reshape(count, rows, *leaf.shape[1:])

    weights = jnp.pad(jnp.full(size, 1 / size, jnp.float32), (0, padding)).reshape(count, rows)
    return jax.tree.map(split, batch), weights


def _size(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])
