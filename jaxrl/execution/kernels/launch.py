"""Run generated source from inside `jit`: on a GPU, or in Triton's interpreter."""

import functools
import importlib.util
import math
import os
import zlib
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import hardware
from jaxrl.execution.kernels.compiler import ALIGNMENT, Source, compile_for, load


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def obstacle() -> str | None:
    """Why no kernel can run in this process, if there is a reason."""
    device = hardware.current()
    if device.capability is None and not is_interpreted():
        return f"the kernels need an NVIDIA GPU, and JAX is using a {device.platform.upper()}"
    if device.capability is not None and device.capability < hardware.AMPERE:
        return f"the kernels need an NVIDIA GPU from Ampere on, and a {device.kind} is older"
    if not importlib.util.find_spec("triton"):
        return 'Triton is not installed. In a clone of jaxrl, run: pip install ".[fused]"'
    return None


def launch(source: Source, inputs: Sequence[Array]) -> list[Array]:
    """The kernel's outputs. Under `vmap`, however nested, it is still one launch."""
    dtypes = [array.dtype.name for array in inputs] + [kind.dtype.name for kind in source.outputs]
    compiled = (
        None if is_interpreted() else compile_for(cast(int, hardware.current().capability), source, dtypes)
    )

    @jax.custom_batching.custom_vmap
    def members(*inputs: Array) -> list[Array]:
        count = len(inputs[0])
        types = [jax.ShapeDtypeStruct((count, *kind.shape), kind.dtype) for kind in source.outputs]
        call = _interpreted if compiled is None else functools.partial(_on_gpu, compiled)
        return list(call(source, count * source.programs, types, inputs[1:]))

    @members.def_vmap
    def merge(size: int, batched: Sequence[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        stacked = (
            x if own else jax.lax.broadcast(x, (size,)) for x, own in zip(inputs, batched, strict=True)
        )
        outputs = members(*(x.reshape(math.prod(x.shape[:2]), *x.shape[2:]) for x in stacked))
        return [x.reshape(size, len(x) // size, *x.shape[1:]) for x in outputs], [True] * len(outputs)

    # The first array only counts the members, as a kernel may have no inputs.
    return [output[0] for output in members(jnp.zeros(1), *(array[None] for array in inputs))]


def _on_gpu(compiled: Any, source: Source, programs: int, outputs: list[Any], inputs: Sequence[Array]) -> Any:
    """By the launcher for Triton's code that JAX's CUDA plug-in has."""
    from jaxlib import gpu_triton

    facts, code = compiled.metadata, compiled.asm
    kernel = gpu_triton.TritonKernel(
        facts.name,
        facts.num_warps,
        facts.num_ctas,
        facts.shared,
        code["ptx"],
        code["ttir"],
        facts.target.arch,
    )
    arrays = [gpu_triton.create_array_parameter(0, ALIGNMENT) for _ in (*inputs, *outputs)]
    call = gpu_triton.TritonKernelCall(kernel, programs, 1, 1, arrays).to_proto(source.name, b"")
    return jax.ffi.ffi_call(
        "triton_kernel_call",
        outputs,
        input_output_aliases=source.aliases,
        custom_call_api_version=2,
        legacy_backend_config=cast(str, zlib.compress(call)),
    )(*inputs)


def _interpreted(source: Source, programs: int, outputs: list[Any], inputs: Sequence[Array]) -> Any:
    from jaxrl.execution.kernels.interpreter import interpret

    run = functools.partial(interpret, load(source.text), source.name, programs, outputs, source.aliases)
    return jax.pure_callback(run, outputs, *inputs)
