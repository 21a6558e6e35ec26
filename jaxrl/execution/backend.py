"""The choice between XLA and the kernels. Collectors and learners get it as `settings.backend`."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
from chex import ArrayTree
from jax.extend.core import Jaxpr, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl import hardware
from jaxrl.errors import ConfigError, find_name
from jaxrl.execution import xla
from jaxrl.execution.kernels import descent, rows, verdicts
from jaxrl.execution.kernels.code import Untranslatable
from jaxrl.execution.kernels.forms import FORMS, Choice
from jaxrl.execution.kernels.launch import obstacle
from jaxrl.execution.plain import RowLoss

BACKENDS = ("auto", "xla", "fused")
FUSED = "fused"
_UNTRIED = "`jaxrl bench` has not tried the kernels on this GPU with these versions"


@dataclasses.dataclass(unsafe_hash=True)
class Backend:
    """Runs a batch in the ways that `plain` defines. This one leaves them all to XLA."""

    name: str = "xla"
    report: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """Each part that has been traced, with "fused", or "xla" and the reason."""

    uses_kernels = False
    shares_weights = False
    """Whether all rows of a batch must use the same weights."""

    map_rows = staticmethod(xla.map_rows)
    scan_rows = staticmethod(xla.scan_rows)
    scan_sums = staticmethod(xla.scan_sums)
    play_rows = staticmethod(xla.play_rows)
    descend = staticmethod(xla.descend)


XLA = Backend()


class Fused(Backend):
    """Runs each part as a kernel if it translates, and otherwise on XLA."""

    uses_kernels = shares_weights = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, name: str, choice: Choice):
        self.name, self.report, self.choice = name, {}, choice

    def map_rows(self, function: Callable, batch: ArrayTree) -> Any:
        fused = self._attempt("values", rows.map_rows, function, batch)
        return xla.map_rows(function, batch) if fused is None else fused

    def scan_rows(self, *args: Any) -> Any:
        return self._attempt("rollout", rows.scan_rows, *args) or xla.scan_rows(*args)

    def scan_sums(self, step: Callable, start: ArrayTree, terms: ArrayTree, *, reverse: bool = False) -> Any:
        scan = functools.partial(rows.scan_rows, reverse=reverse, name="returns")
        fused = jax.tree.leaves(start)[0].ndim == 1 and self._attempt("returns", scan, step, start, terms)
        return fused or xla.scan_sums(step, start, terms, reverse=reverse)

    def play_rows(self, *args: Any) -> Any:
        return self._attempt("rollout", rows.play_rows, *args) or xla.play_rows(*args)

    def descend(
        self, loss: RowLoss, advance: Callable, carry: Any, minibatches: Any, elementwise: bool
    ) -> Any:
        descend = functools.partial(descent.descend, attempt=functools.partial(self._attempt, "optimizer"))
        args = loss, advance, carry, minibatches
        return self._attempt("gradient", descend, *args) or xla.descend(*args, elementwise)

    def prepare(self, update: Callable, example: ArrayTree) -> Callable:
        """`update`, traced now on an `example`. That fills the report, and refuses what cannot be fused."""
        jitted = jax.jit(update)

        def replay(state: ArrayTree) -> Any:
            # The kernels are generated once, yet the caller's trace has each equation, with its source line.
            traced = jitted.trace(state)
            results = jaxpr_as_fun(traced.jaxpr)(*jax.tree.leaves(state))
            return jax.tree.unflatten(jax.tree.structure(traced.out_info), results)

        jaxpr = jax.make_jaxpr(replay)(example).jaxpr
        if self.name == FUSED and FUSED not in self.report.values():
            raise ConfigError("backend='fused' cannot run this algorithm: it uses no part that has a kernel.")
        if {*self.report.values()} <= {FUSED} and _has_products(
            dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]
        ):
            self.report["rest"] = "xla: natural gradients, and gradients from replay, have no kernel"
        return replay

    def _attempt(self, part: str, kernel: Callable, *args: Any) -> Any:
        """`kernel(*args)`, or None if XLA is to run this `part`."""
        try:
            result = kernel(*args, choice=self.choice)
        except Untranslatable as error:
            if self.name == FUSED and part != "optimizer":
                raise ConfigError(f"backend='fused' cannot run the {part}: {error}.") from None
            self.report[part] = f"xla: {error}"
            return None
        # The optimiser has a second form, which mends the failure of its first.
        self.report[part] = FUSED if part == "optimizer" else self.report.get(part, FUSED)
        return result


def choose_backend(name: str) -> Backend:
    """The back end that `name` asks for, on this machine."""
    name = find_name("backend", name, BACKENDS)
    reason = "backend='xla' was asked for" if name == "xla" else obstacle()
    if name == FUSED and reason:
        raise ConfigError(f"backend='fused' cannot run here: {reason}.")
    verdict = None if reason else verdicts.current()
    choice = _choice(verdict or (), proven_only=name == "auto")
    if name == "auto" and verdict is None:
        reason = reason or _UNTRIED
        if (hardware.current().capability or 0) >= hardware.AMPERE:
            _say_once(f"jaxrl is using XLA alone, as {reason}. `jaxrl bench` turns on its faster kernels.")
    elif name == "auto" and choice.barred.keys() == FORMS.keys():
        reason = "`jaxrl bench` found no kernel right and faster on this GPU"
    return Backend(name, {"all": f"xla: {reason}"}) if reason else Fused(name, choice)


def _choice(verdict: verdicts.Verdict, *, proven_only: bool) -> Choice:
    findings = {finding.kernel: finding for finding in verdict}
    barred = {}
    for kernel in FORMS:
        finding = findings.get(kernel, verdicts.Finding(kernel))
        if finding.fault:
            barred[kernel] = f"the {kernel} kernel failed `jaxrl bench` on this GPU ({finding.fault})"
        elif proven_only and not (finding.speedup or 0) > 1:
            barred[kernel] = f"`jaxrl bench` did not find the {kernel} kernel faster on this GPU"
    return Choice({kernel: finding.blocks for kernel, finding in findings.items() if finding.blocks}, barred)


def _has_products(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive.name in ("dot_general", "conv_general_dilated")
        or any(map(_has_products, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("jaxrl").warning(message)
