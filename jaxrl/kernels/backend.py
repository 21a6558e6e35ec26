"""Which parts of an update run as kernels, and why the others do not."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl import hardware
from jaxrl.errors import ConfigError, find_name
from jaxrl.kernels import verdicts
from jaxrl.kernels.code import Untranslatable
from jaxrl.kernels.forms import FORMS, Choice
from jaxrl.kernels.launch import obstacle

BACKENDS = ("auto", "xla", "fused")
FUSED = "fused"
_UNTRIED = "`jaxrl bench` has not tried the kernels on this GPU with these versions"

_ACTIVE: contextvars.ContextVar["Backend | None"] = contextvars.ContextVar("backend", default=None)


class Backend:
    """One algorithm's choice. Tracing inside `active()` fills its `report`."""

    def __init__(self, name: str):
        name = find_name("backend", name, BACKENDS)
        reason = "backend='xla' was asked for" if name == "xla" else obstacle()
        if name == FUSED and reason:
            raise ConfigError(f"backend='fused' cannot run here: {reason}.")
        verdict = None if reason else verdicts.current()
        self.choice = _choice(verdict or (), proven_only=name == "auto")
        if name == "auto" and verdict is None:
            reason = reason or _UNTRIED
            if (hardware.current().capability or 0) >= hardware.AMPERE:
                _say_once(
                    f"jaxrl is using XLA alone, as {reason}. `jaxrl bench` turns on its faster kernels."
                )
        elif name == "auto" and self.choice.barred.keys() == FORMS.keys():
            reason = "`jaxrl bench` found no kernel right and faster on this GPU"
        self.name, self.uses_kernels = name, reason is None
        self.report: dict[str, str] = {"all": f"xla: {reason}"} if reason else {}
        """Each part, with "fused", or "xla" and the reason."""

    def active(self) -> contextlib.AbstractContextManager[None]:
        return _setting(self if self.uses_kernels else None)

    def attempt(self, part: str, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            # Whatever the kernel's own functions call is translated with them.
            with _setting(None):
                result = kernel(*args, choice=self.choice, **options)
        except Untranslatable as error:
            if self.name == FUSED and part != "optimizer":
                raise ConfigError(f"backend='fused' cannot run the {part}: {error}.") from None
            self.report[part] = f"xla: {error}"
            return None
        # The optimiser has a second form, which mends the failure of its first.
        self.report[part] = FUSED if part == "optimizer" else self.report.get(part, FUSED)
        return result

    def report_the_rest(self, update: Jaxpr) -> None:
        """Report any products that a traced update leaves outside the kernels, if nothing explains them."""
        update = dce_jaxpr(update, [True] * len(update.outvars))[0]
        if set(self.report.values()) <= {FUSED} and _has_products(update):
            self.report["rest"] = "xla: some matrix products, such as a natural gradient's, have no kernel"


def active_backend() -> Backend | None:
    return _ACTIVE.get()


def attempt(part: str, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`kernel(*args, **options)`, or None if XLA is to run this `part`."""
    backend = _ACTIVE.get()
    return backend and backend.attempt(part, kernel, *args, **options)


def leave_to_xla(*parts: str, reason: str) -> None:
    """Report parts that have no kernel to attempt."""
    if backend := _ACTIVE.get():
        backend.report |= dict.fromkeys(parts, f"xla: {reason}")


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


@contextlib.contextmanager
def _setting(backend: Backend | None) -> Iterator[None]:
    token = _ACTIVE.set(backend)
    try:
        yield
    finally:
        _ACTIVE.reset(token)
