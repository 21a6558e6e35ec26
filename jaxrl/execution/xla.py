"""The functions of `plain`, in the forms that XLA runs fastest on each kind of device."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import hardware
from jaxrl.execution import shards
from jaxrl.execution.across import any_at_all
from jaxrl.execution.plain import Metrics, RowLoss
from jaxrl.execution.plain import scan_sums as scan_sums
from jaxrl.execution.products import with_fast_products

# On a CPU, the activations of this many rows stay in a core's cache.
CPU_PIECE_ROWS = 512
# Larger, because each piece's stored activations are copied out for every product.
_LINEARIZED_PIECE_ROWS = 2048
_STEPS_BETWEEN_CHECKS = 25
_PLAYED_BYTES, _FEWEST_PLAYED = 2**17, 16


def take_rows(batch: Any, rows: Array) -> Any:
    """`batch[rows]` for every leaf. The rows must exist."""
    return jax.tree.map(
        lambda leaf: leaf.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), batch
    )


def map_rows(function: Callable, batch: ArrayTree) -> Any:
    """`jax.vmap(function)(batch)`."""
    results = shards.gather(jax.lax.map(jax.vmap(function), shards.own_part(split_rows(batch)[0])))
    return jax.tree.map(
        lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: _size(batch)], shards.together(results)
    )


def scan_rows(step: Callable, carry: ArrayTree, inputs: ArrayTree) -> Any:
    scan = functools.partial(jax.lax.scan, with_fast_products(jax.vmap(step)))
    if _size(carry) % shards.count():
        return scan(carry, inputs)
    carry, outputs = scan(shards.own_part(carry), shards.own_part(inputs, axis=1))
    return shards.together((shards.gather(carry), shards.gather(outputs, axis=1)))


def play_rows(step: Callable, carry: ArrayTree, fixed: ArrayTree, length: int, is_alive: Callable) -> Any:
    """On a CPU, large rows play in pieces that stay in cache, and those that have ended are left out."""
    count, leaves = _size(carry), jax.tree.leaves((carry, fixed))
    piece = max(
        _PLAYED_BYTES * count // sum(leaf.size * leaf.dtype.itemsize for leaf in leaves), _FEWEST_PLAYED
    )
    if not hardware.is_cpu() or count < 2 * piece:
        return play_together(step, carry, fixed, length, is_alive)
    turns = min(length, _STEPS_BETWEEN_CHECKS)

    def play_round(progress: tuple) -> tuple:
        time, carry, outputs = progress
        (living,) = jnp.nonzero(is_alive(carry), size=count + piece, fill_value=count)

        def play_piece(progress: tuple) -> tuple:
            first, carry, outputs = progress
            rows = jax.lax.dynamic_slice_in_dim(living, first, piece)
            own, own_fixed = take_rows((carry, fixed), jnp.minimum(rows, count - 1))
            new, made = play_together(
                step, own, own_fixed, turns, is_alive, time, jnp.minimum(turns, length - time)
            )
            where = rows[:, None], time + jnp.arange(turns)[None]
            carry = jax.tree.map(lambda old, x: old.at[rows].set(x, mode="drop"), carry, new)
            return (
                first + piece,
                carry,
                jax.tree.map(lambda old, x: old.at[where].set(x, mode="drop"), outputs, made),
            )

        def has_more(progress: tuple) -> Array:
            return any_at_all(living[progress[0]] < count)

        return time + turns, *jax.lax.while_loop(has_more, play_piece, (0, carry, outputs))[1:]

    time = jnp.zeros((), jnp.int32)
    zeros = _no_outputs(jax.eval_shape(jax.vmap(step, (0, 0, None)), carry, fixed, time)[1], length)
    return _while_any_lives(play_round, (time, carry, zeros), length, is_alive)


def play_together(
    step: Callable,
    carry: ArrayTree,
    fixed: ArrayTree,
    length: int,
    is_alive: Callable,
    start: Array | int = 0,
    most_steps: Array | None = None,
) -> Any:
    """Every row takes every step, from the time `start`."""
    # An accelerator waits for the host each time it asks whether all have ended, so it asks less often.
    most = 1 if hardware.is_cpu() else _STEPS_BETWEEN_CHECKS
    block = max(steps for steps in range(1, most + 1) if length % steps == 0)
    step = with_fast_products(jax.vmap(step, (0, 0, None)))

    def advance(progress: tuple) -> tuple:
        time, carry, outputs = progress
        times = start + time + jnp.arange(block, dtype=jnp.int32)
        carry, new = jax.lax.scan(lambda carry, time: step(carry, fixed, time), carry, times)
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=time, axis=1)
        return time + block, carry, jax.tree.map(lambda rows, x: put(rows, x.swapaxes(0, 1)), outputs, new)

    time = jnp.zeros((), jnp.int32)
    zeros = _no_outputs(jax.eval_shape(step, carry, fixed, time)[1], length)
    return _while_any_lives(
        advance, (time, carry, zeros), length if most_steps is None else most_steps, is_alive
    )


def _no_outputs(row: Any, length: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((len(leaf), length, *leaf.shape[1:]), leaf.dtype), row)


def _while_any_lives(advance: Callable, progress: tuple, length: Any, is_alive: Callable) -> Any:
    """`progress` is (time, carry, outputs), and the result is the last two."""
    return jax.lax.while_loop(lambda x: (x[0] < length) & any_at_all(is_alive(x[1])), advance, progress)[1:]


def sum_pieces(function: Callable, batch: ArrayTree) -> Any:
    """Sum `function(rows, weights)` over pieces of the batch. The weights of all rows add up to 1."""
    pieces = shards.own_part(split_rows(batch))
    first = jax.tree.map(lambda leaf: leaf[0], pieces)
    function = with_fast_products(function)
    if len(pieces[1]) == 1:
        return shards.total(function(*first))
    # Under jit, the trace that finds the shapes is reused by the loop.
    function = jax.jit(function)
    return _total(lambda piece: function(*piece), pieces, jax.eval_shape(function, *first))


def linearize_pieces(function: Callable, point: ArrayTree, batch: ArrayTree) -> Callable:
    # A linearised function is a pytree of its activations, so the pieces' functions stack.
    derivatives = jax.lax.map(
        lambda piece: jax.linearize(lambda x: function(x, *piece), point)[1],
        shards.own_part(split_rows(batch, _LINEARIZED_PIECE_ROWS)),
    )
    return lambda vector: _total(with_fast_products(lambda linear: linear(vector)), derivatives, point)


def mean_gradient(loss: RowLoss, params: ArrayTree, batch: ArrayTree) -> tuple[Any, Metrics]:
    """Gradient of the mean of `loss(params, row) -> (scalar, metrics)`, and the mean metrics.

    The mean loss joins the metrics as "loss".
    """

    def weighted_loss(params: ArrayTree, rows: ArrayTree, weights: Array) -> tuple[Array, Metrics]:
        losses, metrics = jax.vmap(loss, (None, 0))(params, rows)
        names, columns = zip(*{**metrics, "loss": losses}.items(), strict=True)
        means = jnp.stack(columns, dtype=jnp.float32) @ weights
        return losses @ weights, dict(zip(names, means, strict=True))

    return sum_pieces(functools.partial(jax.grad(weighted_loss, has_aux=True), params), batch)


def descend(loss: RowLoss, advance: Callable, carry: Any, minibatches: ArrayTree, elementwise: bool) -> Any:
    # One vector takes a few kernels, not a few for each layer. An accelerator loses more in cutting it up.
    is_flat = elementwise and hardware.is_cpu() and _size(minibatches) > 1
    shapes = jax.tree.map(jnp.shape, carry[0])

    def becomes_vector(node: ArrayTree) -> bool:
        return is_flat and jax.tree.map(jnp.shape, node) == shapes

    def flatten(tree: ArrayTree) -> Any:
        return jax.tree.map(lambda x: _vector(x)[0] if becomes_vector(x) else x, tree, is_leaf=becomes_vector)

    def unflatten(like: ArrayTree, flat: ArrayTree) -> Any:
        return jax.tree.map(
            lambda old, x: _vector(old)[1](x) if becomes_vector(old) else x,
            like,
            flat,
            is_leaf=becomes_vector,
        )

    def step(flat: Any, minibatch: ArrayTree) -> tuple[Any, None]:
        gradient, metrics = mean_gradient(loss, unflatten(carry[0], flat[0]), minibatch)
        return advance(flat, flatten(gradient), metrics), None

    return unflatten(carry, jax.lax.scan(step, flatten(carry), minibatches)[0])


def split_rows(batch: ArrayTree, piece_rows: int = CPU_PIECE_ROWS) -> tuple[Any, Array]:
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


def _total(function: Callable, pieces: ArrayTree, like: ArrayTree) -> Any:
    def add(total: ArrayTree, piece: ArrayTree) -> tuple[ArrayTree, None]:
        return jax.tree.map(jnp.add, total, function(piece)), None

    return shards.total(jax.lax.scan(add, jax.tree.map(jnp.zeros_like, like), pieces)[0])


def _vector(tree: ArrayTree) -> tuple[Array, Callable]:
    # XLA splits a long vector between cores, and vectorises only if the parts come out equal.
    size = sum(jnp.size(leaf) for leaf in jax.tree.leaves(tree))
    flat, unravel = ravel_pytree((tree, jnp.zeros(-size % 3840 if size > 2**14 else 0, jnp.float32)))
    return flat, lambda flat: unravel(flat)[0]


def _size(batch: ArrayTree) -> int:
    return len(jax.tree.leaves(batch)[0])
