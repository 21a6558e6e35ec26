"""What the code that reads jaxprs shares."""

from typing import Any


def scan_arity(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands all turns share, and how many it carries. The rest are scanned."""
    body = equation.params["jaxpr"]
    # JAX's releases name these differently, but what is not scanned has the same rank inside and outside.
    fixed, carried = (
        sum(outer.aval.ndim == inner.ndim for outer, inner in zip(variables, types, strict=True))
        for variables, types in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    return fixed - carried, carried
