"""From what a user passes as `env` to an `Env`."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.adapter import Env
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Rule

_METHODS = ("reset", "step", "action_space", "observation_space")


def make_env(env: Any, env_params: Any = None, env_kwargs: Mapping[str, Any] | None = None) -> Env:
    """Adapt a gymnax name or a gymnax-style object.

    `env_params` is its parameters or a dict of overrides; `env_kwargs` goes to its constructor.
    """
    if env_kwargs and not isinstance(env, str):
        raise ConfigError("env_kwargs needs an environment's name, but got one already built.")
    if isinstance(env, Env):
        if env_params is None:
            return env
        source, params, name, arguments = env.source, env.params, env.name, env.arguments
    elif isinstance(env, str):
        source, name = _construct(env, env_kwargs or {}), env
        params, arguments = source.default_params, {"env_kwargs": dict(env_kwargs or {})}
    else:
        if isinstance(env, type) or not all(hasattr(env, method) for method in _METHODS):
            raise ConfigError(
                f"env must be a gymnax name or an object with {', '.join(_METHODS)} methods, but got {env!r}."
            )
        source, name, arguments = env, getattr(env, "name", type(env).__name__), None
        params = getattr(env, "default_params", None)

    if env_params is not None:
        params = replace_params(params, env_params)
    if arguments is not None:
        arguments = {**arguments, "env_params": _differences(params, source.default_params)}
    try:
        return Env(source, params, name, arguments)
    except ConfigError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"{name} cannot be traced: {type(error).__name__}: {cause}") from error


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


def _construct(name: str, kwargs: Mapping[str, Any]) -> Any:
    if name not in gymnax.registered_envs:
        raise unknown_name("environment", name, gymnax.registered_envs)
    try:
        return gymnax.make(name, **kwargs)[0]
    except Exception as error:
        raise ConfigError(f"{name} cannot be built with {dict(kwargs)}: {error}") from error


def _differences(params: Any, defaults: Any) -> dict[str, Any]:
    return {
        name: np.asarray(getattr(params, name)).tolist()
        for name in param_names(params)
        if not np.array_equal(getattr(params, name), getattr(defaults, name))
    }
