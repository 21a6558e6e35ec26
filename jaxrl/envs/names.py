"""From a name to an environment: gymnax's, "suite/task" or "module:name"."""

import contextlib
import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.envs.gymnax_import import gymnax
from jaxrl.envs.hosted import Hosted
from jaxrl.envs.suites import SUITES
from jaxrl.envs.time_steps import TimeSteps, gives_time_steps
from jaxrl.errors import ConfigError, find_name
from jaxrl.settings import WORDS, Rule
from jaxrl.simulators import registries
from jaxrl.simulators.sources import is_simulator, is_simulator_class, source_of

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
    try:
        if not slash:
            return find_name("environment", name, gymnax.registered_envs)
        suite = find_name("environment suite", suite, SUITES)
    except ConfigError as error:
        _refuse_gymnasiums(name, str(error) if "Did you mean" in str(error) else "")
        raise
    return f"{suite}/{find_name(f'{suite.title()} environment', task, SUITES[suite].tasks(task))}"


def _refuse_gymnasiums(name: str, other_guess: str) -> None:
    for task in (x for x in registries.gymnasium_tasks(name) if x.lower() == name.strip().lower()):
        extra = registries.extra_for(task)
        needs = f', and needs the {extra[0]} extra: pip install ".[{extra[0]}]"' if extra else "."
        raise ConfigError(f"{other_guess} Gymnasium's {task} is 'gymnasium/{task}'{needs}".strip())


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
        is_module = names_code(name) and not name.startswith("gymnasium/")
        built = _imported(name, kwargs) if is_module else _registered(name, kwargs)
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
    if is_simulator(source):
        source = Hosted(source_of(source))
    elif gives_time_steps(source):
        source = TimeSteps(source)
    if hasattr(source, "action_space") and not callable(source.action_space):
        raise ConfigError(
            f"{type(source).__name__} is not a gymnasium.Env or a VectorEnv of Gymnasium's. Pass a function "
            "that makes one environment of that kind."
        )
    if not is_environment(source):
        raise ConfigError(
            f"{subject} an environment: Gymnasium's kind; gymnax's, with {', '.join(METHODS)} methods; or "
            "one whose reset and step give a time step, as in Jumanji, Navix, XLand-MiniGrid and Pgx. "
            f"Got {source!r}."
        )
    return source, own[0] if own else getattr(source, "default_params", None)


def is_maker(value: Any) -> bool:
    """Whether it is a function, or a class of Gymnasium's kind."""
    return is_simulator_class(value) or inspect.isroutine(value) or isinstance(value, functools.partial)


def made(make: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    """What `make` builds. It is called again for each copy of an environment on the host."""
    make = functools.partial(make, **kwargs)
    if not is_simulator(built := make()):
        return built
    with contextlib.closing(built):
        return Hosted(source_of(built, make))


def _registered(name: str, kwargs: Mapping[str, Any]) -> Any:
    suite, slash, task = name.partition("/")
    return SUITES[suite].build(task, kwargs) if slash else gymnax.make(name, **kwargs)


def _imported(name: str, kwargs: Mapping[str, Any]) -> Any:
    module = name.partition(":")[0]
    if module.endswith(".py") or "/" in module:
        raise ConfigError(
            f"Name a module, not a file: for Maze in envs/maze.py, envs.maze:Maze. Got {name!r}."
        )
    if re.search(r"-v\d+$", name):
        raise ConfigError(f"{name!r} is an id of Gymnasium's. Its name here is 'gymnasium/{name}'.")
    found = pkgutil.resolve_name(name)
    if callable(found) and not (is_environment(found) or gives_time_steps(found)):
        return made(found, kwargs)
    if kwargs:
        raise ConfigError(f"env_kwargs needs a class or a function, but {name} is already built.")
    return found
