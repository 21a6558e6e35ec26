"""Rewrite the products and convolutions that XLA runs badly on a CPU. The values stay the same, to rounding.

- A product with a handful of terms or of results, such as a first or last layer in a small rollout,
  costs more to launch than to compute. Written elementwise, it fuses into its neighbour.
- A layer's weight gradient is `inputs.T @ cotangents`. XLA's fast CPU kernel takes no transposed
  left operand, and its other one is two to ten times slower, so we transpose the smaller one first.
- Inside a loop, XLA leaves a convolution's gradient in an order of axes that only its slowest CPU
  kernel takes, ten times slower than the usual one. We put the axes in the usual order.

Working on the jaxpr keeps networks plain Flax, and gives users' networks the same speed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from jaxrl import hardware

_FEW_TERMS = 4
_SMALL_RESULT = 2048
_TINY_RESULT = 32
_USUAL_AXES = jax.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "HWIO", "NHWC"))


def with_fast_products(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the products at the top level of its jaxpr rewritten."""

    def rewritten(*args: Any) -> Any:
        traced, result = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr = traced.jaxpr.replace(eqns=[_rewrite(equation) for equation in traced.eqns])
        leaves = jaxpr_as_fun(traced.replace(jaxpr=jaxpr))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return rewritten if hardware.is_cpu() else function


def _rewrite(equation: JaxprEqn) -> JaxprEqn:
    choose = _CHOOSERS.get(equation.primitive.name)
    if (faster := choose and choose(equation)) is None:
        return equation
    (call,) = jax.make_jaxpr(faster)(*(variable.aval for variable in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _faster_product(equation: JaxprEqn) -> Callable[[Array, Array], Array] | None:
    # Short of a named algorithm, a CPU's products are always in full precision.
    if isinstance(equation.params["precision"], jax.lax.DotAlgorithmPreset | jax.lax.DotAlgorithm):
        return None
    a, b, result = (cast(Any, variable.aval) for variable in (*equation.invars, *equation.outvars))
    contracted, batched = equation.params["dimension_numbers"]
    if any(batched) or any(x.ndim != 2 or x.dtype != "float32" for x in (a, b, result)):
        return None
    (a_axis,), (b_axis,) = contracted
    if 0 < a.shape[a_axis] <= _FEW_TERMS and result.size <= _SMALL_RESULT:
        return lambda a, b: _multiply_adds(a, b, a_axis, b_axis)
    if result.size <= _TINY_RESULT and (a_axis, b_axis) == (1, 0):
        return _summed_product
    if a_axis == b_axis == 0 and 1 not in result.shape:
        return _transposed_product
    return None


def _faster_convolution(equation: JaxprEqn) -> Callable[[Array, Array], Array] | None:
    given = equation.params["dimension_numbers"]
    if len(given.lhs_spec) != 4 or given == _USUAL_AXES:
        return None

    def reorder(array: Array, old: Sequence[int], new: Sequence[int]) -> Array:
        return jax.lax.optimization_barrier(jnp.moveaxis(array, old, new))

    def convolve(image: Array, kernel: Array) -> Array:
        result = equation.primitive.bind(
            reorder(image, given.lhs_spec, _USUAL_AXES.lhs_spec),
            reorder(kernel, given.rhs_spec, _USUAL_AXES.rhs_spec),
            **equation.params | {"dimension_numbers": _USUAL_AXES},
        )
        return jnp.moveaxis(jax.lax.optimization_barrier(result), _USUAL_AXES.out_spec, given.out_spec)

    return jax.jit(convolve)


_CHOOSERS = {"dot_general": _faster_product, "conv_general_dilated": _faster_convolution}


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
