"""From an environment and arguments to an algorithm: the settings are resolved here."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.algorithms.algorithm import Algorithm, join
from jaxrl.algorithms.schedules import first_values
from jaxrl.algorithms.sharing import Functions, shared_functions
from jaxrl.collectors.base import Collector
from jaxrl.envs.adapter import Env
from jaxrl.envs.make import make_env
from jaxrl.envs.parameters import ENV_PREFIX
from jaxrl.envs.spaces import Box
from jaxrl.errors import ConfigError
from jaxrl.execution import choose_backend
from jaxrl.learners.base import Learner, LearnerState, extend
from jaxrl.presets import preset_for
from jaxrl.settings import Rule, Settings, refuse_unused
from jaxrl.settings.shared import RolloutSettings

DEFAULT_STEPS = 500_000
PARTS = ("network", "critic", "target", "optimizer", "loss")
_USAGE = """
{}(env, *, env_params, env_kwargs, info_metrics, critic_only, preset=True, backend="auto",
    **parts, **settings)

The settings, with their defaults before any preset:"""

Build = Callable[..., tuple[Collector, Learner]]
Adapt = Callable[[Env, Mapping[str, Any]], Mapping[str, Any]]


class SavedSettings(dict):
    """Those of a saved run, which take the place of today's preset."""


class Recipe:
    """Makes an `Algorithm` for an environment. `jaxrl.ppo` is one."""

    def __init__(self, build: Build, settings_class: type[Settings], adapt: Adapt | None = None):
        self.build, self.settings_class, self.adapt, self.name = build, settings_class, adapt, build.__name__
        rules, defaults = settings_class.rules(), vars(settings_class())
        table = (f"    {f'{name}={defaults[name]!r}':34}{rule.description}" for name, rule in rules.items())
        self.__doc__ = "\n".join([inspect.getdoc(build) or self.name, _USAGE.format(self.name), *table])

    def __repr__(self) -> str:
        return f"<jaxrl algorithm {self.name}>"

    def __call__(
        self,
        env: Any,
        *,
        env_params: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
        info_metrics: Mapping[str, str] | None = None,
        critic_only: Sequence[str] | None = None,
        preset: bool | SavedSettings = True,
        backend: str = "auto",
        **options: Any,
    ) -> Algorithm:
        """Resolve the settings (defaults, then the preset, then `options`) and build."""
        chosen = choose_backend(backend)
        preset = preset if isinstance(preset, SavedSettings) else Rule("preset", bool).parse(preset)
        for name in options.keys() & {"steps", "seeds", "seed", "sweep", "out"}:
            raise ConfigError(f"{name} is an argument of jaxrl.train, not a setting of the algorithm.")
        if isinstance(env_params, Mapping):
            options |= {ENV_PREFIX + name: x for name, x in env_params.items() if callable(x)}
            env_params = {name: x for name, x in env_params.items() if not callable(x)} or None
        adapted = make_env(env, env_params, env_kwargs).reading(info_metrics, critic_only)
        part_names = [name for name in PARTS if name not in self.settings_class.rules()]
        schedules = {name: x for name, x in options.items() if callable(x) and name not in part_names}
        given = {name: x for name, x in options.items() if name not in (*part_names, *schedules)}
        given |= first_values(schedules, self.settings_class, adapted)
        if "learning_rate" in schedules and given.setdefault("final_rate_fraction", 1.0) != 1:
            raise ConfigError("final_rate_fraction has no effect beside a schedule of learning_rate.")
        parts = {name: options[name] for name in part_names if options.get(name) is not None}
        tuned = dict(preset) if isinstance(preset, SavedSettings) else {}
        tuned |= self._preset(adapted, given) if preset is True and adapted.is_stock else {}
        vector = adapted.host.source if adapted.host else None
        if vector and vector.num_envs and issubclass(self.settings_class, RolloutSettings):
            tuned = {"num_envs": vector.num_envs} | tuned
        default_steps = tuned.pop("steps", DEFAULT_STEPS)
        defaults = self.adapt(adapted, parts) if self.adapt else {}
        settings = self.settings_class().replace(**{**defaults, **tuned, **given})
        settings.check()
        if vector and vars(settings).get("num_envs", 0) % vector.multiple:
            raise ConfigError(f"num_envs must be a multiple of the vector environment's {vector.multiple}.")
        collector, learner = self.build(adapted, settings, **parts)
        unused = settings.without_effect(continuous=isinstance(adapted.action_space, Box))
        unused |= {**collector.unused, **learner.unused}
        refuse_unused(given, unused)
        can_share = collector.learned_whole and not (chosen.uses_kernels or adapted.host)
        read: dict[str, Any] = {"info_metrics": info_metrics, "critic_only": critic_only}

        def functions() -> Functions:
            return Functions(*join(adapted, collector, learner, chosen, schedules), chosen)

        # A user's own code may have read a number that a built-in algorithm leaves to its state.
        is_built_in = self.build.__module__ == "jaxrl.algorithms.built_in" and not (parts or schedules)
        own = (
            shared_functions(self, adapted, settings, unused, chosen, functions)
            if is_built_in
            else functions()
        )
        return Algorithm(
            *own[:3],
            steps_per_update=collector.steps_per_update,
            initial_steps=collector.initial_steps,
            shared_rows=collector.steps_per_update // learner.minibatches if can_share else 0,
            name=self.name,
            env=adapted,
            declared=settings,
            unused=unused,
            preset=preset is True,
            backend=own.backend,
            recipe=self,
            default_steps=default_steps,
            parts=tuple(parts),
            rebuild=functools.partial(self, adapted, preset=preset, backend=backend, **read, **options),
            scheduled=tuple(schedules),
            is_one_descent=learner.is_one_descent,
        )

    def variant(
        self,
        settings_class: type[Settings],
        state: type[LearnerState] | None = None,
        init: Callable | None = None,
    ) -> Callable[[Callable], "Recipe"]:
        """Decorate `update(learner, state, batch) -> (state, metrics)`, which gets this algorithm's learner.

        The classes extend its own. `init(key, settings, env)` gives the new fields of the state, by name,
        unless they have defaults.
        """

        def decorate(update: Callable) -> Recipe:
            @functools.wraps(update)
            def build(env: Env, settings: Settings, **parts: Any) -> tuple[Collector, Learner]:
                collector, learner = self.build(env, settings, **parts)
                return collector, extend(
                    learner, update, state, lambda *args: init(*args, env) if init else {}
                )

            return Recipe(build, settings_class, self.adapt)

        return decorate

    def _preset(self, env: Env, given: Mapping[str, Any]) -> dict[str, Any]:
        """The environment's table, overlaid by each "setting=value" sub-table that applies."""
        table = preset_for(self.name, env.name, is_atari=bool(env.host and env.host.is_atari))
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
