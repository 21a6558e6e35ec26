"""An algorithm, traced once: what one member does to start, to advance and to be evaluated."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, jaxpr_as_fun

from jaxrl import hardware, ops
from jaxrl.algorithms.algorithm import Algorithm, State
from jaxrl.batches import Metrics
from jaxrl.caches import Recent
from jaxrl.collectors.base import episode_metrics
from jaxrl.collectors.episodes import play_policy
from jaxrl.envs.adapter import Env
from jaxrl.envs.parameters import replace_params
from jaxrl.errors import ConfigError
from jaxrl.execution import shards
from jaxrl.jaxprs import is_key
from jaxrl.networks.policy import fit_to
from jaxrl.training import blocks, curves, memory
from jaxrl.training.blocks import Carry, Failure
from jaxrl.training.job import Cohort
from jaxrl.training.kept_traces import kept_for
from jaxrl.training.layout import each
from jaxrl.training.sweeps import as_arguments

_EVALUATION_STREAM = 2**31 - 1


class Evaluation(NamedTuple):
    episodes: int
    max_steps: int
    env: Env | None = None


class TracedAlgorithm:
    """Its shapes are known, but nothing is compiled or allocated."""

    def __init__(self, algo: Algorithm, traced: tuple[tuple[str, np.dtype], ...]):
        self.algo = algo
        scalars = {name: jax.ShapeDtypeStruct((), dtype) for name, dtype in traced}
        self.inputs = jax.ShapeDtypeStruct((), jnp.uint32), scalars
        self._init, _, self.state = _trace_once(self._init_member, *self.inputs)
        self.kept = kept_for(algo, traced)
        metrics, self.largest_array = self.kept.under("survey").fact(self._survey)
        self.metric_names = {name: name in episode_metrics(algo.env) for name in metrics}
        self.quantities = blocks.quantities(metrics)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(self.state.params))
        self.block_length = functools.cache(self._block_length)
        self.carry = jax.eval_shape(self.start, *self.inputs)

    @functools.cached_property
    def _update(self) -> "_Trace":
        return _trace_once(self.algo.update, self.state)

    def _survey(self) -> tuple[list[str], int]:
        """The names of an update's metrics, and the bytes in its largest array."""
        _, metrics = self._update.result
        for name, metric in metrics.items():
            if metric.shape or not name[:1].isalnum() or name in ("member", "seed", "env_steps", "seconds"):
                raise ConfigError(f"The metric {name!r} must be a scalar with a plain name of its own.")
        # Causes come before their effects, so that a failure names the first.
        ordered = sorted(metrics, key=lambda name: (name != "reward", name))
        return ordered, memory.largest_array(self._update.jaxpr, memory.stored_shapes(self.state))

    def with_keys(self, state: State) -> State:
        """A state from a carry, with its keys typed again."""

        def wrap(leaf: Any, like: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf

        return jax.tree.map(wrap, state, self.state)

    def _block_length(self, members: int) -> int:
        """Updates in a block, for a group of this many members."""
        if self.algo.env.host:
            # The host cannot take a block's steps a second time.
            return 1
        return self.kept.under("block length", members).fact(
            lambda: blocks.block_length(self._update.jaxpr, self.state, self.algo.steps_per_update, members)
        )

    def _init_member(self, seed: Array, traced: dict[str, Array]) -> State:
        arguments = as_arguments(traced)
        # As whole parameters: `plan` has checked their names.
        if "env_params" in arguments:
            arguments["env_params"] = replace_params(self.algo.env.params, arguments["env_params"])
        return self.algo.init(jax.random.key(seed), **arguments)

    def start(self, seed: Array, traced: dict[str, Array]) -> Carry:
        healthy = Failure(jnp.int32(-1), ops.Counter.of(0))
        return Carry(
            _without_keys(self._init(seed, traced)), curves.init_curves(len(self.metric_names)), healthy
        )

    def restart(self, carry: Carry) -> Carry:
        return carry._replace(state=_without_keys(self.algo.restart(self.with_keys(carry.state))))

    def advance(self, group: Carry, limit: ops.Counter, width: Array) -> Carry:
        def update(state: State) -> tuple[State, Metrics]:
            state, metrics = self._update.replay(self.with_keys(state))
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
        return each(advance)(group)

    def evaluate(self, state: State, seed: Array, *, evaluation: Evaluation) -> tuple[Array, Array]:
        """The mean return and then each info metric, and how many episodes were cut off."""
        key = jax.random.fold_in(jax.random.key(seed), _EVALUATION_STREAM)
        policy, env, env_params = (
            self.algo.policy(self.with_keys(state)),
            self.algo.env,
            state.collector.env_params,
        )
        if evaluation.env:
            policy, env = fit_to(policy, evaluation.env)
            env_params = env.traced_params()
        played = play_policy(
            env,
            policy,
            key,
            env_params,
            episodes=evaluation.episodes,
            max_steps=evaluation.max_steps,
            greedy=True,
            backend=self.algo.backend.name,
        )
        return jnp.stack([played.episode_return, *played.info.values()]).mean(1), played.is_cut.sum()


_TRACED = Recent[TracedAlgorithm](16)


def trace(cohort: Cohort) -> TracedAlgorithm:
    """Traced anew only if JAX's configuration has changed, as by `jax.default_matmul_precision`."""
    dtypes = tuple((name, values.dtype) for name, values in cohort.inputs[1].items())
    algo = cohort.algo
    # Each traced value is an input, so an `init`'s own defaults make no difference.
    functions = getattr(algo.init, "shared", algo.init), algo.update, algo.policy
    key = functions, algo.env, algo.steps_per_update, algo.backend.name, dtypes, hardware.trace_settings()
    return _TRACED.get(key, lambda: TracedAlgorithm(algo, dtypes))


class _Trace(NamedTuple):
    replay: Callable[..., Any]
    jaxpr: Jaxpr
    result: Any
    """Its shapes."""


def _trace_once(function: Callable[..., Any], *shapes: Any) -> _Trace:
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*shapes)

    def replay(*args: Any) -> Any:
        if shards.count() > 1:
            # Devices that share a run each take a part, which that trace did not.
            return function(*args)
        return jax.tree.unflatten(jax.tree.structure(result), jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args)))

    return _Trace(replay, jaxpr.jaxpr, result)


def _without_keys(state: State) -> State:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)
