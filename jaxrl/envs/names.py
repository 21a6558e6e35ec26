"""From a name to an environment: gymnax's, "brax/task", "playground/Task" or "module:name"."""

import contextlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from jaxrl.envs.gymnax_import import gymnax
from jaxrl.envs.suites import SUITES
from jaxrl.envs.time_steps import TimeSteps, gives_time_steps
from jaxrl.errors import ConfigError, find_name
from jaxrl.settings import WORDS, Rule

METHODS = ("reset", "step", "action_space", "observation_space")


def names_code(name: Any) -> bool:
    """Whether building the environment `name` imports a module of its choosing."""
    return isinstance(name, str) and ":" in name


def is_environment(value: Any) -> bool:
    return not isinstance(value, type) and all(hasattr(value, method) for method in METHODS)


def proper_name(name: str) -> str:
    """A registered name in its own spelling, such as "CartPole-v1" for "cartpole-v1"."""
    if "|" in name:
        inner, _, call = name.rpartition("|")
        return f"{proper_name(inner.strip())} | {call.strip()}"
    suite, slash, task = name.partition("/")
    if names_code(name):
        return name
    if not slash:
        return find_name("environment", name, gymnax.registered_envs)
    suite = find_name("environment suite", suite, SUITES)
    return f"{suite}/{find_name(f'{suite.title()} environment', task, SUITES[suite].tasks())}"


def read_kwargs(name: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs`, in which a word such as "no" is a switch, unless the constructor takes text there."""
    parameters: Mapping[str, inspect.Parameter] = {}
    # Some constructors have no signature, and `construct` explains one that cannot be found.
    with contextlib.suppress(Exception):
        if any(isinstance(value, str) for value in kwargs.values()):
            maker = pkgutil.resolve_name(name) if names_code(name) else gymnax.registration._registry[name]
            parameters = inspect.signature(maker).parameters

    def read(key: str, text: str) -> Any:
        declared = parameters.get(key)
        hints = (declared.annotation, type(declared.default)) if declared else ()
        word = WORDS.get(text.strip().lower(), text)
        if str in hints or "str" in hints:
            return text
        return (
            Rule(key, bool).parse(text) if word is not None and (bool in hints or "bool" in hints) else word
        )

    return {key: read(key, value) if isinstance(value, str) else value for key, value in kwargs.items()}


def construct(name: str, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The environment, built with `kwargs`, and its default parameters."""
    try:
        built = _imported(name, kwargs) if names_code(name) else _registered(name, kwargs)
    except ConfigError:
        raise
    except Exception as error:
        arguments = f" with {dict(kwargs)}" if kwargs else ""
        raise ConfigError(f"{name} cannot be built{arguments}: {type(error).__name__}: {error}") from error
    return adapted(built, f"{name} must be, or must make,")


def adapted(built: Any, subject: str = "env must be a name, or") -> tuple[Any, Any]:
    """An environment, or a pair of one and its parameters, as such a pair with gymnax's interface."""
    source, *own = built if isinstance(built, tuple) and len(built) == 2 else (built,)
    if type(source).__module__ == "navix.environments.wrappers":
        # Its gymnax wrapper merges the two flags, and restarts a step late.
        source, own = source.env, []
    if gives_time_steps(source):
        source = TimeSteps(source)
    if not is_environment(source):
        raise ConfigError(
            f"{subject} a JAX environment: gymnax's kind, with {', '.join(METHODS)} methods, or one whose "
            f"reset and step give a time step, as in Jumanji, Navix, XLand-MiniGrid and Pgx. Got {source!r}."
        )
    return source, own[0] if own else getattr(source, "default_params", None)


def _registered(name: str, kwargs: Mapping[str, Any]) -> Any:
    suite, slash, task = name.partition("/")
    return SUITES[suite].build(task, kwargs) if slash else gymnax.make(name, **kwargs)


def _imported(name: str, kwargs: Mapping[str, Any]) -> Any:
    module = name.partition(":")[0]
    if module.endswith(".py") or "/" in module:
        raise ConfigError(
            f"Name a module, not a file: for Maze in envs/maze.py, envs.maze:Maze. Got {name!r}."
        )
    found = pkgutil.resolve_name(name)
    if callable(found) and not (is_environment(found) or gives_time_steps(found)):
        return found(**kwargs)
    if kwargs:
        raise ConfigError(f"env_kwargs needs a class or a function, but {name} is already built.")
    return found
