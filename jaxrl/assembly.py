"""Resolve settings, then join a collector to a learner. Every algorithm is made here."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxpr_as_fun

from jaxrl import kernels, ops
from jaxrl.collectors.base import Collector, CollectorState, Metrics, bounds_for, unused_transforms
from jaxrl.envs.adapter import Env
from jaxrl.envs.make import make_env
from jaxrl.envs.parameters import replace_params
from jaxrl.errors import ConfigError
from jaxrl.learners.base import Learner, LearnerState
from jaxrl.networks.policy import Policy
from jaxrl.presets import presets
from jaxrl.settings import Rule, Settings, refuse_unused

DEFAULT_STEPS = 500_000
PARTS = ("network", "optimizer", "loss")


class State(NamedTuple):
    """Everything that changes during training."""

    collector: CollectorState
    learner: LearnerState

    @property
    def params(self) -> Any:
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
    backend: kernels.Backend
    recipe: "Recipe"
    default_steps: int
    parts: tuple[str, ...]
    """Which of `network`, `optimizer` and `loss` were replaced."""
    rebuild: Callable[..., "Algorithm"]
    """(**options) -> the same algorithm with those options changed."""
    given: tuple[str, ...] = ()
    """The settings that were passed by name."""

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved settings that have an effect."""
        return {name: value for name, value in vars(self.declared).items() if name not in self.unused}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{self.name}({self.env.name!r}, {settings})"

    def __hash__(self) -> int:
        return hash(self.update)


Build = Callable[..., tuple[Collector, Learner]]
Adapt = Callable[[Env, Mapping[str, Any]], Mapping[str, Any]]


