"""The result of `train`, `resume` or `load`."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import reports
from jaxrl.envs.make import make_env
from jaxrl.envs.parameters import ENV_PREFIX
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy
from jaxrl.reports import groups
from jaxrl.training.grids import evaluate_grid

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Run:
    """A member is one seed of one setting. Arrays have one entry per member, with seeds innermost."""

    def __init__(
        self,
        summary: dict[str, Any],
        path: Path | None,
        *,
        curves: Callable[[], pd.DataFrame],
        policies: Callable[[int], Policy],
        states: Callable[[], Any],
        envs: Callable[[int], Any] = lambda cohort: None,
    ):
        self.summary = summary
        """What `summary.json` holds."""
        self.path = path
        self._curves, self._states, self._envs = curves, states, envs
        self.policies = functools.cache(policies)
        """The stacked policies of a program's members, by its number."""

    def __repr__(self) -> str:
        config, returns = self.summary["config"], self.returns[np.isfinite(self.returns)]
        score = f", mean return {returns.mean():.1f}" if returns.size else ""
        return (
            f"<Run {config['algorithm']} on {config['env']}: {self.summary['status']}, "
            f"{len(self.members)} x {self.env_steps.max():,} steps{score}>"
        )

    def _repr_html_(self) -> str:
        return reports.tables.to_html(self)

    @property
    def members(self) -> list[dict[str, Any]]:
        return self.summary["members"]

    @property
    def returns(self) -> np.ndarray:
        """Mean greedy returns. NaN for a member that failed or has not finished."""
        return np.array([member["return"] for member in self.members], float)

    @property
    def env_steps(self) -> np.ndarray:
        return np.array([member["env_steps"] for member in self.members], np.int64)

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """Training metrics: up to 200 rows per member, each a mean since the row before."""
        return self._curves()

    @property
    def evaluations(self) -> pd.DataFrame:
        """The periodic evaluations that `eval_every` asked for."""
        return reports.tables.evaluations(self)

    @property
    def ancestry(self) -> pd.DataFrame:
        """With `evolve`, each member's parent and settings at its start and after each selection."""
        return reports.tables.ancestry(self)

    @functools.cached_property
    def state(self) -> Any:
        """The members' states, stacked; a list of those if static settings were swept."""
        return self._states()

    @property
    def best(self) -> int:
        """The member that is best by `select_by`, then by its return or else its training return."""
        returns, chosen = self.returns, self.summary["config"].get("select_by", "return")
        if np.isnan(returns).all():
            returns = np.array([member["training_return"] for member in self.members], float)
        scores = returns if (name := chosen.removeprefix("-")) == "return" else groups.final(self, name)
        keys = np.nan_to_num([returns, scores if name == chosen else -scores], nan=-np.inf)
        return int(np.lexsort(-keys)[0])

    def table(self) -> pd.DataFrame:
        """One row per member: its seed, swept settings, steps, return and info metrics."""
        return reports.tables.members(self)

    def scores(self, by: groups.By = None, metric: str = "return") -> pd.DataFrame:
        """One row per swept setting: the interquartile mean of its returns, and a 95% interval."""
        return reports.tables.scores(self, by, metric)

    def evaluate(
        self,
        env: Any = None,
        *,
        sweep: Any = None,
        episodes: int = 128,
        seed: int = 0,
        greedy: bool = True,
        max_steps: int | None = None,
    ) -> pd.DataFrame:
        """Each member's mean return and info metrics, at each point of a `sweep` of environment parameters.

        `env` is by default where the run was evaluated. A swept parameter is no longer randomised.
        """
        config, rows = self.summary["config"], []
        given = None if env is None else make_env(env).reading(config.get("info_metrics"), None)
        cohorts = collections.defaultdict(list)
        for index, member in enumerate(self.members):
            cohorts[member["slot"][0]].append(index)
        is_own = given is None and "eval_env" not in config
        options: dict[str, Any] = {
            "episodes": episodes,
            "seed": seed,
            "greedy": greedy,
            "max_steps": max_steps,
        }
        for cohort, indices in cohorts.items():
            settings = [self.members[index]["settings"] for index in indices]
            own = [{k: x for k, x in row.items() if is_own and k.startswith(ENV_PREFIX)} for row in settings]
            results = evaluate_grid(self.policies(cohort), own, given or self._envs(cohort), sweep, **options)
            rows += [{"member": indices[row], **scores} for row, scores in results]
        return reports.tables.by_member(rows)

    def plot(self, metric: str = "episode_return", **options: Any) -> Figure:
        """A learning curve for each swept setting. The options are those of `jaxrl.plot`."""
        return reports.plots.plot(self, metric=metric, **options)

    def policy(self, member: int | None = None) -> Policy:
        """A member's policy; the best member's by default."""
        count = len(self.members)
        member = self.best if member is None else member
        if not hasattr(member, "__index__") or not -count <= member < count:
            raise ConfigError(f"member must be from 0 to {count - 1}, but got {member!r}.")
        cohort, row = self.members[operator.index(member)]["slot"]
        return jax.tree.map(lambda leaf: jnp.asarray(leaf[row]), self.policies(cohort))
