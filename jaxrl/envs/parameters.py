"""An environment's parameters: overriding them, and what was overridden."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Rule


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


def _plain(value: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.tolist() if hasattr(leaf, "tolist") else leaf, value)
