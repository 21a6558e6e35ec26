"""The kind of device that code is traced for. The fastest form of a loop or a product depends on it."""

import contextlib
import re
from typing import Any, NamedTuple

import jax

AMPERE = 80


class Hardware(NamedTuple):
    platform: str
    """"cpu", "gpu" or "tpu"."""
    kind: str
    capability: int | None = None
    """Of an NVIDIA GPU: 80 for an A100, and 90 for an H100."""

    @property
    def has_bfloat16(self) -> bool:
        return self.capability is None or self.capability >= AMPERE


# JAX's own caches of traces see this, as they see its configuration.
_ASSUMED = jax.make_user_context(None)


def current() -> Hardware:
    if _ASSUMED.value:
        return _ASSUMED.value
    device = jax.devices()[0]
    # AMD's cards have a name such as gfx942 here.
    version = re.fullmatch(r"(\d+)\.(\d)", str(getattr(device, "compute_capability", "")))
    return Hardware(device.platform, device.device_kind, int("".join(version.groups())) if version else None)


def is_cpu() -> bool:
    return current().platform == "cpu"


def assume(hardware: Hardware) -> contextlib.AbstractContextManager[Any]:
    """Inside, code takes the form that it has on `hardware`, whatever JAX is using."""
    return _ASSUMED(hardware)


def trace_settings() -> str:
    """Whatever changes a trace beside its function and arguments. A cache of traces must hold it."""
    return repr((current(), jax.config.values))
