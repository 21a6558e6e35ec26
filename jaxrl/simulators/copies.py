"""Copies of a user's environment that share nothing with it, or with each other."""

import contextlib
import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from jaxrl.errors import ConfigError

_GENERATORS: dict[type, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}


def layers(env: Any) -> Iterator[Any]:
    """It, and whatever it wraps in this process."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)
    for inner in env.envs if isinstance(env, SyncVectorEnv) else ():
        yield from layers(inner)


def copier(env: Any) -> Callable[[], Any]:
    """Makes copies of `env` as it is now, also after a journey to a worker."""
    try:
        _check_functions(env)
        template = env if isinstance(env.unwrapped, AsyncVectorEnv) else _copy(env)
    except Exception as error:
        raise ConfigError(
            f"{type(env.unwrapped).__name__} cannot be copied ({error}). Pass a function that makes one."
        ) from error
    return functools.partial(_copy, template, _attributes(template.unwrapped))


def reseed(env: Any, seed: int) -> None:
    """Generators that `reset` does not seed would give every copy the same numbers."""
    seeds = np.random.default_rng([seed, 1])
    for layer in layers(env):
        for name, value in list(vars(layer).items()):
            if type(value) in _GENERATORS and name != "_np_random":
                vars(layer)[name] = _GENERATORS[type(value)](int(seeds.integers(2**31)))


def _copy(env: Any, attributes: dict[str, Any] | None = None) -> Any:
    base, memo = env.unwrapped, {}
    if isinstance(base, AsyncVectorEnv):
        options = {"context": base.context, "autoreset_mode": base.autoreset_mode}
        memo[id(base)] = AsyncVectorEnv(base.env_fns, **options)
    elif isinstance(base, SyncVectorEnv):
        memo = {id(own): _copy(own) for own in base.envs} | {id(base.env_fns): base.env_fns}
    elif isinstance(base, EzPickle):
        vars(copy.deepcopy(base, memo)).update(copy.deepcopy(attributes or _attributes(base), memo))
    return copy.deepcopy(env, memo)


def _attributes(base: Any) -> dict[str, Any]:
    """An `EzPickle` copies by calling its constructor again, which drops whatever was changed since."""
    kept = {}
    for name, value in vars(base).items() if isinstance(base, EzPickle) else ():
        with contextlib.suppress(Exception):
            cloudpickle.dumps(value)
            kept[name] = value
    return kept


def _check_functions(env: Any) -> None:
    own = {id(layer) for layer in layers(env)}
    for layer in () if isinstance(env, gymnasium.vector.VectorEnv) else layers(env):
        for name, value in vars(layer).items():
            if inspect.isfunction(value):
                seen = inspect.getclosurevars(value)
                if any(id(x) in own for x in (*seen.nonlocals.values(), *seen.globals.values())):
                    raise ValueError(f"{type(layer).__name__}.{name} would go on reading the original")
