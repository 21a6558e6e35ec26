"""The compiled functions that start, advance and evaluate a cohort's members."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl import hardware, ops
from jaxrl.assembly import Algorithm, State
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.episodes import episode_returns
from jaxrl.envs.parameters import replace_params
from jaxrl.errors import ConfigError
from jaxrl.ops import shards
from jaxrl.training import blocks, curves, memory
from jaxrl.training.blocks import Carry, Failure
from jaxrl.training.job import as_arguments
from jaxrl.training.layout import Layout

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
_EVALUATION_STREAM = 2**31 - 1
_COMPILER = ThreadPoolExecutor(2)


def compiler_options() -> dict[str, Any]:
    """What `train` compiles with. Pass them to `jax.jit` to give your own loop the same speed."""
    if jax.config.read("jax_disable_most_optimizations"):
        return {}
    return dict({"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(hardware.current().platform, {}))


class Evaluation(NamedTuple):
    episodes: int
    max_steps: int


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


class Blueprint:
    """An algorithm, traced: its shapes are known, but nothing is compiled or allocated."""

    def __init__(self, algo: Algorithm, traced: tuple[tuple[str, Any], ...]):
        self.algo = algo
        scalars = {name: jax.ShapeDtypeStruct((), dtype) for name, dtype in traced}
        self._inputs = jax.ShapeDtypeStruct((), jnp.uint32), scalars
        self._init, _, self.state = _trace_once(self._init_member, *self._inputs)
        self._update, self._jaxpr, (_, metrics) = _trace_once(algo.update, self.state)
        for name, metric in metrics.items():
            if metric.shape or not name[:1].isalnum() or name in ("member", "seed", "env_steps"):
                raise ConfigError(f"The metric {name!r} must be a scalar with a plain name of its own.")
        # Causes come before their effects, so that a failure names the first.
        self.metric_names = sorted(metrics, key=lambda name: (name != "reward", name))
        self.quantities = blocks.quantities(self.metric_names)
        self.largest_array = memory.largest_array(self._jaxpr.jaxpr, memory.stored_shapes(self.state))
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(self.state.params))
        self.carry = jax.eval_shape(self._start, *self._inputs)

    def with_keys(self, state: State) -> State:
        """A state from a carry, with its keys typed again."""

        def wrap(leaf: Any, like: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

        return jax.tree.map(wrap, state, self.state)

    def block_length(self, members: int) -> int:
        """Updates in a block, for a group of this many members."""
        return blocks.block_length(self._jaxpr.jaxpr, self.state, self.algo.steps_per_update, members)

    def compile(self, layout: Layout, evaluation: Evaluation) -> Program:
        options = compiler_options()
        if layout.mesh.size == 1 and self.parameters > _LARGE_NETWORK:
            # Kernels this large gain from XLA's own order, which runs them side by side on idle cores.
            options.pop("xla_cpu_scheduler_type", None)
        # XLA compiles the largest function while Python traces the others.
        advance, start, evaluate = (
            _COMPILER.submit(traced.lower().compile, options) for traced in self.trace(layout, evaluation)
        )
        return Program(advance, start, evaluate, layout.mesh.size)

    def trace(self, layout: Layout, evaluation: Evaluation) -> Iterator[jax.stages.Traced]:
        """The functions of a `Program`, each traced when it is asked for."""

        def batch(tree: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((layout.slots, *x.shape), x.dtype, sharding=layout.sharding),
                tree,
            )

        def scalar(dtype: Any) -> Any:
            return jax.ShapeDtypeStruct((), dtype, sharding=NamedSharding(layout.mesh, PartitionSpec()))

        def start(*inputs: Any) -> Carry:
            return _map_groups(self._start, layout, inputs)

        @ops.with_fewer_launches
        def advance(carry: Carry, limit: ops.Counter, width: Array) -> Carry:
            return _update_groups(lambda group: self._advance(group, limit, width), layout, carry)

        @ops.with_fewer_launches
        def evaluate(*inputs: Any) -> Any:
            return _map_groups(functools.partial(self._evaluate, evaluation=evaluation), layout, inputs)

        own, shared = layout.spec, PartitionSpec()
        carry, inputs = batch(self.carry), batch(self._inputs)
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

    def _init_member(self, seed: Array, traced: dict[str, Array]) -> State:
        arguments = as_arguments(traced)
        # As whole parameters: `plan` has checked their names.
        if "env_params" in arguments:
            arguments["env_params"] = replace_params(self.algo.env.params, arguments["env_params"])
        return self.algo.init(jax.random.key(seed), **arguments)

    def _start(self, seed: Array, traced: dict[str, Array]) -> Carry:
        healthy = Failure(jnp.int32(-1), ops.Counter.of(0))
        return Carry(
            _without_keys(self._init(seed, traced)), curves.init_curves(len(self.metric_names)), healthy
        )

    def _advance(self, group: Carry, limit: ops.Counter, width: Array) -> Carry:
        def update(state: State) -> tuple[State, Metrics]:
            state, metrics = self._update(self.with_keys(state))
            return _without_keys(state), metrics

        members = len(group.failure.quantity)
        advance = functools.partial(
            blocks.advance,
            update,
            limit=limit,
            width=width,
            metric_names=self.metric_names,
            steps_per_update=self.algo.steps_per_update,
            length=self.block_length(members),
            members=members,
            pack_weights=self.algo.backend.report.get("optimizer") == "fused",
        )
        return _each(advance)(group)

    def _evaluate(self, state: State, seed: Array, *, evaluation: Evaluation) -> tuple[Array, Array]:
        key = jax.random.fold_in(jax.random.key(seed), _EVALUATION_STREAM)
        policy, env_params = self.algo.policy(self.with_keys(state)), state.collector.env_params
        returns, is_cut = episode_returns(
            self.algo.env,
            policy,
            key,
            env_params,
            episodes=evaluation.episodes,
            max_steps=evaluation.max_steps,
            greedy=True,
            backend=self.algo.backend.name,
        )
        return returns.mean(), is_cut.sum()


def blueprint(algo: Algorithm, traced: tuple[tuple[str, np.dtype], ...]) -> Blueprint:
    """Traced anew only if JAX's configuration has changed, as by `jax.default_matmul_precision`."""
    return _blueprint(algo, traced, hardware.trace_settings())


