"""A sweep: lists of values to cross, or a list of whole configurations."""

import collections
import itertools
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.envs.adapter import Env
from jaxrl.envs.parameters import ENV_PREFIX, param_names, replace_params
from jaxrl.envs.spaces import as_space
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.options.run import MAX_MEMBERS
from jaxrl.settings import Rule

Sweep = dict[str, list[Any]] | list[dict[str, Any]]


def as_arguments(swept: Mapping[str, Any]) -> dict[str, Any]:
    """Swept values as keyword arguments, with the environment's gathered in `env_params`."""
    arguments: dict[str, Any] = {}
    for name, value in swept.items():
        if name.startswith(ENV_PREFIX):
            arguments.setdefault("env_params", {})[name.removeprefix(ENV_PREFIX)] = value
        else:
            arguments[name] = value
    return arguments


def parse_sweep(rules: Mapping[str, Rule], env: Env, sweep: Any) -> Sweep:
    """`sweep` with each name in full, and each value as its setting's type."""
    if isinstance(sweep, Mapping):
        return _parse_values(rules, env, sweep)
    rows = list(itertools.islice(sweep, MAX_MEMBERS + 1)) if isinstance(sweep, Iterable) else [sweep]
    if not rows or not all(isinstance(row, Mapping) and row for row in rows):
        raise ConfigError(
            "sweep must be a dict from names to lists of values, or a list of dicts from names to values, "
            f"but got {reprlib.repr(sweep)}."
        )
    for number, row in enumerate(rows):
        for name in row.keys() ^ rows[0].keys():
            raise ConfigError(
                f"Every configuration needs the same names, but only one of 0 and {number} has {name}."
            )
    values = _parse_values(rules, env, {name: [row[name] for row in rows] for name in rows[0]})
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def values_of(sweep: Sweep) -> dict[str, list[Any]]:
    return sweep if isinstance(sweep, dict) else {name: [row[name] for row in sweep] for name in sweep[0]}


def configurations(sweep: Sweep, seeds: int) -> list[dict[str, Any]]:
    count = seeds * (math.prod(map(len, sweep.values())) if isinstance(sweep, dict) else len(sweep))
    if count > MAX_MEMBERS:
        raise ConfigError(f"The sweep and seeds make {count:,} members, but the limit is {MAX_MEMBERS:,}.")
    if isinstance(sweep, list):
        return sweep
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def static_part(algo: Algorithm, sweep: Sweep) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """The function that picks, from a configuration, what needs a program of its own."""
    # In a list, a None here and there must not give every number its own program.
    values = {
        k: [x for x in own if x is not None or isinstance(sweep, dict)] for k, own in values_of(sweep).items()
    }
    static = {name for name, own in values.items() if not _is_traced(algo, name, own)}
    return lambda swept: {name: value for name, value in swept.items() if name in static or value is None}


def _parse_values(rules: Mapping[str, Rule], env: Env, sweep: Mapping[str, Any]) -> dict[str, list[Any]]:
    parameters, axes = param_names(env.params), {}
    for name, values in sweep.items():
        if isinstance(values, jax.Array | np.ndarray):
            values = values.tolist()
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise ConfigError(f"The sweep of {name} needs a list of values, but got {values!r}.")
        if not (values := list(itertools.islice(values, MAX_MEMBERS + 1))):
            raise ConfigError(f"The sweep of {name} has no values.")
        parameter = str(name).removeprefix(ENV_PREFIX)
        if name in rules:
            parsed = [rules[name].parse(value) for value in values]
        elif parameter in parameters:
            name = ENV_PREFIX + parameter
            parsed = [getattr(replace_params(env.params, {parameter: v}), parameter) for v in values]
            if any(np.ndim(value) for value in parsed):
                raise ConfigError(f"Only single numbers can be swept, but {parameter} is an array.")
            parsed = [np.asarray(value).item() for value in parsed]
        else:
            raise unknown_name("setting to sweep", name, [*rules, *parameters])
        if name in axes:
            raise ConfigError(f"{name} is swept twice.")
        axes[name] = parsed
    return axes


def check_members_differ(algo: Algorithm, sweep: Sweep) -> None:
    algo.env.refuse_unread(as_arguments(values_of(sweep)).get("env_params", ()))
    # A random search may well draw a configuration twice.
    for name, values in sweep.items() if isinstance(sweep, dict) else ():
        value, count = collections.Counter(values).most_common(1)[0]
        if count > 1:
            advice = "For repeats, raise seeds."
            if isinstance(value, tuple):
                value, advice = list(value), f"A list goes in brackets, as in {name}=[64,64],[128,128]."
            raise ConfigError(f"The sweep of {name} has {value} more than once. {advice}")


def _is_traced(algo: Algorithm, name: str, values: list[Any]) -> bool:
    if not name.startswith(ENV_PREFIX):
        return algo.declared.rules()[name].traced and None not in values
    if name == ENV_PREFIX + "max_steps_in_episode" and algo.settings.get("num_steps", 0) is None:
        # Whole episodes are padded to the time limit, so it fixes a shape.
        return False
    return keeps_spaces(algo.env, name, values)


def keeps_spaces(env: Env, name: str, values: list[Any]) -> bool:
    """Whether one program serves all these values of an environment parameter."""

    def shapes(value: Any) -> Any:
        params = replace_params(env.params, {name.removeprefix(ENV_PREFIX): value})
        spaces = env.source.observation_space(params), env.source.action_space(params)
        return jax.tree.structure(params), *map(as_space, spaces)

    current = shapes(getattr(env.params, name.removeprefix(ENV_PREFIX)))
    return all(shapes(value) == current for value in values)
