"""Run generated source from inside `jit`: on a GPU by jax-triton, or in Triton's interpreter."""

import functools
import hashlib
import importlib.util
import linecache
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Source(NamedTuple):
    """A module that defines the kernel `name`, and how to run it for one member."""

    name: str
    text: str
    programs: int
    warps: int
    outputs: tuple[jax.ShapeDtypeStruct, ...]
    zeroed: tuple[int, ...]


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def obstacle() -> str | None:
    """Why no kernel can run in this process, if there is a reason."""
    if not is_interpreted() and "cuda" not in str(jax.devices()[0]).lower():
        return f"the kernels need an NVIDIA GPU, and JAX is using a {jax.default_backend().upper()}"
    if not all(map(importlib.util.find_spec, ["triton"] if is_interpreted() else ["triton", "jax_triton"])):
        return 'Triton is not installed. In a clone of jaxrl, run: pip install ".[fused]"'
    return None


def has_large_shared_memory() -> bool:
    """Data-centre GPUs have over 160 KB for each program, and the others 99 KB."""
    return getattr(jax.devices()[0], "compute_capability", "9.0") in ("8.0", "9.0", "10.0", "10.3")


def launch(source: Source, inputs: Sequence[Array]) -> list[Array]:
    """The kernel's outputs. Under `vmap`, however nested, it is still one launch."""

    @jax.custom_batching.custom_vmap
    def members(*inputs: Array) -> list[Array]:
        count = len(inputs[0])
        types = [jax.ShapeDtypeStruct((count, *kind.shape), kind.dtype) for kind in source.outputs]
        return list(_call(source, inputs[1:], types, count * source.programs))

    @members.def_vmap
    def merge(size: int, batched: Sequence[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        stacked = (
            x if own else jax.lax.broadcast(x, (size,)) for x, own in zip(inputs, batched, strict=True)
        )
        outputs = members(*(x.reshape(math.prod(x.shape[:2]), *x.shape[2:]) for x in stacked))
        return [x.reshape(size, len(x) // size, *x.shape[1:]) for x in outputs], [True] * len(outputs)

    # The first array only counts the members, as a kernel may have no inputs.
    return [output[0] for output in members(jnp.zeros(1), *(array[None] for array in inputs))]


@functools.lru_cache(maxsize=64)
def load(text: str) -> dict[str, Any]:
    """The globals of generated source. Its name follows from its text, so compilation caches work."""
    filename = f"<jaxrl kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    # Triton reads a function's source through `inspect`.
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    names: dict[str, Any] = {"__name__": "jaxrl.kernels.generated"}
    exec(compile(text, filename, "exec"), names)
    return names


def _call(source: Source, inputs: Sequence[Array], outputs: list[Any], programs: int) -> Sequence[Array]:
    if is_interpreted():
        from jaxrl.kernels.interpreter import interpret

        run = functools.partial(interpret, load(source.text), source.name, programs, outputs, source.zeroed)
        return jax.pure_callback(run, outputs, *inputs)

    import jax_triton

    return jax_triton.triton_call(
        *inputs,
        kernel=load(source.text)[source.name],
        out_shape=outputs,
        grid=programs,
        name=source.name,
        num_warps=source.warps,
        num_stages=1,
        zeroed_outputs=source.zeroed,
    )
