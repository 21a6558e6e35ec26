"""From the curves of members to the lines of a figure."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxrl.errors import ConfigError, unknown_name
from jaxrl.reports import groups
from jaxrl.reports.statistics import Estimate, estimate

_MOST_POINTS = 200


class Line(NamedTuple):
    label: str
    env_steps: np.ndarray
    estimate: Estimate
    score: float
    """Ranks the lines: the median final greedy return or, before the end, training return."""


def make_lines(runs: Mapping[str, groups.Results], metric: str, by: groups.By, smooth: int) -> list[Line]:
    """A line for each group of each run. A group that has no value of `metric` has no points."""
    settings, lines = groups.choose_settings(runs.values(), by), []
    for name, run in runs.items():
        curves, returns = member_curves(run, name, metric), run.returns
        if np.isnan(returns).all():
            returns = np.array([member["training_return"] for member in run.summary["members"]], float)
        for group in groups.group_members(run, settings):
            parts = [name if len(runs) > 1 or not group.settings else "", groups.spell(group.settings)]
            label = ", ".join(filter(None, parts))
            if failed := groups.count_failures(run, group):
                label += f" ({failed} of {len(group.members)} failed)"
            steps, values = align([curves[index] for index in group.members], smooth)
            known = returns[group.members][np.isfinite(returns[group.members])]
            score = float(np.median(known)) if known.size else -np.inf
            lines.append(Line(label, steps, estimate(values), score))
    if not any(line.env_steps.size for line in lines):
        raise ConfigError(f"Too few members have a value of {metric} yet. Train for more steps.")
    return lines


def lines_table(lines: list[Line]) -> pd.DataFrame:
    columns = [{"env_steps": line.env_steps, **line.estimate._asdict()} for line in lines]
    labels = np.repeat([line.label for line in lines], [len(line.env_steps) for line in lines])
    joined = {name: np.concatenate([line[name] for line in columns]) for name in columns[0]}
    return pd.DataFrame({"label": labels, **joined})


def member_curves(run: groups.Results, name: str, metric: str) -> list[np.ndarray]:
    """Each member's finite points, `[points, (env_steps, value)]`."""
    evaluated = {name: f"evaluation_{name}" for name in groups.scored(run)}
    if metric in evaluated.values():
        table = run.evaluations.rename(columns=evaluated)
        if table.empty:
            raise ConfigError(f"{name} has no periodic evaluations. Train it with eval_every.")
    else:
        table = run.curves
        known = [*table.columns.drop(["member", "seed", "env_steps"]), *evaluated.values()]
        if metric not in known:
            raise ConfigError(f"{name}: {unknown_name('metric', metric, known)}")
    # A curve lasts as long as its member trained. Else only those with short episodes would reach the end.
    is_last = ~table["member"].duplicated(keep="last")
    values = table[metric].mask(is_last, table.groupby("member")[metric].ffill())
    points = np.column_stack([table["env_steps"].to_numpy(float), values.to_numpy(float)])
    finite = np.isfinite(points[:, 1])
    starts = np.searchsorted(table["member"].to_numpy()[finite], np.arange(1, len(run.summary["members"])))
    return np.split(points[finite], starts)


def align(curves: list[np.ndarray], smooth: int) -> tuple[np.ndarray, np.ndarray]:
    """Shared steps, and `[members, points]` values there: NaN before and after a member's own curve."""
    steps = np.unique(np.concatenate(curves)[:, 0])
    if len(steps) > _MOST_POINTS:
        steps = np.linspace(steps[0], steps[-1], _MOST_POINTS).round()
    values = np.full((len(curves), len(steps)), np.nan)
    for row, curve in zip(values, curves, strict=True):
        if len(curve):
            row[:] = np.interp(steps, curve[:, 0], curve[:, 1], left=np.nan, right=np.nan)
    if smooth > 1:
        means = pd.DataFrame(values.T).rolling(smooth, center=True, min_periods=1).mean().to_numpy().T
        values = np.where(np.isnan(values), np.nan, means)
    # Where most members have no value, the rest would speak for them.
    kept = 2 * np.isfinite(values).sum(0) >= len(values)
    return steps[kept].astype(np.int64), values[:, kept]
