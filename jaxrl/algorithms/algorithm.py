"""An algorithm: a collector joined to a learner."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.schedules import Schedules, values_at, with_env_params, with_settings
from jaxrl.batches import Metrics, Params
from jaxrl.collectors.base import Collector, CollectorState, bounds_for
from jaxrl.envs.adapter import Env
from jaxrl.envs.bounds import Bounds
from jaxrl.envs.parameters import replace_params
from jaxrl.errors import ConfigError
from jaxrl.execution import XLA, Backend
from jaxrl.execution.backend import Fused
from jaxrl.learners.base import Learner, LearnerState
from jaxrl.networks.policy import Policy
from jaxrl.settings import Settings, refuse_unused


class State(NamedTuple):
    """Everything that changes during training."""

    collector: CollectorState
    learner: LearnerState

    @property
    def params(self) -> Params:
        return self.learner.params

    @property
    def settings(self) -> Any:
        return self.learner.settings

    @property
    def env_steps(self) -> ops.Counter:
        return self.collector.steps


class Algorithm(NamedTuple):
    """Pure functions over a `State`, and the facts that `train` needs about them."""

    init: Callable[..., State]
    """(key, *, env_params=overrides, **traced_settings) -> state"""
    update: Callable[[State], tuple[State, Metrics]]
    policy: Callable[[State], Policy]
    steps_per_update: int
    initial_steps: int
    shared_rows: int
    """How many rows at a time one run could share between devices; 0 if it gains nothing."""
    name: str
    env: Env
    declared: Settings
    """Every resolved setting, including the `unused`."""
    unused: Mapping[str, str]
    preset: bool
    backend: Backend
    recipe: Callable[..., "Algorithm"]
    default_steps: int
    parts: tuple[str, ...]
    """Those that were replaced, such as `network` and `loss`."""
    rebuild: Callable[..., "Algorithm"]
    """(**options) -> the same algorithm with those options changed."""
    scheduled: tuple[str, ...] = ()
    is_one_descent: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved settings that have an effect."""
        return {name: value for name, value in vars(self.declared).items() if name not in self.unused}

    def restart(self, state: State) -> State:
        """`state`, with new episodes in place of those in progress."""
        return state._replace(collector=state.collector.restarted(self.env))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{self.name}({self.env.name!r}, {settings})"

    def __hash__(self) -> int:
        return hash(self.update)


def join(
    env: Env, collector: Collector, learner: Learner, backend: Backend, schedules: Schedules
) -> tuple[Callable, Callable, Callable]:
    """An algorithm's `init`, `update` and `policy`."""

    def make_policy(state: LearnerState, normalizer: ops.Moments | None, bounds: Bounds | None) -> Policy:
        spaces = env.observation_space, env.action_space
        clip = getattr(state.settings, "observation_clip", None)
        return Policy(learner.policy_params(state), normalizer, bounds, learner.network, *spaces, clip)

    def joined(collecting: CollectorState, learning: LearnerState) -> State:
        # Schedules follow the collector's count. A buffer that appears twice cannot be donated.
        return State(collecting, learning.replace(steps=jax.tree.map(jnp.copy, collecting.steps)))

    def init(key: Array, *, env_params: Mapping[str, Any] = {}, **traced: Any) -> State:
        refuse_unused(traced, {**collector.unused, **dict.fromkeys(schedules, "beside its schedule")})
        params = replace_params(env.params, env_params)
        env.refuse_unread(env_params if isinstance(env_params, Mapping) else ())
        collector_key, learner_key = jax.random.split(key)
        learning = learner.init(learner_key, **traced)
        untrained = make_policy(learning, None, bounds_for(env, params, learning.settings))
        first = with_env_params(params, values_at(schedules, ops.Counter.of(0)))
        collecting = collector.init(collector_key, first, untrained, learning.settings)
        if first is not params:
            collecting = collecting.replace(env_params=env.traced_params(params), bounds=untrained.bounds)
        return joined(collecting, learning)

    def policy(state: State) -> Policy:
        return make_policy(state.learner, state.collector.observation_moments, state.collector.bounds)

    def update(state: State) -> tuple[State, Metrics]:
        scheduled, own_params = values_at(schedules, state.env_steps), state.collector.env_params
        learning = state.learner.replace(settings=with_settings(state.settings, scheduled))
        # A curriculum holds only within an update, so evaluation meets the environment's own parameters.
        collecting = state.collector.replace(env_params=with_env_params(own_params, scheduled))
        acting, learning = policy(State(collecting, learning)), _on(backend, learning)
        if learner.acting_params is not None:
            acting = acting.replace(params=learner.acting_params(learning))
        collecting, batch, episodes = collector.collect(collecting, acting, learning.settings)
        learning, losses = learner.update(learning, batch)
        for name in env.info_metrics.keys() & {*losses, *scheduled}:
            raise ConfigError(f"The info metric {name!r} has the name of one of the algorithm's own.")
        return joined(
            collecting.replace(env_params=own_params), _on(XLA, learning)
        ), scheduled | episodes | losses

    if isinstance(backend, Fused):
        return init, backend.prepare(update, jax.eval_shape(lambda: init(jax.random.key(0)))), policy
    return init, update, policy


def _on(backend: Backend, state: LearnerState) -> LearnerState:
    """Between updates a state names no back end of its own, so any of them can take it up."""
    return state.replace(settings=dataclasses.replace(state.settings, backend=backend))
