"""Solve F x = g, where F is a policy's Fisher matrix, without ever forming F."""

from collections.abc import Callable
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxrl.ops import shards
from jaxrl.ops.batches import split_rows
from jaxrl.ops.products import with_fast_products

Matvec = Callable[[Any], Any]
PolicyFunction = Callable[[Any, Any], distrax.Distribution]

# Larger than a gradient's pieces, because each one's stored activations are copied out for every product.
_CPU_PIECE_ROWS = 2048


def conjugate_gradient(matvec: Matvec, b: Any, *, iterations: int = 10) -> Any:
    """x with `matvec(x) = b`, for a symmetric positive definite `matvec` over pytrees like `b`.

    x stops moving once the residual is down to rounding, or at a direction with no positive curvature.
    """
    target, unflatten = ravel_pytree(b)
    limits = jnp.finfo(target.dtype)
    # Solving for a b of unit size keeps the squares below from overflowing or vanishing.
    scale = jnp.maximum(jnp.abs(target).max(), limits.tiny)
    target /= scale

    def iterate(_: int, carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        x, residual, direction, error = carry
        product = ravel_pytree(matvec(unflatten(direction)))[0]
        curvature = jnp.sum(direction * product)
        done = (error <= limits.eps**2) | (curvature <= 0)
        length = error / jnp.where(done, 1, curvature)
        residual -= length * product
        new_error = jnp.sum(residual**2)
        turned = residual + new_error / jnp.where(done, 1, error) * direction
        return optax.tree.where(done, carry, (x + length * direction, residual, turned, new_error))

    start = jnp.zeros_like(target), target, target, jnp.sum(target**2)
    return unflatten(scale * jax.lax.fori_loop(0, iterations, iterate, start)[0])


def fisher_product(policy: PolicyFunction, params: Any, batch: Any, *, damping: ArrayLike = 0.0) -> Matvec:
    """v -> (F + damping I) v, where F is the Hessian at `params` of the mean KL over the rows of `batch`.

    `policy(params, row)` gives a distrax distribution. The network runs here, and never again.

    The gradient of KL(old || new) in `new` is zero wherever old = new, so F is also minus its
    derivative in `old`. That form is J' M J (Schulman et al. 2015, appendix C.1) for any distribution:
    a product is one linear pass forward and one back, with no second derivative of the network.
    """

    def mean_kl(new: Any, old: Any, rows: Any, weights: Array) -> Array:
        kl = jax.vmap(lambda row: policy(old, row).kl_divergence(policy(new, row)))(rows)
        return jnp.sum(weights * kl)

    def linearize(piece: tuple[Any, Array]) -> Matvec:
        return jax.linearize(lambda old: jax.grad(mean_kl)(params, old, *piece), params)[1]

    # A linearised function is a pytree of its activations, so the pieces' functions stack.
    pieces = jax.lax.map(linearize, shards.own_part(split_rows(batch, _CPU_PIECE_ROWS)))

    def product(vector: Any) -> Any:
        def subtract(total: Any, derivative: Matvec) -> tuple[Any, None]:
            return optax.tree.sub(total, derivative(vector)), None

        total, _ = jax.lax.scan(with_fast_products(subtract), optax.tree.zeros_like(params), pieces)
        return optax.tree.add_scale(shards.total(total), damping, vector)

    return product
