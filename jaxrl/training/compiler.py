"""Compiling in the background, and only once for functions that come to the same program."""

import hashlib
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from jaxrl import hardware
from jaxrl.caches import Recent

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # This order hands fewer tiny kernels from thread to thread.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_GPU_OPTIONS = {
    # Joining two large products saves a launch, but copies their operands and results.
    "xla_gpu_dot_merger_threshold_mb": 32,
    # Hosts compile different programs, so none may wait for another's share of the tuning.
    "xla_gpu_shard_autotuning": False,
}
# On a CPU each holds some hundreds of memory maps, of which Linux allows a process 65,530.
_COMPILED = Recent[Future[Any]](48)
_THREADS = ThreadPoolExecutor(2)


def compiler_options() -> dict[str, Any]:
    """What `train` compiles with. Pass them to `jax.jit` to give your own loop the same speed."""
    if jax.config.read("jax_disable_most_optimizations"):
        return {}
    return dict({"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(hardware.current().platform, {}))


def compile_once(function: jax.stages.Traced, options: dict[str, Any], place: Hashable = None) -> Future[Any]:
    """The compiled `function`, for the devices that `place` stands for."""
    lowered = function.lower()
    text = lowered.as_text()
    if "callback" in text:
        # The text does not say which Python function is called.
        return _THREADS.submit(lowered.compile, options)
    key = hashlib.sha256(text.encode()).digest(), lowered.in_tree, lowered.out_tree, repr(options), place
    return _COMPILED.get(
        key, lambda: _THREADS.submit(lowered.compile, options), lambda x: not (x.done() and x.exception())
    )
