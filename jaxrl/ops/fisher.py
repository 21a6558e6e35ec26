"""Solve F x = g, where F is a policy's Fisher matrix, without ever forming F."""

import functools
from collections.abc import Callable
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxrl.execution import linearize_pieces

Matvec = Callable[[Any], Any]
PolicyFunction = Callable[[Any, Any], distrax.Distribution]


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

    derivative = linearize_pieces(functools.partial(jax.grad(mean_kl), params), params, batch)
    return lambda vector: optax.tree.sub(optax.tree.scale(damping, vector), derivative(vector))
