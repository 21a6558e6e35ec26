"""The compiled functions that start, advance and evaluate a cohort's members."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.flatten_util import ravel_pytree
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl import ops
from jaxrl.assembly import Algorithm, State
from jaxrl.collectors.base import Storage
from jaxrl.collectors.episodes import episode_returns
from jaxrl.errors import ConfigError
from jaxrl.ops import shards
from jaxrl.training import curves, memory
from jaxrl.training.evaluation import MAX_EPISODE_STEPS
from jaxrl.training.job import as_arguments
from jaxrl.training.layout import Layout

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # This order hands fewer tiny kernels from thread to thread.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # As fast as the default level on these programs, and a quarter quicker to compile.
    "xla_backend_optimization_level": 1,
}
_LARGE_NETWORK = 2**17
_EVALUATION_STREAM = 2**31 - 1
_COMPILER = ThreadPoolExecutor(2)


def compiler_options() -> dict[str, Any]:
    """What `train` compiles with. Pass them to `jax.jit` to give your own loop the same speed."""
    tuned = jax.default_backend() == "cpu" and not jax.config.read("jax_disable_most_optimizations")
    return dict(_CPU_OPTIONS) if tuned else {}


class Failure(NamedTuple):
    quantity: Any
    """An index into `Blueprint.quantities`, or -1 while the member is healthy."""
    steps: ops.Counter


class Carry(NamedTuple):
    """One member between chunks. Its keys are held as raw words, so every leaf is a plain array."""

    state: State
    curves: curves.Curves
    failure: Failure


class Program(NamedTuple):
    """Three functions, each ready once XLA has compiled it in the background."""

    advance: Future[Any]
    """(carry, step limit, bin width) -> carry"""
    start: Future[Any]
    """(seeds, traced settings) -> carry"""
    evaluate: Future[Any]
    """(state, seeds) -> mean returns"""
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
        self._update, update, (_, metrics) = _trace_once(algo.update, self.state)
        for name, metric in metrics.items():
            if metric.shape or not name[:1].isalnum() or name in ("member", "seed", "env_steps"):
                raise ConfigError(f"The metric {name!r} must be a scalar with a plain name of its own.")
        # Causes come before their effects, so that a failure names the first.
        self.metric_names = sorted(metrics, key=lambda name: (name != "reward", name))
        self.quantities = ["observation", *self.metric_names, "parameters"]
        stored = [node for node in jax.tree.leaves(self.state, _is_storage) if _is_storage(node)]
        shapes = {leaf.shape for leaf in jax.tree.leaves(stored)}
        self.largest_array = memory.largest_array(update.jaxpr, shapes)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(self.state.params))
        self.carry = jax.eval_shape(self._start, *self._inputs)

    def with_keys(self, state: State) -> State:
        """A state from a carry, with its keys typed again."""

        def wrap(leaf: Any, like: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

        return jax.tree.map(wrap, state, self.state)

    def compile(self, layout: Layout, eval_episodes: int) -> Program:
        def batch(tree: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((layout.slots, *x.shape), x.dtype, sharding=layout.sharding),
                tree,
            )

        def scalar(dtype: Any) -> Any:
            return jax.ShapeDtypeStruct((), dtype, sharding=NamedSharding(layout.mesh, PartitionSpec()))

        def start(*inputs: Any) -> Carry:
            return _map_groups(self._start, layout, inputs)

        def advance(carry: Carry, limit: ops.Counter, width: Array) -> Carry:
            return _update_groups(lambda group: self._advance(group, limit, width), layout, carry)

        def evaluate(*inputs: Any) -> Array:
            return _map_groups(functools.partial(self._evaluate, episodes=eval_episodes), layout, inputs)

        own, shared = layout.spec, PartitionSpec()
        carry, inputs = batch(self.carry), batch(self._inputs)
        limit = ops.Counter(scalar(jnp.uint32), scalar(jnp.uint32))

        options = compiler_options()
        if layout.mesh.size == 1 and self.parameters > _LARGE_NETWORK:
            # Kernels this large gain from XLA's own order, which runs them side by side on idle cores.
            options.pop("xla_cpu_scheduler_type", None)

        def submit(function: Any, arguments: Any, specs: Any = own, donated: Any = ()) -> Any:
            if layout.mesh.size > 1:
                # The inner jit keeps constants inside. As operands of the map, they can crash XLA 0.11.
                function = jax.shard_map(
                    jax.jit(function), mesh=layout.mesh, in_specs=specs, out_specs=own, check_vma=False
                )
            lowered = jax.jit(function, out_shardings=layout.sharding, donate_argnums=donated).lower(
                *arguments
            )
            return _COMPILER.submit(lowered.compile, options)

        # XLA compiles the largest function while Python traces the others.
        return Program(
            submit(advance, (carry, limit, scalar(jnp.float32)), (own, shared, shared), donated=0),
            submit(start, inputs),
            submit(evaluate, (carry.state, inputs[0])),
            layout.mesh.size,
        )

    def _init_member(self, seed: Array, traced: dict[str, Array]) -> State:
        return self.algo.init(jax.random.key(seed), **as_arguments(traced))

    def _start(self, seed: Array, traced: dict[str, Array]) -> Carry:
        healthy = Failure(jnp.int32(-1), ops.Counter.of(0))
        return Carry(
            _without_keys(self._init(seed, traced)), curves.init_curves(len(self.metric_names)), healthy
        )

    def _advance(self, group: Carry, limit: ops.Counter, width: Array) -> Carry:
        """Update each member until it fails or its next update could pass `limit`."""

        def is_live(carry: Carry) -> Array:
            fits = carry.state.env_steps.add(self.algo.steps_per_update).at_most(limit)
            return fits & (carry.failure.quantity < 0)

        def step(carry: Carry) -> Carry:
            state, metrics = self._update(self.with_keys(carry.state))
            # A sum is finite only if every term is.
            sums = state.collector.observation.sum(dtype=jnp.float32), ravel_pytree(state.params)[0].sum()
            finite = jnp.isfinite(
                jnp.stack([sums[0], *(metrics[name] for name in self.metric_names), sums[1]])
            )
            live = is_live(carry)
            keep, fails = live & finite.all(), live & ~finite.all()
            failure = Failure(jnp.argmin(finite).astype(jnp.int32), state.env_steps)
            return Carry(
                _select(keep, _without_keys(state), carry.state),
                curves.record(carry.curves, metrics, self.metric_names, state.env_steps, width, keep),
                _select(fails, failure, carry.failure),
            )

        if len(group.failure.quantity) == 1:
            return _each(lambda carry: jax.lax.while_loop(is_live, step, carry))(group)
        # A vmapped loop would select over all of the state, replay included, at every turn.
        return jax.lax.while_loop(lambda group: jax.vmap(is_live)(group).any(), jax.vmap(step), group)

    def _evaluate(self, state: State, seed: Array, *, episodes: int) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), _EVALUATION_STREAM)
        policy, env_params = self.algo.policy(self.with_keys(state)), state.collector.env_params
        return episode_returns(
            self.algo.env,
            policy,
            key,
            env_params,
            episodes=episodes,
            max_steps=MAX_EPISODE_STEPS,
            greedy=True,
            backend=self.algo.backend.name,
        ).mean()


@functools.lru_cache(maxsize=16)
def blueprint(algo: Algorithm, traced: tuple[tuple[str, np.dtype], ...]) -> Blueprint:
    return Blueprint(algo, traced)


@functools.lru_cache(maxsize=16)
def program(blueprint: Blueprint, layout: Layout, eval_episodes: int) -> Program:
    """Cached, so that training the same algorithm again compiles nothing."""
    return blueprint.compile(layout, eval_episodes)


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


def _select(use_new: Array, new: Any, old: Any) -> Any:
    """`new` or `old`, except that `Storage` is always new."""
    leaves, structure = jax.tree.flatten(new, _is_storage)
    earlier = jax.tree.leaves(old, _is_storage)
    changed = [i for i, leaf in enumerate(leaves) if leaf is not earlier[i] and not _is_storage(leaf)]
    # Unlike a select for each leaf, a `cond` gives XLA no kernels to compile.
    chosen = jax.lax.cond(
        use_new, lambda: {i: leaves[i] for i in changed}, lambda: {i: earlier[i] for i in changed}
    )
    return jax.tree.unflatten(structure, [chosen.get(i, leaf) for i, leaf in enumerate(leaves)])


def _without_keys(state: State) -> State:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_storage(node: Any) -> bool:
    return isinstance(node, Storage)
