"""What a `step` does at an episode's end, read from its dataflow.

A step restarts by choosing on its flags. With those flags held false, the same equations give the
episode's true final observation, as every wrapper would have changed it.
"""

import re
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jaxrl.envs.dataflow import Dataflow
from jaxrl.envs.info import as_arrays

FINAL = "final_observation"
_RESHAPES = ("convert_element_type", "reshape", "squeeze", "broadcast_in_dim", "stop_gradient", "copy")
_UNIONS = ("or", "max", "add", "select_n")
_CLOCK_NAMES = re.compile(r"time|step|count|elapsed|^\W*(t|\d+)\W*$", re.IGNORECASE)


class Ending:
    """Of `step(key, state, action, params)`, which gives gymnax 1's six values.

    Its attributes are variables of `flow`. A *cause* is a condition that alone sets a flag.
    """

    def __init__(self, step: Callable[..., Any], *args: Any):
        def with_final_apart(*args: Any) -> Any:
            *result, info = step(*args)
            info = as_arrays(info)
            return *result, info.pop(FINAL, None), info

        self.flow = Dataflow(with_final_apart, *args)
        self.observation, self._state, _, *flags, self.claimed, self.info = self.flow.outputs
        self._equations = list(self.flow.equations)
        held, self.causes = self._flags_behind(flags)
        self._reach = self.flow.reach([*jax.tree.leaves(self.flow.inputs), *self.causes])
        self._unended = self._with_false(held)
        self.final = self._going_on(self.observation)

    @property
    def shows_restart(self) -> bool:
        return not _same(self.final, self.observation)

    @property
    def claim_is_right(self) -> bool:
        """Whether `info` holds the observation that the step gives when its episode goes on."""
        is_of_next_episode = self.shows_restart and _same(self.claimed, self.observation)
        return _same(self._going_on(self.claimed), self.final) and not is_of_next_episode

    @property
    def claim_is_of_a_layer(self) -> bool:
        """Whether `info` holds the observation of some layer, with or without that layer's restart."""
        layers = {id(new) for old, new in self._unended.items() if new is not old}
        return any(id(leaf) in layers for leaf in jax.tree.leaves(self._going_on(self.claimed)))

    def restarts_after(self, cause: Var) -> bool:
        """Whether `cause` replaces the observation, and some of the state that it was found from."""
        _, old_state, action, _ = self.flow.inputs
        seen, read = self._reach(self.observation), self._reach(cause)
        pairs = zip(*map(jax.tree.leaves, (old_state, self._state)), strict=True)
        renewed = [cause in self._reach(new) for old, new in pairs if old in read]
        is_blind = not seen.intersection(jax.tree.leaves((old_state, action)))
        return (cause in seen or is_blind) and (any(renewed) or not renewed)

    def is_clock(self, cause: Var) -> bool:
        """Whether `cause` compares a count of steps with a number that is written in."""
        read = self._reach(cause) - {cause}
        return any(
            read == {leaf} and _CLOCK_NAMES.search(jax.tree_util.keystr(path[-1:]))
            for path, leaf in jax.tree.leaves_with_path(self.flow.inputs[1])
        )

    def _going_on(self, variables: Any) -> Any:
        return jax.tree.map(lambda x: x if isinstance(x, Literal) else self._unended.get(x, x), variables)

    def _flags_behind(self, flags: list[Any]) -> tuple[set[Var], list[Var]]:
        """Every variable that is false while `flags` are, and the causes among them."""
        makers = {id(x): equation for equation in self._equations for x in equation.outvars}

        def is_negation(variable: Any) -> bool:
            name = equation.primitive.name if (equation := makers.get(id(variable))) else ""
            return name == "not" or bool(equation and name in _RESHAPES and is_negation(equation.invars[0]))

        def parts(variable: Any) -> list[Any]:
            """Flags of which `variable` is the union, at most."""
            if (equation := makers.get(id(variable))) is None:
                return []
            name, inputs = equation.primitive.name, cast(list[Any], equation.invars)
            if name == "and":
                # As in `done & ~timed_out`.
                plain = [x for x in inputs if not is_negation(x)]
                return plain if len(plain) == 1 else []
            if name in ("ne", "gt") and isinstance(inputs[1], Literal):
                inputs = inputs[:1]
            elif name not in _RESHAPES + _UNIONS:
                return []
            inputs = [x for x in inputs[name == "select_n" :] if not isinstance(x, Literal)]
            return (
                inputs if all(x.aval.size == 1 and (x.aval.dtype == bool or parts(x)) for x in inputs) else []
            )

        held: dict[Var, bool] = {}
        waiting = list(flags)
        while waiting:
            if not isinstance(variable := waiting.pop(), Literal) and variable not in held:
                waiting += (own := parts(variable))
                held[variable] = not own
        varies = self.flow.reach(jax.tree.leaves(self.flow.inputs))
        return set(held), [x for x, is_cause in held.items() if is_cause and varies(x)]

    def _with_false(self, held: set[Var]) -> dict[Var, Any]:
        """What stands for each variable if those `held` are false."""
        names: dict[Var, Any] = {}
        known: dict[Var, bool | None] = {}

        def truth(x: Any) -> bool | None:
            return (
                (bool(x.val) if np.size(x.val) == 1 and x.val in (0, 1) else None)
                if isinstance(x, Literal)
                else known.get(x)
            )

        for equation in self._equations:
            inputs = [x if isinstance(x, Literal) else names.get(x, x) for x in equation.invars]
            if equation.primitive.name == "select_n" and (case := truth(equation.invars[0])) is not None:
                results = [inputs[1 + case]]
            elif _same(inputs, list(equation.invars)) or equation.effects:
                results = list(equation.outvars)
            else:
                results = self.flow.add(equation, inputs)
            for old, new in zip(equation.outvars, results, strict=True):
                names[old] = self.flow.call(jnp.zeros_like, old)[0] if old in held else new
                known[old] = False if old in held else _truth_of(equation, list(map(truth, equation.invars)))
        return names


def _truth_of(equation: JaxprEqn, inputs: list[bool | None]) -> bool | None:
    name = equation.primitive.name
    if name in ("or", "and"):
        decisive = name == "or"
        return decisive if decisive in inputs else None if None in inputs else not decisive
    if name == "not" and inputs[0] is not None:
        return not inputs[0]
    return inputs[0] if name in _RESHAPES else None


def _same(first: Any, second: Any) -> bool:
    """Whether two pytrees hold the very same variables."""
    return jax.tree.map(id, first) == jax.tree.map(id, second)
