"""The compiled functions that start, advance and evaluate all of a cohort's members, on their devices."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl import ops
from jaxrl.training import evolution
from jaxrl.training.blocks import Carry
from jaxrl.training.compiler import compile_once, compiler_options
from jaxrl.training.layout import Layout, each
from jaxrl.training.tracing import Evaluation, TracedAlgorithm

_LARGE_NETWORK = 2**17


class Program(NamedTuple):
    """Three functions, each ready once XLA has compiled it in the background."""

    advance: Future[Any]
    """(carry, step limit, bin width) -> carry"""
    start: Future[Any]
    """(seeds, traced settings) -> carry"""
    evaluate: Future[Any]
    """(state, seeds) -> mean returns, and how many episodes were cut off"""

    def working_bytes(self) -> int:
        """On each device. It waits for the two that training needs, and `evaluate` can go on compiling."""
        return max(map(_working_bytes, (self.start, self.advance)))


@functools.lru_cache(maxsize=32)
def _working_bytes(compiled: Future[Any]) -> int:
    return compiled.result().memory_analysis().temp_size_in_bytes


@functools.lru_cache(maxsize=16)
def compile_program(traced: TracedAlgorithm, layout: Layout, evaluation: Evaluation) -> Program:
    """Cached, so that training the same algorithm again does not even trace it."""
    options = compiler_options()
    if layout.mesh.size == 1 and traced.parameters > _LARGE_NETWORK:
        # Kernels this large gain from XLA's own order, which runs them side by side on idle cores.
        options.pop("xla_cpu_scheduler_type", None)
    # XLA compiles the largest function while Python traces the others.
    return Program(*(compile_once(x, options, layout.mesh) for x in functions(traced, layout, evaluation)))


@functools.lru_cache(maxsize=16)
def compile_inheritance(sharding: NamedSharding) -> Callable[..., Carry]:
    return jax.jit(functools.partial(evolution.inherit), out_shardings=sharding, donate_argnums=0)


def compile_restart(traced: TracedAlgorithm, layout: Layout) -> Callable[[Carry], Carry]:
    def restart(carry: Carry) -> Carry:
        return layout.update(each(traced.restart), carry)

    types = (layout.types(traced.carry),)
    return _trace(layout, _on_devices(layout, restart), types, donated=0).lower().compile()


def functions(traced: TracedAlgorithm, layout: Layout, evaluation: Evaluation) -> Iterator[jax.stages.Traced]:
    """The functions of a `Program`, each traced when it is asked for."""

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

    carry, inputs = layout.types(traced.carry), layout.types(traced.inputs)
    limit, shared = ops.Counter(scalar(jnp.uint32), scalar(jnp.uint32)), PartitionSpec()
    kept = traced.kept.under(dict(layout.mesh.shape), layout.groups, layout.size)
    types: tuple = carry, limit, scalar(jnp.float32)
    advance = _on_devices(layout, advance, (layout.spec, shared, shared))
    yield _trace(layout, kept.under("advance").function(advance, types, carry), types, donated=0)
    yield _trace(layout, kept.under("start").function(_on_devices(layout, start), inputs, carry), inputs)
    kept = kept.under("evaluate", evaluation.episodes, evaluation.max_steps, env=evaluation.env)
    types = carry.state, inputs[0]
    yield _trace(layout, kept.function(_on_devices(layout, evaluate), types, ("means", "cuts")), types)


def _on_devices(layout: Layout, function: Callable[..., Any], specs: Any = None) -> Callable[..., Any]:
    if layout.mesh.size == 1:
        return function
    # The inner jit keeps constants inside. As operands of the map, they can crash XLA 0.11.
    own: dict[str, Any] = {"in_specs": specs or layout.spec, "out_specs": layout.spec}
    return jax.shard_map(jax.jit(function), mesh=layout.mesh, **own, check_vma=False)


def _trace(layout: Layout, function: Callable[..., Any], types: tuple, donated: Any = ()) -> Any:
    return jax.jit(function, out_shardings=layout.sharding, donate_argnums=donated).trace(*types)
