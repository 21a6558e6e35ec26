"""An environment's parameters: overriding them, what was overridden, and which are read."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Rule

ENV_PREFIX = "env_params."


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


def differences(params: Any, defaults: Any) -> dict[str, Any]:
    """The fields of `params` that are not as in `defaults`. Known numbers are Python's own."""
    changed = {}
    for name in param_names(params):
        value = getattr(params, name)
        if value is (default := getattr(defaults, name, dataclasses.MISSING)):
            continue
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((value, default))):
            changed[name] = value
        elif (plain := _plain(value)) != _plain(default):
            changed[name] = plain
    return changed


def fields_unused_by(function: Callable[[Any], Any], params: Any) -> set[str]:
    """The traced fields of `params` on which no result of `function(params)` depends."""
    traced = jax.make_jaxpr(function)(params).jaxpr
    is_used = dce_jaxpr(traced, [True] * len(traced.outvars))[1]
    names = [getattr(path[0], "name", "") if path else "" for path, _ in jax.tree.leaves_with_path(params)]
    return set(names).intersection(param_names(params)).difference(itertools.compress(names, is_used))


def fields_read_by(functions: Iterable[Callable[[Any], Any]], params: Any) -> set[str]:
    """For plain Python, which may need the very numbers."""
    names = set()

    def read(self: Any, name: str) -> Any:
        names.add(name)
        return object.__getattribute__(self, name)

    watched: Any = object.__new__(type("Watched", (type(params),), {"__getattribute__": read}))
    for name in param_names(params):
        object.__setattr__(watched, name, getattr(params, name))
    for function in functions:
        function(watched)
    return names


def _plain(value: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.tolist() if hasattr(leaf, "tolist") else leaf, value)
