"""What a call to `train` asks for, checked, and laid out as members."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.envs.adapter import Env
from jaxrl.envs.parameters import ENV_PREFIX, fields_read_by, param_names
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.options.run import RunSettings
from jaxrl.settings import refuse_unused
from jaxrl.training import sweeps
from jaxrl.training.evolution import Evolve
from jaxrl.training.sweeps import Sweep, as_arguments


class Member(NamedTuple):
    """One seed of one setting."""

    seed: int
    swept: dict[str, Any]
    drawn: dict[str, float]
    """The first values of the settings that evolve."""


class Cohort(NamedTuple):
    """The members that share their static settings, and so one compiled program."""

    algo: Algorithm
    indices: list[int]
    seeds: np.ndarray
    traced: dict[str, np.ndarray]

    @property
    def inputs(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """What its members start from. Every number that can be is an input, so others share the program."""
        algo, rules = self.algo, self.algo.declared.rules()
        own = {name: x for name, x in algo.settings.items() if rules[name].traced and x is not None}
        own = {name: x for name, x in own.items() if name not in algo.scheduled}
        # Plain Python may build the action space from these.
        fixed = (
            fields_read_by([algo.env.source.action_space], algo.env.params)
            if param_names(algo.env.params)
            else ()
        )
        for path, value in jax.tree.leaves_with_path(algo.env.params):
            name = getattr(path[0], "name", None) if len(path) == 1 else None
            if type(value) is float and name in param_names(algo.env.params) and name not in fixed:
                own[f"{ENV_PREFIX}{name}"] = value
        traced = {name: np.full(len(self.seeds), value) for name, value in own.items()} | self.traced
        return self.seeds, {k: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for k, x in traced.items()}


@dataclasses.dataclass(frozen=True)
class Job:
    algo: Algorithm
    run: RunSettings
    steps: int
    decay_steps: int
    sweep: Sweep
    evolve: Evolve | None
    members: list[Member]
    cohorts: list[Cohort]
    eval_env: Env | None = None
    """Where members are evaluated, if not where they train."""
    warm_start: Any = None

    @property
    def eval_episodes(self) -> int:
        return self.run.eval_episodes or (16 if (self.eval_env or self.algo.env).host else 128)

    @property
    def varied(self) -> list[str]:
        """The settings and parameters that are swept or that evolve."""
        return [*self.members[0].swept, *self.members[0].drawn]

    def waves(self, size: int | None) -> list["Wave"]:
        """The job in parts of `size` cohorts, or in one part."""
        waves = []
        for first in range(0, len(self.cohorts), size := size or len(self.cohorts)):
            cohorts = self.cohorts[first : first + size]
            indices = sorted(index for cohort in cohorts for index in cohort.indices)
            own = [x._replace(indices=np.searchsorted(indices, x.indices).tolist()) for x in cohorts]
            part = dataclasses.replace(self, members=[self.members[i] for i in indices], cohorts=own)
            waves.append(Wave(part, indices, first))
        return waves

    def resolved(self, cohort: Cohort) -> dict[str, Any]:
        """The settings of a cohort before the sweep's traced values are applied."""
        return _with_decay(cohort.algo, self.decay_steps)


class Wave(NamedTuple):
    """Cohorts that train at the same time, as a job of their own."""

    job: Job
    indices: list[int]
    """Of its members, in the whole job."""
    first_cohort: int


def plan(
    algo: Algorithm,
    run: RunSettings,
    sweep: Any,
    decay_steps: int | None = None,
    member_algo: Callable[[int], Algorithm] | None = None,
    evolve: Evolve | None = None,
) -> Job:
    """Cross the sweep with the seeds.

    `decay_steps` is for schedules that have none of their own. In a sweep of static settings, a cohort
    varies `member_algo(its first member)` if that is given, and otherwise `algo`. That marks a saved run,
    whose sweep is taken as it is.
    """
    check_is_algorithm(algo)
    if (chosen := run.select_by.removeprefix("-")) not in (known := ["return", *algo.env.info_metrics]):
        raise unknown_name("metric for select_by", chosen, known)
    sweep = sweeps.parse_sweep(algo.declared.rules(), algo.env, {} if sweep is None else sweep)
    if member_algo is None:
        sweeps.check_members_differ(algo, sweep)
    if evolve is not None:
        evolve = Evolve.checked(evolve, algo, run.seeds, sweeps.values_of(sweep))
    rows, seeds = sweeps.configurations(sweep, run.seeds), range(run.seed, run.seed + run.seeds)
    drawn = [evolve.draw(seed) if evolve else {} for seed in seeds]
    members = [Member(seed, swept, own) for swept in rows for seed, own in zip(seeds, drawn, strict=True)]
    static_part, grouped = sweeps.static_part(algo, sweep), collections.defaultdict(list)
    for index, member in enumerate(members):
        grouped[tuple(static_part(member.swept).items())].append(index)

    def build(static: dict[str, Any], first: int) -> Algorithm:
        base = member_algo(first) if member_algo and static else algo
        return base.rebuild(**as_arguments(static)) if static else base

    algos = [build(dict(static), indices[0]) for static, indices in grouped.items()]
    # Presets can differ between cohorts. All get the longest budget, whatever their order.
    steps = run.steps or max(built.default_steps for built in algos)
    decay_steps, cohorts = decay_steps or steps, []
    for built, (static, indices) in zip(algos, grouped.items(), strict=True):
        own = [members[index].swept | members[index].drawn for index in indices]
        refuse_unused(own[0], {**built.unused, **dict.fromkeys(built.scheduled, "beside its schedule")})
        _check_budget(built, steps, {"eval_every": run.eval_every, "evolve's every": evolve and evolve.every})
        traced = {name: np.array([row[name] for row in own]) for name in own[0] if name not in dict(static)}
        if "decay_steps" in built.settings and "decay_steps" not in traced:
            traced["decay_steps"] = np.full(len(indices), _with_decay(built, decay_steps)["decay_steps"])
        for row in own[:: run.seeds]:
            built.declared.replace(**{name: value for name, value in row.items() if "." not in name}).check()
        cohorts.append(
            Cohort(built, indices, np.array([members[i].seed for i in indices], np.uint32), traced)
        )
    return Job(algo, run, steps, decay_steps, sweep, evolve, members, cohorts)


def check_is_algorithm(algo: Any) -> None:
    if not isinstance(algo, Algorithm):
        raise ConfigError(f"Expected an algorithm, such as jaxrl.ppo('CartPole-v1'), but got {algo!r}.")


def _with_decay(algo: Algorithm, decay_steps: int) -> dict[str, Any]:
    unset = algo.settings.get("decay_steps", 0) is None
    return {**algo.settings, **({"decay_steps": float(decay_steps)} if unset else {})}


def _check_budget(algo: Algorithm, steps: int, periods: Mapping[str, Any]) -> None:
    needed = algo.initial_steps + algo.steps_per_update
    if steps < needed:
        start = f", after {algo.initial_steps} to start (learning_starts)" if algo.initial_steps else ""
        raise ConfigError(
            f"steps is {steps}, but one update can take {algo.steps_per_update}{start}. "
            f"Raise steps to {needed} or more, or make the updates smaller (num_envs, num_steps)."
        )
    for name, period in periods.items():
        if period is not None and period < algo.steps_per_update:
            raise ConfigError(f"{name} is {period}, but one update can take {algo.steps_per_update} steps.")
