"""Rewrite the matrix products that XLA runs badly. The values stay the same, to rounding.

- A product with a handful of terms or of results, such as a first or last layer in a small rollout,
  costs more to launch than to compute. Written elementwise, it fuses into its neighbour.
- A layer's weight gradient is `inputs.T @ cotangents`. XLA's fast CPU kernel takes no transposed
  left operand, and its other one is two to ten times slower, so we transpose the smaller one first.

Working on the jaxpr keeps networks plain Flax, and gives users' networks the same speed.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, jaxpr_as_fun

_FEW_TERMS = 4
_SMALL_RESULT = 2048
_TINY_RESULT = 32


def with_fast_products(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the products at the top level of its jaxpr rewritten."""

    def rewritten(*args: Any) -> Any:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr = traced.jaxpr.replace(eqns=[_rewrite(equation) for equation in traced.eqns])
        leaves = jaxpr_as_fun(traced.replace(jaxpr=jaxpr))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return rewritten


def _rewrite(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name != "dot_general" or equation.params["precision"] is not None:
        return equation
    a, b, result = (cast(Any, variable.aval) for variable in (*equation.invars, *equation.outvars))
    contracted, batched = equation.params["dimension_numbers"]
    if any(batched) or any(x.ndim != 2 or x.dtype != "float32" for x in (a, b, result)):
        return equation
    (a_axis,), (b_axis,) = contracted
    on_cpu = jax.default_backend() == "cpu"
    if 0 < a.shape[a_axis] <= _FEW_TERMS and (result.size <= _SMALL_RESULT or not on_cpu):
        call = jax.make_jaxpr(lambda a, b: _multiply_adds(a, b, a_axis, b_axis))(a, b)
    elif result.size <= _TINY_RESULT and (a_axis, b_axis) == (1, 0):
        call = jax.make_jaxpr(_summed_product)(a, b)
    elif a_axis == b_axis == 0 and 1 not in result.shape and on_cpu:
        call = jax.make_jaxpr(_transposed_product)(a, b)
    else:
        return equation
    return equation.replace(primitive=call.eqns[0].primitive, params=call.eqns[0].params)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _multiply_adds(a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    terms = map(jnp.outer, jnp.unstack(a, axis=a_axis), jnp.unstack(b, axis=b_axis))
    return functools.reduce(jnp.add, terms)


@jax.jit
def _summed_product(a: Array, b: Array) -> Array:
    return (a[:, :, None] * b[None]).sum(1)


@jax.jit
def _transposed_product(a: Array, b: Array) -> Array:
    # The barriers stop XLA from folding the transposes back into the product.
    barrier = jax.lax.optimization_barrier
    if a.size < b.size:
        return barrier(barrier(a.T) @ b)
    return barrier(barrier(b.T) @ a).T
