"""From generated source to a GPU's code, which must fit the card. It takes no GPU."""

import functools
import hashlib
import linecache
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import platformdirs

from jaxrl.execution.kernels.code import Untranslatable

# Bytes for one program. Other cards from Ampere on have the least.
_SHARED_MEMORY = {80: 166_912, 87: 166_912, 90: 232_448, 100: 232_448, 103: 232_448}
_LEAST_SHARED_MEMORY = 101_376
# A kernel that asks a Blackwell card for more of these hangs it.
_TENSOR_MEMORY_COLUMNS = 512
_POINTERS = {"float32": "*fp32", "bool": "*i1"} | {
    f"{kind}{bits}": f"*{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
ALIGNMENT = 16
"""XLA puts every array at a multiple of this many bytes, which allows wide loads."""


class DoesNotFit(Untranslatable):
    """The kernel is right, but not in this form on this card."""


class Source(NamedTuple):
    """A module that defines the kernel `name`, and how to run it for one member."""

    name: str
    text: str
    programs: int
    warps: int
    outputs: tuple[jax.ShapeDtypeStruct, ...]
    aliases: dict[int, int]
    """Inputs, each with the output that starts as it."""


def shared_memory(capability: int) -> int:
    return _SHARED_MEMORY.get(capability, _LEAST_SHARED_MEMORY)


def compile_for(capability: int, source: Source, dtypes: Sequence[str]) -> Any:
    """Triton's compiled kernel for arguments of these types. Triton keeps it on disk."""
    import triton
    from triton.backends.compiler import GPUTarget

    kernel = load(source.text)[source.name]
    signature = {name: _POINTERS[dtype] for name, dtype in zip(kernel.arg_names, dtypes, strict=True)}
    aligned = {(index,): [["tt.divisibility", ALIGNMENT]] for index in range(len(dtypes))}
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(platformdirs.user_cache_path("jaxrl") / "triton")
        compiled = triton.compile(
            triton.compiler.ASTSource(kernel, signature, attrs=aligned),
            GPUTarget("cuda", capability, 32),
            {"num_warps": source.warps, "num_stages": 1, "enable_fp_fusion": True},
        )
    needs = (
        (compiled.metadata.shared, shared_memory(capability), "bytes of shared memory"),
        (compiled.metadata.tmem_size or 0, _TENSOR_MEMORY_COLUMNS, "columns of tensor memory"),
    )
    for needed, limit, what in needs:
        if needed > limit:
            raise DoesNotFit(f"it needs {needed:,} {what}, and this GPU has {limit:,}")
    return compiled


@functools.lru_cache(maxsize=64)
def load(text: str) -> dict[str, Any]:
    """The globals of generated source. Its name follows from its text, so compilation caches work."""
    filename = f"<jaxrl kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    # Triton reads a function's source through `inspect`.
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    names: dict[str, Any] = {"__name__": "jaxrl.execution.kernels.generated"}
    exec(compile(text, filename, "exec"), names)
    return names
