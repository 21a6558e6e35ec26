"""What the code that reads jaxprs shares."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")
"""Primitives that only call a jaxpr."""


def is_key(array: object) -> bool:
    """Whether an array, its type or its dtype is of random keys."""
    return getattr(getattr(array, "dtype", array), "type", None) is jax.dtypes.prng_key


def scan_arity(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands all turns share, and how many it carries. The rest are scanned."""
    body = equation.params["jaxpr"]
    # JAX's releases name these differently, but what is not scanned has the same rank inside and outside.
    fixed, carried = (
        sum(outer.aval.ndim == inner.ndim for outer, inner in zip(variables, types, strict=True))
        for variables, types in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    return fixed - carried, carried


def operations(jaxpr: Jaxpr, constants: Sequence = ()) -> Iterator[tuple]:
    """Each operation, with the types and constants that it takes. They tell two traces apart."""
    known = {id(variable): value for variable, value in zip(jaxpr.constvars, constants, strict=False)}

    def describe(atom: Any) -> object:
        value = atom.val if isinstance(atom, Literal) else known.get(id(atom))
        is_unknown = value is None or isinstance(value, jax.core.Tracer) or is_key(value)
        return atom.aval if is_unknown else np.asarray(value).tobytes()

    for equation in jaxpr.eqns:
        yield equation.primitive, equation.params.get("length"), *map(describe, equation.invars)
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner)
    yield tuple(map(describe, jaxpr.outvars))
