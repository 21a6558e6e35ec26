"""Draw the random numbers of all the turns of a loop at once, ahead of it.

Each draw costs an accelerator a few launches, however many numbers it gives. A key whose next value
does not depend on the data can be followed through the loop alone, and the numbers are the same.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.jaxprs import is_key

T = TypeVar("T")
_FREE = ("reshape", "broadcast_in_dim", "squeeze", "slice", "bitcast_convert_type", "convert_element_type")


def draw_ahead(step: Callable[[T], T], carry: T, times: int, most_numbers: int) -> Callable[[T, Array], T]:
    """`step` for a loop of up to `times` turns from `carry`. It also takes the number of the turn.

    If that would keep over `most_numbers`, each turn draws its own.
    """
    leaves, structure = jax.tree.flatten(carry)
    traced = jax.make_jaxpr(lambda *leaves: jax.tree.leaves(step(jax.tree.unflatten(structure, leaves))))(
        *leaves
    )
    jaxpr = dce_jaxpr(traced.jaxpr, [True] * len(leaves), instantiate=True)[0]
    traced = traced.replace(jaxpr=jaxpr)
    changed = [i for i, variable in enumerate(jaxpr.invars) if jaxpr.outvars[i] is not variable]
    foreseen = _foreseeable(jaxpr, changed)
    drawing = _drawing(jaxpr, [jaxpr.invars[i] for i in changed if i not in foreseen])
    others = [equation for equation in jaxpr.eqns if drawing.isdisjoint(equation.outvars)]
    used = _variables([*(x for equation in others for x in equation.invars), *jaxpr.outvars])
    drawn = [x for equation in jaxpr.eqns for x in equation.outvars if x in drawing and x in used]
    if times * sum(cast(Any, x.aval).size for x in drawn) > most_numbers:
        return lambda carry, turn: step(carry)

    # Only what the draws read is followed.
    foreseen = _needed(jaxpr, drawn, foreseen)

    def merged(own: dict[int, Array]) -> list[Array]:
        return [own.get(i, leaf) for i, leaf in enumerate(leaves)]

    def follow(own: dict[int, Array], _: Array) -> Any:
        results = _part(traced, outvars=[jaxpr.outvars[i] for i in foreseen])(merged(own))
        return dict(zip(foreseen, results, strict=True)), own

    turns = jnp.arange(times)
    _, history = jax.lax.scan(follow, {i: leaves[i] for i in foreseen}, turns)
    numbers = jax.vmap(lambda own, _: _part(traced, outvars=drawn)(merged(own)))(history, turns)

    def step_with_numbers(carry: T, turn: Array) -> T:
        own = [jax.lax.dynamic_index_in_dim(x, turn, 0, False, allow_negative_indices=False) for x in numbers]
        rest = _part(traced, invars=[*jaxpr.invars, *drawn], eqns=others)
        return jax.tree.unflatten(structure, rest([*jax.tree.leaves(carry), *own]))

    return step_with_numbers


def _foreseeable(jaxpr: Jaxpr, changed: list[int]) -> list[int]:
    """The integers of the carry, such as keys and counts, that depend only on each other and on constants."""
    own = [i for i in changed if jnp.issubdtype(cast(Any, jaxpr.invars[i].aval).dtype, jnp.integer)]
    while True:
        unknown = _downstream(jaxpr, [jaxpr.invars[i] for i in changed if i not in own])
        if (fewer := [i for i in own if unknown.isdisjoint(_variables([jaxpr.outvars[i]]))]) == own:
            return own
        own = fewer


def _drawing(jaxpr: Jaxpr, data: list[Any]) -> set[Any]:
    """The keys that do not depend on `data`, and all else that comes of them without it."""
    keys = [x for equation in jaxpr.eqns for x in equation.outvars if is_key(x.aval)]
    unknown = _downstream(jaxpr, data)
    found = _downstream(jaxpr, [key for key in keys if key not in unknown]) - unknown
    drawing: set[Any] = set()
    read: set[Any] = set()
    for equation in reversed(jaxpr.eqns):
        # A last change of form is free in the kernel that reads it, and kept ahead it would be a copy.
        is_free = equation.primitive.name in _FREE and read.isdisjoint(equation.outvars)
        if not is_free and not found.isdisjoint(equation.outvars):
            drawing.update(equation.outvars)
            read |= _variables(equation.invars)
    return drawing


def _needed(jaxpr: Jaxpr, results: list[Any], candidates: list[int]) -> list[int]:
    """The `candidates` among the inputs that `results` read, in this turn or through a later one."""
    own: list[int] = []
    while True:
        outputs = [*results, *(jaxpr.outvars[i] for i in own)]
        _, is_read = dce_jaxpr(jaxpr.replace(outvars=outputs), [True] * len(outputs))
        if (more := [i for i in candidates if is_read[i]]) == own:
            return own
        own = more


def _downstream(jaxpr: Jaxpr, sources: Iterable[Any]) -> set[Any]:
    reached = set(sources)
    for equation in jaxpr.eqns:
        # What has an effect must run in its own turn, as if it depended on everything.
        if equation.effects or not reached.isdisjoint(_variables(equation.invars)):
            reached.update(equation.outvars)
    return reached


def _part(traced: ClosedJaxpr, **changes: Sequence[Any]) -> Callable[[list[Array]], list[Array]]:
    jaxpr = traced.jaxpr.replace(**changes)
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    return lambda args: jaxpr_as_fun(traced.replace(jaxpr=jaxpr))(*args)


def _variables(atoms: Iterable[Any]) -> set[Any]:
    return {atom for atom in atoms if not isinstance(atom, Literal)}
