"""Traces kept on disk, so that a repeated command neither traces nor lowers its program again.

JAX's own cache is looked up by the lowered program. Here the key is what goes into a trace: the files of
the code, the settings and JAX's configuration. That holds only where none of the user's code runs, so only
the command turns this on.
"""

import contextlib
import functools
import gzip
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import platformdirs
import psutil

from jaxrl import caches, files, hardware
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.algorithms.sharing import fixed_settings
from jaxrl.envs.adapter import Env
from jaxrl.envs.names import names_code

_MOST_FILES = 1024
# Of files' times, and of the time at which a process began.
_CLOCK_ERROR = 2.0


class Kept(NamedTuple):
    """What is kept of one trace. With no `key`, nothing is."""

    key: str | None = None

    def under(self, *more: object, env: Env | None = None) -> "Kept":
        """For a part that also depends on these, which their `repr` must state in full."""
        if self.key is None or (env and not _is_named(env)):
            return Kept()
        own = env and (env.name, env.arguments, env.info_metrics, env.critic_only)
        return Kept(repr((self.key, more, own)))

    def fact(self, find: Callable[[], Any]) -> Any:
        """What `find` gives, which is plain data."""
        return json.loads(self._content(lambda: json.dumps(find()).encode()))

    def function(self, function: Callable[..., Any], types: tuple, results: Any) -> Callable[..., Any]:
        """`function`, for arguments of these `types`. Its results have the structure of `results`."""
        if self.key is None:
            return function
        leaves, structure = jax.tree.flatten(types)

        def flat(*leaves: Any) -> list:
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

        # A first run takes this way too, so that JAX's cache gets the very program that the next asks for.
        content = self._content(lambda: jax.export.export(jax.jit(flat))(*leaves).serialize())
        call = jax.export.deserialize(bytearray(content)).call

        @functools.wraps(function)
        def kept(*given: Any) -> Any:
            return jax.tree.unflatten(jax.tree.structure(results), call(*jax.tree.leaves(given)))

        return kept

    def _content(self, make: Callable[[], bytes | bytearray]) -> bytes | bytearray:
        if self.key is None:
            return make()
        path = _folder() / f"{hashlib.sha256(self.key.encode()).hexdigest()}.gz"
        # gzip has a checksum, so a damaged file is made again, as a missing one is.
        with contextlib.suppress(OSError, EOFError, zlib.error):
            if content := gzip.decompress(path.read_bytes()):
                return content
        made = make()
        with contextlib.suppress(OSError):
            with files.replacing(path) as file:
                file.write(gzip.compress(made, compresslevel=1))
            for old in sorted(path.parent.glob("*.gz"), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()
        return made


def kept_for(algo: Algorithm, inputs: Collection[tuple[str, Any]]) -> Kept:
    """`inputs` are the names and types of the values that the program takes, whatever they are."""
    is_wanted = caches.keeps_traces and jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
    # A host that skipped a step which the others take could leave them waiting.
    if not is_wanted or jax.distributed.is_initialized() or algo.backend.uses_kernels:
        return Kept()
    if (fixed := fixed_settings(algo)) is None:
        return Kept()
    variables = sorted(x for x in os.environ.items() if x[0].startswith(("JAX_", "XLA_", "FLAX_")))
    running = algo.backend.name, hardware.trace_settings(), variables
    return Kept(_code()).under(algo.name, fixed, inputs, running, env=algo.env)


def _folder() -> Path:
    return platformdirs.user_cache_path("jaxrl") / "traces"


def _is_named(env: Env) -> bool:
    """A constructor's argument may name a file, and the host's steps are calls into Python."""
    return env.kwargs == {} and env.arguments is not None and not (env.host or names_code(env.name))


@functools.cache
def _code() -> str | None:
    """A digest of the files of jaxrl and of every loaded module; None if one has changed in this process."""
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = sorted({*filter(None, loaded), *map(str, Path(files.__file__).parent.rglob("*.py"))})
    try:
        stamps = [(x.st_size, x.st_mtime, x.st_ctime) for x in map(os.stat, paths)]
    except OSError:
        return None
    if max(max(times) for _, *times in stamps) > psutil.Process().create_time() - _CLOCK_ERROR:
        return None
    return hashlib.sha256(repr((sys.version, paths, stamps)).encode()).hexdigest()
