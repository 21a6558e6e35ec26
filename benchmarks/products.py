"""How much of a workload's time is the least that its matrix products could take on this machine."""

import math
import timeit
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.benchmarking.workloads import Workload


def machine_rate(size: int = 2048) -> float:
    """Floating-point operations a second, in the best of some large products."""
    matrix, square = jax.random.normal(jax.random.key(0), (size, size)), jax.jit(lambda x: x @ x)
    return 2 * size**3 / min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=8))


def operations_per_step(work: Workload) -> float:
    algo = work.build(backend="xla")
    jaxpr = jax.make_jaxpr(algo.update)(jax.eval_shape(algo.init, jax.random.key(0))).jaxpr
    return _operations(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]) / algo.steps_per_update


def _operations(jaxpr: Jaxpr) -> int:
    """A choice counts as its cheaper side, and a loop of unknown length as one turn."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive is jax.lax.dot_general_p:
            left: Any = equation.invars[0].aval
            terms = math.prod(left.shape[axis] for axis in equation.params["dimension_numbers"][0][0])
            total += 2 * terms * equation.outvars[0].aval.size
        inner = [_operations(body) for body in jaxprs_in_params(equation.params)]
        is_choice = equation.primitive is jax.lax.cond_p
        total += min(inner) if is_choice else sum(inner) * equation.params.get("length", 1)
    return total
