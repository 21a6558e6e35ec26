"""What a call to `train` asks for, checked, and laid out as members."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.envs.parameters import param_names, replace_params
from jaxrl.envs.spaces import as_space
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Settings, refuse_unused, setting

ENV_PREFIX = "env_params."
MAX_MEMBERS = 100_000


class RunSettings(Settings):
    steps: int | None = setting(
        None,
        "Ceiling on each member's environment steps; the preset's by default.",
        at_least=1,
        at_most=2**53,
    )
    seeds: int = setting(1, "How many seeds to train.", at_least=1, at_most=MAX_MEMBERS)
    seed: int = setting(0, "The first seed; the others follow it.", at_least=0, at_most=2**31 - 1)
    eval_episodes: int = setting(128, "Greedy episodes in each evaluation.", at_least=1, at_most=1_000_000)
    eval_max_steps: int | None = setting(
        None,
        "Cut an evaluation's episodes here; by default at 100,000 steps, or the time limit if that is later.",
        at_least=1,
        at_most=2**31 - 1,
    )
    eval_every: int | None = setting(None, "Also evaluate after every so many steps.", at_least=1)
    checkpoint_seconds: float = setting(60.0, "Time between checkpoints.", static=True, at_least=0)


class Member(NamedTuple):
    """One seed of one setting."""

    seed: int
    swept: dict[str, Any]


class Cohort(NamedTuple):
    """The members that share their static settings, and so one compiled program."""

    algo: Algorithm
    indices: list[int]
    seeds: np.ndarray
    traced: dict[str, np.ndarray]

    @property
    def inputs(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """What its members start from, in the types that JAX computes in."""
        return self.seeds, {
            name: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for name, x in self.traced.items()
        }


@dataclasses.dataclass(frozen=True)
class Job:
    algo: Algorithm
    run: RunSettings
    steps: int
    decay_steps: int
    sweep: dict[str, list[Any]]
    members: list[Member]
    cohorts: list[Cohort]

    def resolved(self, cohort: Cohort) -> dict[str, Any]:
        """The settings of a cohort before the sweep's traced values are applied."""
        return _with_decay(cohort.algo, self.decay_steps)


def plan(
    algo: Algorithm,
    run: RunSettings,
    sweep: Any,
    decay_steps: int | None = None,
    member_algo: Callable[[int], Algorithm] | None = None,
) -> Job:
    """Cross the sweep with the seeds.

    `decay_steps` is for schedules that have none of their own. In a sweep of static settings, a cohort
    varies `member_algo(its first member)` if that is given, and otherwise `algo`. That marks a saved run,
    whose sweep is taken as it is.
    """
    check_is_algorithm(algo)
    axes = _parse_sweep(algo, {} if sweep is None else sweep)
    if member_algo is None:
        _check_members_differ(algo, axes)
    if (count := run.seeds * math.prod(map(len, axes.values()))) > MAX_MEMBERS:
        raise ConfigError(f"The sweep and seeds make {count:,} members, but the limit is {MAX_MEMBERS:,}.")
    members = [
        Member(seed, dict(zip(axes, values, strict=True)))
        for values in itertools.product(*axes.values())
        for seed in range(run.seed, run.seed + run.seeds)
    ]
    static = [name for name, values in axes.items() if not _is_traced(algo, name, values)]
    grouped: dict[tuple[Any, ...], list[int]] = {}
    for index, member in enumerate(members):
        grouped.setdefault(tuple(member.swept[name] for name in static), []).append(index)

    def build(values: tuple[Any, ...], first: int) -> Algorithm:
        base = member_algo(first) if member_algo and static else algo
        return base.rebuild(**as_arguments(dict(zip(static, values, strict=True)))) if static else base

    algos = [build(values, indices[0]) for values, indices in grouped.items()]
    # Presets can differ between cohorts. All get the longest budget, whatever their order.
    steps = run.steps or max(built.default_steps for built in algos)
    decay_steps, cohorts = decay_steps or steps, []
    for built, indices in zip(algos, grouped.values(), strict=True):
        refuse_unused(axes, built.unused)
        _check_budget(built, steps, run.eval_every)
        traced = {
            name: np.array([members[index].swept[name] for index in indices])
            for name in axes
            if name not in static
        }
        if "decay_steps" in built.settings and "decay_steps" not in traced:
            traced["decay_steps"] = np.full(len(indices), _with_decay(built, decay_steps)["decay_steps"])
        for index in indices[:: run.seeds]:
            changes = {name: value for name, value in members[index].swept.items() if "." not in name}
            built.declared.replace(**changes).check()
        seeds = np.array([members[index].seed for index in indices], np.uint32)
        cohorts.append(Cohort(built, indices, seeds, traced))
    return Job(algo, run, steps, decay_steps, axes, members, cohorts)


