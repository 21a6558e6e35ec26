"""Settings and environment parameters that follow a function of the environment steps so far."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.envs.adapter import Env
from jaxrl.envs.parameters import ENV_PREFIX, param_names
from jaxrl.envs.tracing import explain
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Settings

Schedules = Mapping[str, Callable[[Array], Any]]
"""By a setting's name, or by "env_params.NAME"."""


def first_values(schedules: Schedules, settings_class: type[Settings], env: Env) -> dict[str, float]:
    """Where the scheduled settings start, or a `ConfigError` for a schedule that cannot be followed."""
    rules, first = settings_class.rules(), {}
    for name, schedule in schedules.items():
        own = name.removeprefix(ENV_PREFIX)
        known = list(rules) if own == name else param_names(env.params)
        if own not in known:
            raise unknown_name("setting" if own == name else "environment parameter", own, known)
        if own == name:
            is_traced = rules[name].traced
        else:
            env.refuse_unread([own])
            is_traced = isinstance(getattr(env.traced_params(), own), jax.Array)
        if not is_traced:
            raise ConfigError(f"{own} is static, so it cannot follow a schedule.")
        try:
            jax.eval_shape(lambda steps: jnp.reshape(schedule(steps), ()), 0.0)  # noqa: B023
        except Exception as error:
            raise ConfigError(
                f"The schedule of {own} must map steps to one number: {explain(error)}"
            ) from error
        with jax.ensure_compile_time_eval():
            first[name] = float(schedule(jnp.float32(0)))
    return {name: value for name, value in first.items() if name in rules}


def values_at(schedules: Schedules, steps: ops.Counter) -> dict[str, Array]:
    return {name: jnp.asarray(x(steps.as_float()), jnp.float32) for name, x in schedules.items()}


def with_settings(settings: Any, values: Mapping[str, Array]) -> Any:
    return dataclasses.replace(settings, **{k: x for k, x in values.items() if not k.startswith(ENV_PREFIX)})


def with_env_params(params: Any, values: Mapping[str, Array]) -> Any:
    def like(old: Any, new: Array) -> Array:
        dtype = jnp.result_type(old)
        return jnp.full(jnp.shape(old), new if jnp.issubdtype(dtype, jnp.floating) else new.round(), dtype)

    own = {k.removeprefix(ENV_PREFIX): x for k, x in values.items() if k.startswith(ENV_PREFIX)}
    return (
        dataclasses.replace(params, **{k: like(getattr(params, k), x) for k, x in own.items()})
        if own
        else params
    )
