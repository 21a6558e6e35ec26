"""Rules for loops: their small arrays travel as one, and short turns are taken several at a time."""

import collections
import operator
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params

from jaxrl.execution.packing import Packing
from jaxrl.jaxprs import scan_arity

# Larger arrays have work enough for a kernel of their own.
_SMALL = 2**14
# These need their operand as an array of its own.
_NEED_WHOLE = (
    "dot_general",
    "conv_general_dilated",
    "scatter",
    "dynamic_update_slice",
    "gather",
    "scan",
    "while",
)
# Each of these is a kernel to compile. A cipher is as slow to compile as several.
_KERNELS = ("dot_general", "conv_general_dilated", "reduce", "reduce_sum")
_CIPHERS = ("random_bits", "random_split", "random_fold_in")
# Turns at once, for a body of at most so many equations, kernels and ciphers.
_UNROLLING = {16: (40, 0, 0), 4: (400, 2, 0), 2: (1500, 5, 4)}


def _scan(equation: JaxprEqn, *types: Any) -> Callable[..., Any]:
    body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
    shared, carried = scan_arity(equation)
    turns = _turns_at_once(body.jaxpr)
    unroll = max(equation.params["unroll"], turns)
    # Outside a loop, XLA sees through the arrays itself.
    is_loop = turns > 0 and unroll < length
    own = slice(shared, shared + carried)
    carry = Packing(types[own], [is_loop and x for x in _is_packed(body.jaxpr, own)])
    outputs = Packing(
        tuple(body.out_avals[carried:]), [is_loop and x.size <= _SMALL for x in body.out_avals[carried:]]
    )

    def run(*args: Array) -> Any:
        def step(packed: Any, inputs: Any) -> Any:
            results = tuple(jaxpr_as_fun(body)(*args[:shared], *carry.unpack(packed), *inputs))
            return carry.pack(results[:carried]), outputs.pack(results[carried:])

        start, inputs = carry.pack(args[shared : shared + carried]), args[shared + carried :]
        last, rows = jax.lax.scan(step, start, inputs, length, reverse, unroll)
        return *carry.unpack(last), *outputs.unpack(rows)

    def write_out(*args: Array) -> Any:
        state, rows = args[own], {}
        for turn in range(length)[:: -1 if reverse else 1]:
            results = jaxpr_as_fun(body)(*args[:shared], *state, *(x[turn] for x in args[own.stop :]))
            state, rows[turn] = results[:carried], results[carried:]
        return *state, *map(jnp.stack, zip(*(rows[turn] for turn in range(length)), strict=True))

    return write_out if length == 1 or (length == 2 and turns) else run


def _while(equation: JaxprEqn, *types: Any) -> Callable[..., Any] | None:
    test, body, tested, shared = (
        equation.params[name] for name in ("cond_jaxpr", "body_jaxpr", "cond_nconsts", "body_nconsts")
    )
    first = tested + shared
    if test.out_avals[0].shape or not _turns_at_once(body.jaxpr):
        return None
    # XLA finds how long a loop is from the counter that its test reads.
    read = {x for step in test.jaxpr.eqns for x in step.invars if not isinstance(x, Literal)}
    is_apart = [x in read for x in test.jaxpr.invars[tested:]]
    carry = Packing(
        types[first:],
        [a and not b for a, b in zip(_is_packed(body.jaxpr, slice(shared, None)), is_apart, strict=True)],
    )

    def run(*args: Array) -> Any:
        return carry.unpack(
            jax.lax.while_loop(
                lambda packed: jaxpr_as_fun(test)(*args[:tested], *carry.unpack(packed))[0],
                lambda packed: carry.pack(
                    tuple(jaxpr_as_fun(body)(*args[tested:first], *carry.unpack(packed)))
                ),
                carry.pack(args[first:]),
            )
        )

    return run


def _is_packed(body: Jaxpr, carry: slice) -> list[bool]:
    whole = {
        x
        for equation in body.eqns
        if equation.primitive.name in _NEED_WHOLE
        for x in equation.invars
        if not isinstance(x, Literal)
    }
    return [
        cast(Any, old.aval).size <= _SMALL and old not in whole and old is not new
        for old, new in zip(body.invars[carry], body.outvars, strict=False)
    ]


def _turns_at_once(body: Jaxpr) -> int:
    """0 for a body that holds a loop or a branch itself."""
    names = _primitives(body)
    if names["scan"] or names["while"] or names["cond"]:
        return 0
    sizes = names.total(), *(sum(names[name] for name in kind) for kind in (_KERNELS, _CIPHERS))
    return next((turns for turns, limits in _UNROLLING.items() if all(map(operator.le, sizes, limits))), 1)


def _primitives(jaxpr: Jaxpr) -> collections.Counter[str]:
    """How often each primitive appears, once the scans that are unrolled in full are written out."""
    names = collections.Counter[str]()
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        is_unrolled = name == "scan" and params["length"] <= params["unroll"]
        names[name] += not is_unrolled
        for inner in jaxprs_in_params(params):
            names.update(
                {key: n * (params["length"] if is_unrolled else 1) for key, n in _primitives(inner).items()}
            )
    return names


RULES: dict[str, Callable[..., Any]] = {"scan": _scan, "while": _while}