class Recipe:
    """Makes an `Algorithm` for an environment. `jaxrl.ppo` is one."""

    def __init__(self, build: Build, settings_class: type[Settings], adapt: Adapt | None = None):
        self.build, self.settings_class, self.adapt = build, settings_class, adapt
        self.name, self.__doc__ = build.__name__, inspect.getdoc(build)

    def __repr__(self) -> str:
        return f"<jaxrl algorithm {self.name}>"

    def __call__(
        self,
        env: Any,
        *,
        env_params: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
        preset: bool | Mapping[str, Any] = True,
        backend: str = "auto",
        **options: Any,
    ) -> Algorithm:
        """Resolve the settings (defaults, then the preset, then `options`) and build.

        A table as the `preset` takes the place of the environment's own.
        """
        chosen = kernels.Backend(backend)
        preset = preset if isinstance(preset, Mapping) else Rule("preset", bool).parse(preset)
        for name in options.keys() & {"steps", "seeds", "seed", "sweep", "out"}:
            raise ConfigError(f"{name} is an argument of jaxrl.train, not a setting of the algorithm.")
        adapted = make_env(env, env_params, env_kwargs)
        given = {name: value for name, value in options.items() if name not in PARTS}
        parts = {name: options[name] for name in PARTS if options.get(name) is not None}
        tuned = dict(preset) if isinstance(preset, Mapping) else {}
        tuned |= self._preset(adapted.name, given) if preset is True and adapted.is_stock else {}
        default_steps = tuned.pop("steps", DEFAULT_STEPS)
        defaults = self.adapt(adapted, parts) if self.adapt else {}
        settings = self.settings_class().replace(**{**defaults, **tuned, **given})
        settings.check()
        collector, learner = self.build(adapted, settings, **parts)
        unused = {**unused_transforms(adapted, settings), **collector.unused, **learner.unused}
        refuse_unused(given, unused)

        def rebuild(**changes: Any) -> Algorithm:
            return self(adapted, **{"preset": preset, "backend": backend, **options, **changes})

        init, update, policy = _join(adapted, collector, learner)
        if chosen.uses_kernels:
            update = _with_kernels(init, update, chosen)
        shardable = collector.shardable and not chosen.uses_kernels
        return Algorithm(
            init,
            update,
            policy,
            steps_per_update=collector.steps_per_update,
            initial_steps=collector.initial_steps,
            shared_rows=collector.steps_per_update // learner.minibatches if shardable else 0,
            name=self.name,
            env=adapted,
            declared=settings,
            unused=unused,
            preset=preset is True,
            backend=chosen,
            recipe=self,
            default_steps=default_steps,
            parts=tuple(parts),
            rebuild=rebuild,
            given=tuple(given),
        )

    def _preset(self, env_name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The environment's table, overlaid by each "setting=value" sub-table that applies."""
        table = presets(self.name).get(env_name, {})
        tuned = {name: value for name, value in table.items() if "=" not in name}
        for condition in (name for name in table if "=" in name):
            name, _, value = condition.partition("=")
            parse = self.settings_class.rules()[name].parse
            if parse({**vars(self.settings_class()), **tuned, **given}[name]) == parse(value):
                tuned |= table[condition]
        return tuned


def algorithm(settings_class: type[Settings], adapt: Adapt | None = None) -> Callable[[Build], Recipe]:
    """Decorate `build(env, settings, **parts) -> (collector, learner)` to define an algorithm.

    `adapt(env, parts)` gives the defaults that depend on the environment or on a user's own parts.
    """
    return lambda build: Recipe(build, settings_class, adapt)


def _with_kernels(init: Any, update: Any, backend: kernels.Backend) -> Any:
    @jax.jit
    def traced_update(state: State) -> tuple[State, Metrics]:
        with backend.active():
            return update(state)

    def fused_update(state: State) -> tuple[State, Metrics]:
        # The kernels are generated once, yet the caller's trace has each equation, with its source line.
        traced = traced_update.trace(state)
        results = jaxpr_as_fun(traced.jaxpr)(*jax.tree.leaves(state))
        return jax.tree.unflatten(jax.tree.structure(traced.out_info), results)

    # Tracing now fills the report, and refuses early what cannot be fused.
    jaxpr = jax.make_jaxpr(fused_update)(jax.eval_shape(lambda: init(jax.random.key(0)))).jaxpr
    if backend.name == "fused" and "fused" not in backend.report.values():
        raise ConfigError("backend='fused' cannot run this algorithm: it uses no part that has a kernel.")
    backend.report_the_rest(jaxpr)
    return fused_update


def _join(env: Env, collector: Collector, learner: Learner) -> tuple[Any, Any, Any]:
    def make_policy(state: LearnerState, normalizer: Any, bounds: Any) -> Policy:
        spaces = env.observation_space, env.action_space
        clip = getattr(state.settings, "observation_clip", None)
        return Policy(learner.policy_params(state), normalizer, bounds, learner.network, *spaces, clip)

    def joined(collecting: CollectorState, learning: LearnerState) -> State:
        # Schedules follow the collector's count. A buffer that appears twice cannot be donated.
        return State(collecting, learning._replace(steps=jax.tree.map(jnp.copy, collecting.steps)))

    def init(key: Array, *, env_params: Mapping[str, Any] = {}, **traced: Any) -> State:
        refuse_unused(traced, collector.unused)
        params = replace_params(env.params, env_params)
        env.refuse_unread(env_params if isinstance(env_params, Mapping) else ())
        collector_key, learner_key = jax.random.split(key)
        learning = learner.init(learner_key, **traced)
        untrained = make_policy(learning, None, bounds_for(env, params, learning.settings))
        return joined(collector.init(collector_key, params, untrained, learning.settings), learning)

    def policy(state: State) -> Policy:
        return make_policy(state.learner, state.collector.observation_moments, state.collector.bounds)

    def update(state: State) -> tuple[State, Metrics]:
        acting = policy(state)
        if learner.acting_params is not None:
            acting = dataclasses.replace(acting, params=learner.acting_params(state.learner))
        collecting, batch, episodes = collector.collect(state.collector, acting, state.settings)
        learning, losses = learner.update(state.learner, batch)
        return joined(collecting, learning), episodes | losses

    return init, update, policy
