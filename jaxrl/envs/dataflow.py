"""A traced function as one flat list of equations, in which equal computations are the same variable."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.extend.core import JaxprEqn, Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.jaxprs import CALLS, is_key, scan_arity

# A loop that passes a flag on may repeat an action. Any other is physics, and stays as it is.
_MOST_TURNS = 64


class Dataflow:
    """`inputs` and `outputs` are pytrees of variables. Calls, branches and short loops are written out."""

    def __init__(self, function: Callable[..., Any], *args: Any):
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        self.equations: list[JaxprEqn] = []
        self._jaxpr, self._args = traced.jaxpr, jax.tree.leaves(args)
        self._seen: dict[Any, Any] = {}
        self._constants: dict[Var, Any] = {}
        self.inputs = jax.tree.unflatten(jax.tree.structure(args), traced.jaxpr.invars)
        self.outputs = jax.tree.unflatten(
            jax.tree.structure(shapes), self._inline(traced, traced.jaxpr.invars)
        )

    def add(self, equation: JaxprEqn, inputs: Sequence[Any]) -> list[Any]:
        """The results of `equation` on other inputs."""
        key = equation.primitive, tuple(equation.params.items()), tuple(map(id, inputs))
        if key not in self._seen or equation.effects:
            # Several equations may now take one key.
            inputs = [self._clone(x) if is_key(x.aval) else x for x in inputs]
            self._seen[key] = self._append(equation, inputs)
        return self._seen[key]

    def call(self, function: Callable[..., Any], *inputs: Any) -> list[Any]:
        return self._inline(jax.make_jaxpr(function)(*(x.aval for x in inputs)), inputs)

    def values(self, variables: Any) -> Any:
        """What a pytree of variables holds, for the arguments that were traced."""
        leaves, structure = jax.tree.flatten(variables)
        inputs = [*self._constants, *self._jaxpr.invars]
        jaxpr = self._jaxpr.replace(constvars=[], invars=inputs, outvars=leaves, eqns=self.equations)
        jaxpr = dce_jaxpr(jaxpr, [True] * len(leaves), instantiate=True)[0]
        return jax.tree.unflatten(structure, eval_jaxpr(jaxpr, [], *self._constants.values(), *self._args))

    def reach(self, sources: Sequence[Var]) -> Callable[[Any], set[Var]]:
        """A function that says on which of `sources` a pytree of variables depends."""
        bits = {id(source): 1 << index for index, source in enumerate(sources)}

        def joined(variables: Sequence[Any]) -> int:
            total = 0
            for variable in variables:
                total |= bits.get(id(variable), 0)
            return total

        for equation in self.equations:
            bits |= {id(x): joined([x, *equation.invars]) for x in equation.outvars}
        return lambda tree: {x for i, x in enumerate(sources) if joined(jax.tree.leaves(tree)) >> i & 1}

    def _inline(self, closed: Any, inputs: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        names = dict(zip(jaxpr.constvars, map(self._constant, jaxpr.constvars, closed.consts), strict=True))
        names |= dict(zip(jaxpr.invars, inputs, strict=True))

        def read(x: Any) -> Any:
            if isinstance(x, Literal):
                return self._seen.setdefault((x.aval, np.asarray(x.val).tobytes()), x)
            return names[x]

        for equation in jaxpr.eqns:
            results = self._write_out(equation, [read(x) for x in equation.invars])
            names.update(zip(equation.outvars, results, strict=True))
        return [read(x) for x in jaxpr.outvars]

    def _write_out(self, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return self._inline(params.get("jaxpr") or params["call_jaxpr"], inputs)
        if name == "cond" and not equation.effects:
            cases = [self._inline(branch, inputs[1:]) for branch in params["branches"]]
            return [self.call(jax.lax.select_n, inputs[0], *own)[0] for own in zip(*cases, strict=True)]
        if name == "scan" and 0 < params["length"] <= _MOST_TURNS and not params["reverse"]:
            body = params["jaxpr"]
            if any(kind.dtype == bool and kind.size == 1 for kind in body.out_avals):
                return self._unroll(body, inputs, params["length"], *scan_arity(equation))
        return self.add(equation, inputs)

    def _unroll(self, body: Any, inputs: list[Any], length: int, shared: int, carried: int) -> list[Any]:
        fixed, carry, scanned = inputs[:shared], inputs[shared : shared + carried], inputs[shared + carried :]
        rows = []
        for turn in range(length):
            own = self.call(lambda *arrays, turn=turn: [array[turn] for array in arrays], *scanned)
            results = self._inline(body, [*fixed, *carry, *own])
            carry = results[:carried]
            rows.append(results[carried:])
        return carry + [self.call(lambda *parts: jnp.stack(parts), *x)[0] for x in zip(*rows, strict=True)]

    def _append(self, equation: JaxprEqn, inputs: Sequence[Any]) -> list[Any]:
        outputs = [Var(x.aval) for x in equation.outvars]
        self.equations.append(equation.replace(invars=list(inputs), outvars=outputs))
        return outputs

    def _clone(self, key: Any) -> Var:
        return self._append(jax.make_jaxpr(jax.random.clone)(key.aval).eqns[0], [key])[0]

    def _constant(self, variable: Var, value: Any) -> Var:
        own = self._seen.setdefault(id(value), Var(variable.aval))
        self._constants[own] = value
        return own
