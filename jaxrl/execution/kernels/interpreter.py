"""Triton's CPU interpreter on NumPy arrays, for checking kernels where there is no GPU.

As it comes, it takes only PyTorch tensors, and lacks the maths library and bfloat16 products.
"""

import dataclasses
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
import triton.language as tl
from triton.runtime import interpreter

from jaxrl.execution.kernels.elementwise import LIBRARY

# The interpreter patches Triton's globals while it runs.
_ONE_AT_A_TIME = threading.Lock()
_FUNCTIONS = {
    **{name: getattr(np, name) for name in (*LIBRARY, "atan2", "nextafter", "pow", "fmod", "rint")},
    "erfinv": scipy.special.erfinv,
    "round": lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)),
}


def _library_function(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        shaped = max(args, key=lambda arg: (arg.handle.data.size, len(arg.shape)))
        result = function(*(arg.handle.data for arg in args)).astype(np.float32)
        kind = tl.block_type(tl.float32, list(result.shape)) if shaped.shape else tl.float32
        return tl.tensor(interpreter.TensorHandle(result, tl.float32), kind)

    return call


class _Builder(interpreter.InterpreterBuilder):
    def binary_op(self, *args: Any) -> Any:
        # It labels a comparison with its operands' type, which a later broadcast would cast it to.
        result = super().binary_op(*args)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def cast_impl(self, source: Any, kind: Any) -> Any:
        if kind.scalar != tl.bfloat16:
            return super().cast_impl(source, kind)
        return interpreter.TensorHandle(source.data.astype(jnp.bfloat16).view(np.uint16), tl.bfloat16)

    def create_dot(self, left: Any, right: Any, *rest: Any) -> Any:
        return super().create_dot(self.cast_impl(left, tl.float32), self.cast_impl(right, tl.float32), *rest)


class _Executor(interpreter.GridExecutor):
    def _init_args_hst(self, args: Any, kwargs: Any) -> Any:
        return args, kwargs

    def _restore_args_dev(self, *_: Any) -> None:
        pass


_BUILDER = interpreter.interpreter_builder
_BUILDER.__class__ = _Builder
# Random bits overflow on purpose.
_BUILDER.options = dataclasses.replace(_BUILDER.options, sanitize_overflow=False)
_LIBDEVICE = types.SimpleNamespace(**{name: _library_function(f) for name, f in _FUNCTIONS.items()})


def interpret(
    module: dict[str, Any],
    name: str,
    programs: int,
    results: Sequence[Any],
    aliases: Mapping[int, int],
    *inputs: Any,
) -> list[np.ndarray]:
    # What a kernel fails to write must not pass for a result.
    outputs = [np.full(result.shape, 77, result.dtype) for result in results]
    for initial, output in aliases.items():
        outputs[output][...] = inputs[initial]
    arrays = [*(np.array(array, order="C") for array in inputs), *outputs]
    pointers = [types.SimpleNamespace(dtype=a.dtype.name, data_ptr=lambda a=a: a.ctypes.data) for a in arrays]
    with _ONE_AT_A_TIME, np.errstate(all="ignore"):
        module["libdevice"] = _LIBDEVICE
        _Executor(module[name].rewrite(), module[name].arg_names, (programs,))(*pointers)
    return outputs
