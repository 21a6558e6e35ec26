"""From what a user passes as `env` to an `Env`."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.adapter import Env
from jaxrl.envs.names import METHODS, construct, is_environment
from jaxrl.envs.tracing import explain
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Rule


def make_env(env: Any, env_params: Any = None, env_kwargs: Mapping[str, Any] | None = None) -> Env:
    """Adapt a name (see `jaxrl.envs.names`) or a gymnax-style object.

    `env_params` is its parameters or a dict of overrides; `env_kwargs` goes to its constructor.
    """
    if isinstance(env, Env) and env_params is None and env_kwargs in (None, {}):
        return env
    source, params, name, arguments = resolve(env, env_params, env_kwargs)
    try:
        return Env(source, params, name, arguments)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from error
    except Exception as error:
        raise ConfigError(f"{name} cannot be traced: {explain(error)}") from error


def resolve(env: Any, env_params: Any, env_kwargs: Any) -> tuple[Any, Any, str, dict[str, Any] | None]:
    """The arguments of `Env`. Nothing is traced yet."""
    if env_kwargs is not None and not isinstance(env_kwargs, Mapping):
        raise ConfigError(
            f"env_kwargs must be a dict of the constructor's arguments, but got {env_kwargs!r}."
        )
    if env_kwargs and not isinstance(env, str):
        raise ConfigError("env_kwargs needs an environment's name, but got one already built.")
    if isinstance(env, Env):
        source, start, name, arguments = env.source, env.params, env.name, env.arguments
    elif isinstance(env, str):
        source, start = construct(env, env_kwargs or {})
        name, arguments = env, {"env_kwargs": dict(env_kwargs or {}), "env_params": {}}
    elif is_environment(env):
        source, name, arguments = env, getattr(env, "name", type(env).__name__), None
        start = getattr(env, "default_params", None)
    else:
        raise ConfigError(
            f"env must be a gymnax name or an object with {', '.join(METHODS)} methods, but got {env!r}."
        )
    params = start if env_params is None else replace_params(start, env_params)
    if arguments is None or (params is not start and not param_names(start)):
        return source, params, name, None
    changed = {**arguments["env_params"], **_differences(params, start)}
    return source, params, name, {**arguments, "env_params": changed}


def param_names(params: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(params)] if dataclasses.is_dataclass(params) else []


def replace_params(params: Any, overrides: Any) -> Any:
    """`params` with `overrides`: whole parameters, or a dict checked against the types that it replaces."""
    if not isinstance(overrides, Mapping):
        if params is not None and not isinstance(overrides, type(params)):
            raise ConfigError(
                "env_params must be a dict of overrides or the environment's own parameters, "
                f"but got {overrides!r}."
            )
        return overrides
    parsed = {}
    for name, value in overrides.items():
        if name not in param_names(params):
            raise unknown_name("environment parameter", name, param_names(params))
        current = getattr(params, name)
        if type(current) is int and params.__dataclass_fields__[name].type in (float, "float"):
            current = float(current)
        parsed[name] = _like(name, current, value)
    return dataclasses.replace(params, **parsed) if parsed else params


def _like(name: str, current: Any, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return value
    if name == "max_steps_in_episode":
        return Rule(name, int, limits={"at_least": 1, "at_most": 2**31 - 1}).parse(value)
    if isinstance(current, jax.Array | np.ndarray):
        with contextlib.suppress(TypeError, ValueError):
            if (array := jnp.asarray(value, current.dtype)).shape == current.shape:
                return array
        raise ConfigError(f"{name} must be numbers of shape {current.shape}, but got {value!r}.")
    if type(current) in (bool, int, float):
        return Rule(name, type(current)).parse(value)
    return value


def _differences(params: Any, defaults: Any) -> dict[str, Any]:
    return {
        name: np.asarray(getattr(params, name)).tolist()
        for name in param_names(params)
        if getattr(params, name) is not getattr(defaults, name)
        and not np.array_equal(getattr(params, name), getattr(defaults, name))
    }
