"""Orthogonal weights without LAPACK, whose batched QR can deadlock XLA's CPU threads under vmap."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def orthogonal(gain: float) -> Callable[..., Array]:
    """A Flax initialiser: uniformly random orthonormal rows or columns, times `gain`."""

    def init(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
        inputs, outputs = math.prod(shape[:-1]), shape[-1]
        rows = orthonormalize(jax.random.normal(key, sorted((inputs, outputs)), dtype))
        return gain * (rows if inputs <= outputs else rows.T).reshape(shape)

    return init


@jax.jit
def orthonormalize(rows: Array) -> Array:
    """Gram-Schmidt. Projecting twice keeps the rows orthogonal to rounding."""

    def add_row(index: Array, basis: Array) -> Array:
        row = rows[index]
        for _ in range(2):
            overlap = jnp.dot(basis, row, precision="highest")
            row -= jnp.dot(overlap, basis, precision="highest")
        return basis.at[index].set(row * jax.lax.rsqrt(jnp.dot(row, row, precision="highest")))

    return jax.lax.fori_loop(0, len(rows), add_row, jnp.zeros_like(rows))
