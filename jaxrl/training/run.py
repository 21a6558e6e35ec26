"""The result of `train`, `resume` or `load`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import reports
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy
from jaxrl.reports import groups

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
    ):
        self.summary = summary
        """What `summary.json` holds."""
        self.path = path
        self._curves, self._states = curves, states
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
        """The member with the highest return or, if none was evaluated, the highest training return."""
        scores = self.returns
        if np.isnan(scores).all():
            scores = np.array([member["training_return"] for member in self.members], float)
        return int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))

    def table(self) -> pd.DataFrame:
        """One row per member: its seed, swept settings, steps and return."""
        return reports.tables.members(self)

    def scores(self, by: groups.By = None) -> pd.DataFrame:
        """One row per swept setting: the interquartile mean of its returns, and a 95% interval."""
        return reports.tables.scores(self, by)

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
