"""The compiled functions that start, advance and evaluate all of a cohort's members, on their devices."""

import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl import hardware, ops
from jaxrl.training.blocks import Carry
from jaxrl.training.layout import Layout
from jaxrl.training.tracing import Evaluation, TracedAlgorithm

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # This order hands fewer tiny kernels from thread to thread.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # As fast as the default level on these programs, and a quarter quicker to compile.
    "xla_backend_optimization_level": 1,
}
# Joining two large products saves a launch, but copies their operands and results.
_GPU_OPTIONS = {"xla_gpu_dot_merger_threshold_mb": 32}
_LARGE_NETWORK = 2**17
_COMPILER = ThreadPoolExecutor(2)


def compiler_options() -> dict[str, Any]:
    """What `train` compiles with. Pass them to `jax.jit` to give your own loop the same speed."""
    if jax.config.read("jax_disable_most_optimizations"):
        return {}
    return dict({"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(hardware.current().platform, {}))


class Program(NamedTuple):
    """Three functions, each ready once XLA has compiled it in the background."""

    advance: Future[Any]
    """(carry, step limit, bin width) -> carry"""
    start: Future[Any]
    """(seeds, traced settings) -> carry"""
    evaluate: Future[Any]
    """(state, seeds) -> mean returns, and how many episodes were cut off"""
    devices: int

    def working_bytes(self) -> int:
        """Waits for the two that training needs. `evaluate` can go on compiling."""
        analyses = (function.result().memory_analysis() for function in (self.start, self.advance))
        return self.devices * max(analysis.temp_size_in_bytes for analysis in analyses)


@functools.lru_cache(maxsize=16)
def compile_program(traced: TracedAlgorithm, layout: Layout, evaluation: Evaluation) -> Program:
    """Cached, so that training the same algorithm again compiles nothing."""
    options = compiler_options()
    if layout.mesh.size == 1 and traced.parameters > _LARGE_NETWORK:
        # Kernels this large gain from XLA's own order, which runs them side by side on idle cores.
        options.pop("xla_cpu_scheduler_type", None)
    # XLA compiles the largest function while Python traces the others.
    advance, start, evaluate = (
        _COMPILER.submit(function.lower().compile, options)
        for function in functions(traced, layout, evaluation)
    )
    return Program(advance, start, evaluate, layout.mesh.size)


def functions(traced: TracedAlgorithm, layout: Layout, evaluation: Evaluation) -> Iterator[jax.stages.Traced]:
    """The functions of a `Program`, each traced when it is asked for."""

    def batch(tree: Any) -> Any:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((layout.slots, *x.shape), x.dtype, sharding=layout.sharding), tree
        )

    def scalar(dtype: Any) -> Any:
        return jax.ShapeDtypeStruct((), dtype, sharding=NamedSharding(layout.mesh, PartitionSpec()))

    def start(*inputs: Any) -> Carry:
        return layout.map(traced.start, inputs)

    @ops.with_fewer_launches
    def advance(carry: Carry, limit: ops.Counter, width: Array) -> Carry:
        return layout.update(lambda group: traced.advance(group, limit, width), carry)

    @ops.with_fewer_launches
    def evaluate(*inputs: Any) -> Any:
        return layout.map(functools.partial(traced.evaluate, evaluation=evaluation), inputs)

    own, shared = layout.spec, PartitionSpec()
    carry, inputs = batch(traced.carry), batch(traced.inputs)
    limit = ops.Counter(scalar(jnp.uint32), scalar(jnp.uint32))

    def trace(function: Any, arguments: Any, specs: Any = own, donated: Any = ()) -> Any:
        if layout.mesh.size > 1:
            # The inner jit keeps constants inside. As operands of the map, they can crash XLA 0.11.
            function = jax.shard_map(
                jax.jit(function), mesh=layout.mesh, in_specs=specs, out_specs=own, check_vma=False
            )
        return jax.jit(function, out_shardings=layout.sharding, donate_argnums=donated).trace(*arguments)

    yield trace(advance, (carry, limit, scalar(jnp.float32)), (own, shared, shared), donated=0)
    yield trace(start, inputs)
    yield trace(evaluate, (carry.state, inputs[0]))
