"""Random orders and picks of rows. None needs a sort: each index is computed alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def permutation(key: Array, size: int, shape: tuple[int, ...] = ()) -> Array:
    """Pseudo-random orders of `range(size)`, `[*shape, size]`, in O(size) elementwise work.

    An index is a cell of a near-square grid. Each Feistel round rotates every column, then every
    row, by its own hashed amount. Cells past `size` are mapped again until they land inside.
    """
    column_bits = max(size.bit_length() // 2, 1)
    columns = 1 << column_bits
    rows = -(-size // columns)
    # A small grid offers few rotations per round, so it needs more rounds to mix.
    rounds = 3 if size >= 256 else 6 if size >= 16 else 12
    round_keys = jax.random.bits(key, (rounds, 2, *shape, 1), jnp.uint32)

    def scramble(index: Array) -> Array:
        row, column = index >> column_bits, index & (columns - 1)
        for row_key, column_key in round_keys:
            row += ((_hash(column, row_key) >> 16) * rows) >> 16
            row = jnp.where(row >= rows, row - rows, row)
            column = (column + _hash(row, column_key)) & (columns - 1)
        return (row << column_bits) | column

    order = scramble(jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (*shape, size)))
    if rows * columns > size:
        order = jax.lax.while_loop(
            lambda order: jnp.any(order >= size),
            lambda order: jnp.where(order >= size, scramble(order), order),
            order,
        )
    return order.astype(jnp.int32)


def minibatch_indices(key: Array, size: int, *, num_epochs: int, num_minibatches: int) -> Array:
    """`[num_epochs * num_minibatches, size / num_minibatches]`: each epoch uses every index once."""
    if num_minibatches == 1:
        return jnp.broadcast_to(jnp.arange(size), (num_epochs, size))
    orders = permutation(key, size, (num_epochs,))
    return orders.reshape(num_epochs * num_minibatches, size // num_minibatches)


def _hash(value: Array, key: Array) -> Array:
    """MurmurHash3's finaliser."""
    value = value + key
    value = (value ^ (value >> 16)) * np.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * np.uint32(0xC2B2AE35)
    return value ^ (value >> 16)


def spread_steps(key: Array, lengths: Array, count: int) -> tuple[Array, Array, Array]:
    """`count` steps, evenly spread over episodes of `lengths`: (episode, time, is not a repeat).

    Every step has the same chance, and if there are at most `count` of them, all are there.
    """
    ends = jnp.cumsum(lengths)
    total, slot = jnp.maximum(ends[-1], 1), jnp.arange(count)
    # (slot * total + offset) // count, in parts that do not overflow.
    offset = jax.random.randint(key, (), 0, total)
    index = slot * (total // count) + (slot * (total % count) + offset) // count
    episode = jnp.minimum(jnp.searchsorted(ends, index, side="right"), len(lengths) - 1)
    return episode, index - (ends - lengths)[episode], jnp.diff(index, prepend=-1) > 0
