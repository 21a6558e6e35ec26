"""Walk a jaxpr, and put each rule's function in the place of its equation."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl import hardware
from jaxrl.execution.launches import elementwise, loops

_RULES = elementwise.RULES | loops.RULES
_NESTING = ("jit", "closed_call", "scan", "while", "cond")
# A joined sum writes its terms to memory first, which only small ones repay.
_SMALL_SUM = 2**19
# Sums over last axes of different sizes are padded to one length.
_SHORT_SUM = 2**12
# Each sum that keeps an axis can take 8 kB of a kernel's 48 kB of shared memory, and XLA does not check.
_MOST_UNSTACKED = 5
_MOST_JOINED = 12


def with_fewer_launches(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, as an accelerator runs it fastest. Its sizes matter, so apply it outside any `vmap`."""

    @functools.wraps(function)
    def rewritten(*args: Any) -> Any:
        if hardware.is_cpu():
            return function(*args)
        traced, result = jax.make_jaxpr(function, return_shape=True)(*args)
        leaves = jaxpr_as_fun(_rewrite_closed(traced))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return rewritten


def _rewrite_closed(closed: Any) -> Any:
    if not isinstance(closed, ClosedJaxpr):
        return closed
    jaxpr: Jaxpr = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)[0]
    equations = [new for old in jaxpr.eqns for new in _rewrite(old)]
    return closed.replace(jaxpr=jaxpr.replace(eqns=equations if jaxpr.effects else _join_sums(equations)))


def _rewrite(equation: JaxprEqn) -> list[JaxprEqn]:
    name = equation.primitive.name
    if name in _NESTING:
        inner = {
            key: tuple(map(_rewrite_closed, value)) if key == "branches" else _rewrite_closed(value)
            for key, value in equation.params.items()
        }
        equation = equation.replace(params=inner)
    if name in _RULES and (function := _RULES[name](equation, *(x.aval for x in equation.invars))):
        return _expand(function, equation, equation.invars, equation.outvars)
    return [equation]


def _expand(
    function: Callable[..., Any], like: JaxprEqn, inputs: Sequence[Any], outputs: Sequence[Any]
) -> list[JaxprEqn]:
    """The equations of `function`, from `inputs` to `outputs`, with the source line of `like`."""

    def distinct(*args: Array) -> Any:
        return [jax.lax.copy_p.bind(result) for result in jax.tree.leaves(function(*args))]

    traced = jax.make_jaxpr(distinct)(*(x.aval for x in inputs)).jaxpr
    names = dict(zip([*traced.invars, *traced.outvars], [*inputs, *outputs], strict=True))

    def rename(variables: Sequence[Any]) -> list[Any]:
        return [x if isinstance(x, Literal) else names.get(x, x) for x in variables]

    def source(step: JaxprEqn) -> Any:
        # What a loop's rule wrote out came from the loop's body, and keeps its own line.
        is_from_body = like.primitive.name in loops.RULES and step.primitive.name not in loops.RULES
        return step.source_info if is_from_body else like.source_info

    return [
        step.replace(invars=rename(step.invars), outvars=rename(step.outvars), source_info=source(step))
        for step in traced.eqns
    ]


def _join_sums(equations: list[JaxprEqn]) -> list[JaxprEqn]:
    """Take each small sum as late as can be, together with the others of its shape that are due then."""
    backwards: list[JaxprEqn] = []
    waiting = equations[::-1]
    while waiting:
        sums: dict[Any, list[JaxprEqn]] = {}
        needed: set[Any] = set()
        earlier = []
        for equation in waiting:
            if not needed.isdisjoint(equation.outvars):
                earlier.append(equation)
            elif kind := _kind_of_sum(equation):
                sums.setdefault(kind, []).append(equation)
            else:
                backwards.append(equation)
                continue
            needed.update(x for x in equation.invars if not isinstance(x, Literal))
        for alike in sums.values():
            for first in range(0, len(alike), _MOST_JOINED):
                group = alike[first : first + _MOST_JOINED]
                inputs, outputs = [x.invars[0] for x in group], [x.outvars[0] for x in group]
                joined = functools.partial(_sum_each, axes=group[0].params["axes"])
                backwards += _expand(joined, group[0], inputs, outputs)[::-1] if group[1:] else group
        waiting = earlier
    return backwards[::-1]


def _kind_of_sum(equation: JaxprEqn) -> Any:
    """What sums must share to be joined, or None if `equation` is not a small sum."""
    if equation.primitive.name != "reduce_sum":
        return None
    operand, axes = cast(Any, equation.invars[0].aval), equation.params["axes"]
    if operand.size > _SMALL_SUM:
        return None
    first = operand.ndim - len(axes)
    if sorted(axes) == [*range(first, operand.ndim)]:
        return operand.dtype, operand.shape[:first], max(math.prod(operand.shape[first:]), _SHORT_SUM)
    return operand.dtype, operand.shape, axes


def _sum_each(*arrays: Array, axes: Sequence[int]) -> Any:
    if len({array.shape for array in arrays}) > 1:
        kept = arrays[0].shape[: arrays[0].ndim - len(axes)]
        rows = [array.reshape(*kept, -1) for array in arrays]
        longest = max(row.shape[-1] for row in rows)
        arrays = tuple(jnp.pad(row, [(0, 0)] * len(kept) + [(0, longest - row.shape[-1])]) for row in rows)
        axes = (len(kept),)
    if len(arrays) > _MOST_UNSTACKED and len(axes) < arrays[0].ndim:
        return jnp.unstack(jnp.stack(arrays).sum([axis + 1 for axis in axes]))
    zeros = (np.zeros((), arrays[0].dtype),) * len(arrays)
    return jax.lax.reduce(arrays, zeros, lambda a, b: tuple(map(jax.lax.add, a, b)), axes)
