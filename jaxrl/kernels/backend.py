"""Which parts of an update run as kernels, and why the others do not."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from jaxrl.errors import ConfigError, unknown_name
from jaxrl.kernels.code import Untranslatable
from jaxrl.kernels.launch import obstacle

BACKENDS = ("auto", "xla", "fused")
FUSED = "fused"
# Kernels that have never run on hardware must not be the default. `benchmarks.fused` is the trial.
MEASURED_ON_A_GPU = False

_ACTIVE: contextvars.ContextVar["Backend | None"] = contextvars.ContextVar("backend", default=None)


class Backend:
    """One algorithm's choice. Tracing inside `active()` fills its `report`."""

    def __init__(self, name: str):
        if name not in BACKENDS:
            raise unknown_name("backend", name, BACKENDS)
        reason = "backend='xla' was asked for" if name == "xla" else obstacle()
        if name == FUSED and reason:
            raise ConfigError(f"backend='fused' cannot run here: {reason}.")
        if name == "auto" and not reason and not MEASURED_ON_A_GPU:
            reason = "the kernels are unmeasured, so they run only with backend='fused'"
        self.name, self.uses_kernels = name, reason is None
        self.report: dict[str, str] = {"all": f"xla: {reason}"} if reason else {}
        """Each part, with "fused", or "xla" and the reason."""

    def active(self) -> contextlib.AbstractContextManager[None]:
        return _setting(self if self.uses_kernels else None)

    def attempt(self, part: str, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            # Whatever the kernel's own functions call is translated with them.
            with _setting(None):
                result = kernel(*args, **options)
        except Untranslatable as error:
            if self.name == FUSED and part != "optimizer":
                raise ConfigError(f"backend='fused' cannot run the {part}: {error}.") from None
            self.report[part] = f"xla: {error}"
            return None
        self.report.setdefault(part, FUSED)
        return result


def active_backend() -> Backend | None:
    return _ACTIVE.get()


def attempt(part: str, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`kernel(*args, **options)`, or None if XLA is to run this `part`."""
    backend = _ACTIVE.get()
    return backend and backend.attempt(part, kernel, *args, **options)


@contextlib.contextmanager
def _setting(backend: Backend | None) -> Iterator[None]:
    token = _ACTIVE.set(backend)
    try:
        yield
    finally:
        _ACTIVE.reset(token)
