"""From a name to an environment: gymnax's, "brax/task", "playground/Task" or "module:name"."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from jaxrl.envs.gymnax_import import gymnax
from jaxrl.envs.suites import SUITES
from jaxrl.errors import ConfigError, unknown_name

METHODS = ("reset", "step", "action_space", "observation_space")


def names_code(name: Any) -> bool:
    """Whether building the environment `name` imports a module of its choosing."""
    return isinstance(name, str) and ":" in name


def is_environment(value: Any) -> bool:
    return not isinstance(value, type) and all(hasattr(value, method) for method in METHODS)


def construct(name: str, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The environment, built with `kwargs`, and its default parameters."""
    try:
        built = _imported(name, kwargs) if names_code(name) else _registered(name, kwargs)
    except ConfigError:
        raise
    except Exception as error:
        arguments = f" with {dict(kwargs)}" if kwargs else ""
        raise ConfigError(f"{name} cannot be built{arguments}: {type(error).__name__}: {error}") from error
    is_pair = isinstance(built, tuple) and len(built) == 2
    source, params = built if is_pair else (built, getattr(built, "default_params", None))
    if not is_environment(source):
        raise ConfigError(
            f"{name} must be an object with {', '.join(METHODS)} methods, or a class or function that "
            f"makes one, but it gave {source!r}."
        )
    return source, params


def _registered(name: str, kwargs: Mapping[str, Any]) -> Any:
    suite, slash, task = name.partition("/")
    if slash:
        if suite not in SUITES:
            raise unknown_name("environment suite", suite, SUITES)
        return SUITES[suite](task, kwargs)
    if name not in gymnax.registered_envs:
        raise unknown_name("environment", name, gymnax.registered_envs)
    return gymnax.make(name, **kwargs)


def _imported(name: str, kwargs: Mapping[str, Any]) -> Any:
    module = name.partition(":")[0]
    if module.endswith(".py") or "/" in module:
        raise ConfigError(
            f"Name a module, not a file: for Maze in envs/maze.py, envs.maze:Maze. Got {name!r}."
        )
    found = pkgutil.resolve_name(name)
    if callable(found) and not is_environment(found):
        return found(**kwargs)
    if kwargs:
        raise ConfigError(f"env_kwargs needs a class or a function, but {name} is already built.")
    return found
