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

    `policy(params, row)` gives a distrax distribution. F = J' M J, where J is the Jacobian of the
    distribution's arrays and M is the KL's Hessian in them (Schulman et al. 2015, appendix C.1).
    The network runs once, here. A product then costs one linear pass forward and one back.
    """

    def outputs(params: Any, row: Any) -> list[Array]:
        return jax.tree.leaves(policy(params, row))

    def weighted_kl(outputs: list[Array], row: Any, weight: Array) -> Array:
        old = policy(params, row)
        return weight * old.kl_divergence(jax.tree.unflatten(jax.tree.structure(old), outputs))

    def linearize(piece: tuple[Any, Array]) -> tuple[Matvec, Matvec]:
        here, jacobian = jax.linearize(lambda params: jax.vmap(outputs, (None, 0))(params, piece[0]), params)
        _, metric = jax.linearize(lambda outputs: jax.vmap(jax.grad(weighted_kl))(outputs, *piece), here)
        return jacobian, metric

    # A linearised function is a pytree of its activations, so the pieces' functions stack.
    pieces = jax.lax.map(linearize, shards.own_part(split_rows(batch)))

    def product(vector: Any) -> Any:
        def add(total: Any, piece: tuple[Matvec, Matvec]) -> tuple[Any, None]:
            jacobian, metric = piece
            (term,) = jax.linear_transpose(jacobian, params)(metric(jacobian(vector)))
            return optax.tree.add(total, term), None

        total, _ = jax.lax.scan(with_fast_products(add), optax.tree.zeros_like(params), pieces)
        return optax.tree.add_scale(shards.total(total), damping, vector)

    return product
