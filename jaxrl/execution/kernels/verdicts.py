"""What `jaxrl bench` found of each kernel, kept for one GPU model and one set of versions."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import platformdirs

from jaxrl import files, hardware
from jaxrl.errors import ConfigError
from jaxrl.execution.kernels.forms import Blocks

FORMAT_VERSION = 1


class Finding(NamedTuple):
    kernel: str
    fault: str | None = None
    """How it failed its checks, if it did."""
    speedup: float | None = None
    """Steps per second with this kernel over those without it."""
    blocks: Blocks | None = None
    """Its fastest form."""

    @property
    def is_known(self) -> bool:
        return self.fault is not None or self.speedup is not None


Verdict = tuple[Finding, ...]

_ASSUMED = jax.make_user_context(None)


def current() -> Verdict | None:
    if _ASSUMED.value is not None:
        return _ASSUMED.value
    if hardware.current().capability is None or not (file := path()).exists():
        return None
    with files.reading(file, "verdict. Run `jaxrl bench` to replace it"):
        rows = json.loads(file.read_text())["kernels"]
        return tuple(Finding(**row | {"blocks": row["blocks"] and Blocks(*row["blocks"])}) for row in rows)


def assume(verdict: Verdict) -> contextlib.AbstractContextManager[Any]:
    """Inside, `verdict` stands in for the stored one."""
    return _ASSUMED(verdict)


def store(verdict: Verdict) -> Path:
    """A kernel whose trial did not finish keeps its earlier finding."""
    earlier: dict[str, Finding] = {}
    with contextlib.suppress(ConfigError):
        earlier = {finding.kernel: finding for finding in current() or ()}
    findings = (x if x.is_known else earlier.get(x.kernel, x) for x in verdict)
    content = _subject() | {"kernels": [finding._asdict() for finding in findings]}
    files.write_text(path(), json.dumps(content, indent=2))
    return path()


def path() -> Path:
    name = hashlib.sha256(json.dumps(_subject()).encode()).hexdigest()[:16]
    return platformdirs.user_data_path("jaxrl") / "verdicts" / f"{name}.json"


def _subject() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "gpu": hardware.current().kind, "versions": _versions()}


@functools.cache
def _versions() -> dict[str, str]:
    """The generator counts by its text, which can change while jaxrl's version does not."""
    generator = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    libraries = {name: importlib.metadata.version(name) for name in ("jaxrl", "jax", "jaxlib", "triton")}
    return libraries | {"generator": hashlib.sha256(generator).hexdigest()[:16]}