def check_is_algorithm(algo: Any) -> None:
    if not isinstance(algo, Algorithm):
        raise ConfigError(f"Expected an algorithm, such as jaxrl.ppo('CartPole-v1'), but got {algo!r}.")


def as_arguments(swept: Mapping[str, Any]) -> dict[str, Any]:
    """Swept values as keyword arguments, with the environment's gathered in `env_params`."""
    arguments: dict[str, Any] = {}
    for name, value in swept.items():
        if name.startswith(ENV_PREFIX):
            arguments.setdefault("env_params", {})[name.removeprefix(ENV_PREFIX)] = value
        else:
            arguments[name] = value
    return arguments


def _with_decay(algo: Algorithm, decay_steps: int) -> dict[str, Any]:
    unset = algo.settings.get("decay_steps", 0) is None
    return {**algo.settings, **({"decay_steps": float(decay_steps)} if unset else {})}


def _parse_sweep(algo: Algorithm, sweep: Any) -> dict[str, list[Any]]:
    if not isinstance(sweep, Mapping):
        raise ConfigError(f"sweep must be a dict from names to lists of values, but got {sweep!r}.")
    rules, parameters = algo.declared.rules(), param_names(algo.env.params)
    axes = {}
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
            parsed = [getattr(replace_params(algo.env.params, {parameter: v}), parameter) for v in values]
            if any(np.ndim(value) for value in parsed):
                raise ConfigError(f"Only single numbers can be swept, but {parameter} is an array.")
            parsed = [np.asarray(value).item() for value in parsed]
        else:
            raise unknown_name("setting to sweep", name, [*rules, *parameters])
        if name in axes:
            raise ConfigError(f"{name} is swept twice.")
        axes[name] = parsed
    return axes


def _check_members_differ(algo: Algorithm, axes: Mapping[str, list[Any]]) -> None:
    algo.env.refuse_unread(as_arguments(axes).get("env_params", ()))
    for name, values in axes.items():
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
    source = algo.env.source

    def shapes(value: Any) -> Any:
        params = replace_params(algo.env.params, {name.removeprefix(ENV_PREFIX): value})
        spaces = source.observation_space(params), source.action_space(params)
        return jax.tree.structure(params), *map(as_space, spaces)

    current = shapes(getattr(algo.env.params, name.removeprefix(ENV_PREFIX)))
    return all(shapes(value) == current for value in values)


def _check_budget(algo: Algorithm, steps: int, eval_every: int | None) -> None:
    needed = algo.initial_steps + algo.steps_per_update
    if steps < needed:
        start = f", after {algo.initial_steps} to start (learning_starts)" if algo.initial_steps else ""
        raise ConfigError(
            f"steps is {steps}, but one update can take {algo.steps_per_update}{start}. "
            f"Raise steps to {needed} or more, or make the updates smaller (num_envs, num_steps)."
        )
    if eval_every is not None and eval_every < algo.steps_per_update:
        raise ConfigError(
            f"eval_every is {eval_every}, but one update can take {algo.steps_per_update} steps."
        )
