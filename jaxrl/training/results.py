"""What a run has to show so far, gathered from its waves."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from jaxrl import reports
from jaxrl.envs.adapter import Env
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy
from jaxrl.training import run_folder
from jaxrl.training.job import Job, Wave
from jaxrl.training.loop import Loop
from jaxrl.training.run import Run
from jaxrl.training.summary import current_members

if TYPE_CHECKING:
    import pandas as pd


class Results:
    """The waves that this process has not trained are as an `earlier` run saved them."""

    def __init__(self, job: Job, summary: dict[str, Any], folder: Path | None, earlier: Run | None):
        self.job, self.summary, self.folder, self.earlier = job, summary, folder, earlier
        self._has_waves = len(job.cohorts) > (summary["wave_size"] or len(job.cohorts))
        has_curves = earlier and self._has_waves and earlier.env_steps.any()
        self._earlier_curves = earlier.curves if earlier and has_curves else None
        self._curves: dict[int, tuple[Wave, dict]] = {}
        self._policies: dict[int, Policy] = {}
        self._states: list = [None] * len(job.cohorts)

    def update(
        self, wave: Wave, loop: Loop, status: str, returns: Any, *, is_last: bool
    ) -> tuple[Run, dict[int, Policy]]:
        """The run with this wave as it stands, and the wave's policies. `is_last` if it trains no further."""
        population, first = loop.population, wave.first_cohort
        columns = loop.columns()
        members = list(self.summary["members"])
        for index, member in zip(
            wave.indices,
            current_members(members, wave, loop, columns["episode_return"], returns),
            strict=True,
        ):
            members[index] = member
        has_failed = status == "finished" and any(member["failure"] for member in members)
        self.summary |= {"members": members, "status": "failed" if has_failed else status}
        policies = dict(enumerate(population.policies(), first))
        self._policies |= policies
        self._curves[first] = wave, columns

        def own_states() -> Any:
            return run_folder.stacked_states(wave.job, population.snapshot(final=True))

        # Replay buffers stay on the devices until `Run.state` is read, unless they must make room, or are on
        # other hosts. Then they are in the folder, if there is one.
        states: Callable[[], Any] = own_states
        if self._has_waves or jax.process_count() > 1:
            states = self._all_states
            if is_last and not self.folder:
                self._states[first : first + len(policies)] = population.snapshot(final=True)
        curves = functools.partial(self._table, list(self._curves.values()))
        return Run(
            dict(self.summary),
            self.folder,
            curves=curves,
            policies=self._policy,
            states=states,
            envs=self._env,
        ), policies

    def _table(self, waves: list[tuple[Wave, dict]]) -> "pd.DataFrame":
        parts = [
            reports.tables.curves(columns, [x.seed for x in wave.job.members], wave.indices)
            for wave, columns in waves
        ]
        return reports.tables.joined_curves(parts, self._earlier_curves)

    def _policy(self, cohort: int) -> Policy:
        if cohort in self._policies:
            return self._policies[cohort]
        if self.earlier is None:
            raise ConfigError("That member has no policy, as the run stopped before its turn.")
        return self.earlier.policies(cohort)

    def _env(self, cohort: int) -> Env:
        return self.job.eval_env or self.job.cohorts[cohort].algo.env

    def _all_states(self) -> Any:
        if self.folder:
            return run_folder.saved_states(self.folder, self.job, self.summary)
        return run_folder.stacked_states(self.job, self._states)