@functools.lru_cache(maxsize=16)
def _blueprint(algo: Algorithm, traced: tuple[tuple[str, np.dtype], ...], settings: str) -> Blueprint:
    return Blueprint(algo, traced)


@functools.lru_cache(maxsize=16)
def program(blueprint: Blueprint, layout: Layout, evaluation: Evaluation) -> Program:
    """Cached, so that training the same algorithm again compiles nothing."""
    return blueprint.compile(layout, evaluation)


def _trace_once(function: Callable[..., Any], *shapes: Any) -> tuple[Callable[..., Any], Any, Any]:
    """A function that replays one trace of `function`, that trace, and the shapes of its result."""
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*shapes)

    def replay(*args: Any) -> Any:
        if shards.count() > 1:
            # Devices that share a run each take a part, which that trace did not.
            return function(*args)
        return jax.tree.unflatten(jax.tree.structure(result), jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args)))

    return replay, jaxpr, result


def _each(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`, except that a lone member keeps its plainer and faster program."""

    def mapped(*args: Any) -> Any:
        if len(jax.tree.leaves(args)[0]) > 1:
            return jax.vmap(function)(*args)
        result = function(*jax.tree.map(lambda leaf: leaf[0], args))
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


def _map_groups(function: Callable[..., Any], layout: Layout, inputs: Any) -> Any:
    if layout.groups == 1:
        return _each(function)(*inputs)
    grouped = jax.tree.map(lambda leaf: leaf.reshape(layout.groups, layout.size, *leaf.shape[1:]), inputs)
    results = jax.lax.map(lambda group: _each(function)(*group), grouped)
    return jax.tree.map(lambda leaf: leaf.reshape(layout.groups * layout.size, *leaf.shape[2:]), results)


def _update_groups(function: Callable[[Carry], Carry], layout: Layout, members: Carry) -> Carry:
    """Replace each group by `function(group)`, in place."""

    def update(index: Array, members: Carry) -> Carry:
        first = index * layout.size
        group = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, layout.size), members)
        return jax.tree.map(
            lambda leaf, new: jax.lax.dynamic_update_slice_in_dim(leaf, new, first, 0),
            members,
            function(group),
        )

    return function(members) if layout.groups == 1 else jax.lax.fori_loop(0, layout.groups, update, members)


def _without_keys(state: State) -> State:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
