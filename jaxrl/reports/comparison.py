"""Methods compared over tasks."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxrl import files
from jaxrl.envs.parameters import ENV_PREFIX
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.reports import aggregates, groups, lines, markup, plots
from jaxrl.reports.statistics import estimate
from jaxrl.settings import Rule

_PANELS_IN_A_ROW = 4


class Entry(NamedTuple):
    """One member of a run."""

    run: groups.Results
    member: int
    score: float


def compare(
    runs: Mapping[str, Any] | Iterable[groups.Results],
    *,
    metric: str = "return",
    ranges: Mapping[str, Sequence[float]] | None = None,
) -> "Comparison":
    """Compare methods, each of which was run on the same tasks.

    Args:
        runs: Each method's name, with its runs or a dict of them by task; or just runs, which go by their
            algorithms. Each swept setting is a method of its own, and each swept parameter a task.
        metric: "return", or an info metric.
        ranges: For each task, the scores that count as 0 and as 1. By default, the lowest and highest here.
    """
    given = list(_flattened(runs))
    # Each warm start has its own copy of what it began from.
    configs = [x.summary["config"] | {"init": "init" in x.summary["config"]} for _, _, x in given]
    cells = [
        (name or x["algorithm"], task or _task(x)) for (name, task, _), x in zip(given, configs, strict=True)
    ]
    entries: dict[tuple[str, str], dict[int, Entry]] = collections.defaultdict(dict)
    for (name, _, run), (method, task), own in zip(
        given, cells, groups.distinctions(cells, configs), strict=True
    ):
        if name and own:
            raise ConfigError(f"{name} has runs that differ in {', '.join(own)} on {task}. Name each method.")
        for index, (member, score) in enumerate(
            zip(run.summary["members"], groups.final(run, metric), strict=True)
        ):
            of_method, of_task = _swept(run, member)
            cell = _joined(method, own | of_method), _joined(task, of_task)
            if np.isnan(score) and not member["failure"]:
                raise ConfigError(f"{cell[0]} has not finished on {cell[1]}, so it has no score.")
            if member["seed"] in entries[cell]:
                raise ConfigError(
                    f"{cell[0]} has seed {member['seed']} twice on {cell[1]}. If those are different "
                    "methods or tasks, name them: {METHOD: {TASK: run}}."
                )
            entries[cell][member["seed"]] = Entry(run, index, score)
    return Comparison({cell: list(own.values()) for cell, own in entries.items()}, metric, ranges)


def _flattened(runs: Any, *names: str) -> Iterator[tuple[str | None, str | None, groups.Results]]:
    """Each run, after the names that it was given for its method and its task."""
    if hasattr(runs, "summary"):
        method, task, *_ = *names, None, None
        yield method, task, runs
    elif runs and isinstance(runs, Mapping) and len(names) < 2:
        for name, own in runs.items():
            yield from _flattened(own, *names, str(name))
    elif isinstance(runs, Iterable) and not isinstance(runs, str | Mapping) and (listed := list(runs)):
        for own in listed:
            yield from _flattened(own, *names)
    else:
        raise ConfigError(f"compare takes runs from jaxrl.train or jaxrl.load(folder), but got {runs!r}.")


def _swept(run: groups.Results, member: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The swept values that are part of a member's method, and those that it was evaluated under."""
    values = {name: member["settings"][name] for name in groups.swept(run)}
    of_task = [x for x in values if x.startswith(ENV_PREFIX) and "eval_env" not in run.summary["config"]]
    return {k: x for k, x in values.items() if k not in of_task}, {
        name.removeprefix(ENV_PREFIX): values[name] for name in of_task
    }


class Comparison:
    """The result of `compare`. A member that failed counts as the worst score on its task."""

    def __init__(self, entries: Mapping[tuple[str, str], list[Entry]], metric: str, ranges: Any):
        self.methods, self.tasks = (list(dict.fromkeys(names)) for names in zip(*entries, strict=True))
        self.metric, self._entries = metric, entries
        for method, task in itertools.product(self.methods, self.tasks):
            if (method, task) not in entries:
                raise ConfigError(f"{method} has no run on {task}. Every method needs every task.")
        self._scores = {cell: np.array([entry.score for entry in own]) for cell, own in entries.items()}
        for name in set(ranges or ()).difference(self.tasks):
            raise unknown_name("task", name, self.tasks)
        normalized = {}
        for task in self.tasks:
            known = np.concatenate([self._scores[method, task] for method in self.methods])
            if not (known := known[np.isfinite(known)]).size:
                raise ConfigError(f"Every member failed on {task}.")
            low, high = (known.min(), known.max()) if ranges is None else _range(task, ranges.get(task))
            for method in self.methods:
                own = self._scores[method, task]
                own[np.isnan(own)] = known.min() if high >= low else known.max()
                normalized[method, task] = (own - low) / (high - low) if high != low else np.ones(len(own))
        random = np.random.default_rng(0)
        self._samples = {
            x: aggregates.resample([normalized[x, task] for task in self.tasks], random) for x in self.methods
        }

    def __repr__(self) -> str:
        return self.text("md")

    def _repr_html_(self) -> str:
        return markup.as_html(self._cells())

    def table(self, out: files.PathLike | None = None) -> pd.DataFrame:
        """A row for each method: each task's IQM, then the normalised IQM over tasks with its 95% interval.

        `out` is a .md, .tex or .csv file.
        """
        if out is not None:
            files.write_text(path := files.local_path(out), self.text(path.suffix))
        rows = {}
        for method, sample in self._samples.items():
            own = [entry for task in self.tasks for entry in self._entries[method, task]]
            rows[method] = {task: float(estimate(self._scores[method, task]).iqm) for task in self.tasks}
            rows[method] |= dict(
                zip(("iqm", "low", "high"), map(float, aggregates.interquartile_mean(sample)), strict=True)
            )
            rows[method] |= {"members": len(own), "failed": sum(math.isnan(entry.score) for entry in own)}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def text(self, kind: str = "md") -> str:
        """The table as Markdown ("md"), LaTeX ("tex") or CSV ("csv")."""
        return markup.written(kind, self._cells(), self.table().reset_index())

    def improvement(self) -> pd.DataFrame:
        """For each pair, the chance that a run of `method` beats one of `over` on a random task."""
        rows = [
            (first, second, *map(float, aggregates.improvement(self._samples[first], self._samples[second])))
            for first, second in itertools.permutations(self.methods, 2)
        ]
        return pd.DataFrame(rows, columns=["method", "over", "probability", "low", "high"])

    def plot(
        self, metric: str | None = None, *, smooth: int = 1, out: files.PathLike | None = None
    ) -> Figure:
        """A panel of learning curves for each task, and one of the normalised IQM over all of them."""
        metric = metric or ("episode_return" if self.metric == "return" else self.metric)
        smooth = Rule("smooth", int, limits={"at_least": 1}).parse(smooth)
        runs = {id(entry.run): entry.run for own in self._entries.values() for entry in own}
        curves = {key: lines.member_curves(run, "A run", metric) for key, run in runs.items()}
        rows = math.ceil((len(self.tasks) + 1) / _PANELS_IN_A_ROW)
        columns = math.ceil((len(self.tasks) + 1) / rows)
        figure = plots.Plot(figsize=(3.6 * columns, 2.9 * rows), layout="constrained")
        for number, task in enumerate(self.tasks, 1):
            ax = figure.add_subplot(rows, columns, number)
            for index, method in enumerate(self.methods):
                own = [curves[id(entry.run)][entry.member] for entry in self._entries[method, task]]
                steps, values = lines.align(own, smooth)
                plots.draw_band(ax, steps, *estimate(values)[:3], **_style(index))
            plots.label_axes(ax, task.replace(" | ", "\n"), metric)
        ax, table = figure.add_subplot(rows, columns, len(self.tasks) + 1), self.table()
        for index, (_, row) in enumerate(table.iterrows()):
            ax.plot(
                [row["low"], row["high"]], [index] * 2, **_style(index), linewidth=3, solid_capstyle="butt"
            )
            ax.plot(row["iqm"], index, "o", color=_style(index)["color"], markersize=8)
        plots.label_axes(ax, "All tasks", "", "normalised IQM, with 95% interval")
        ax.set_yticks(range(len(table)), self.methods, **plots.AS_TEXT)
        ax.set_ylim(len(table) - 0.5, -0.5)
        return plots.saved(figure, out)

    def profile(self, *, out: files.PathLike | None = None) -> Figure:
        """Performance profiles: the share of each method's runs that beat each normalised score."""
        scores = np.concatenate([own for sample in self._samples.values() for own in sample.scores])
        thresholds = np.linspace(min(scores.min(), 0) - 0.02, max(scores.max(), 1) + 0.02, 209)
        figure = plots.Plot(figsize=(6.4, 3.8), layout="constrained")
        ax = figure.add_subplot()
        handles = [
            plots.draw_band(ax, thresholds, *aggregates.profile(sample, thresholds), **_style(index))
            for index, sample in enumerate(self._samples.values())
        ]
        plots.label_axes(ax, "", "share of runs above it", f"normalised {self.metric}")
        for text in ax.legend(handles, self.methods, fontsize="small", frameon=False).get_texts():
            text.set(**plots.AS_TEXT)
        return plots.saved(figure, out)

    def _cells(self) -> list[list[str]]:
        cells = [["Method", *self.tasks, "Normalised IQM (95% interval)"]]
        for method, row in self.table().iterrows():
            name = f"{method} ({row['failed']:.0f} failed)" if row["failed"] else str(method)
            whole = f"{row['iqm']:.2f} ({row['low']:.2f} to {row['high']:.2f})"
            cells.append([name, *(markup.number(row[task]) for task in self.tasks), whole])
        return cells


def _task(config: Mapping[str, Any]) -> str:
    env = "eval_env" if "eval_env" in config else "env"
    return _joined(config[env].strip("<>"), config.get(f"{env}_kwargs", {}) | config.get(f"{env}_params", {}))


def _joined(name: str, settings: Mapping[str, Any]) -> str:
    return f"{name}, {groups.spell(settings)}" if settings else name


def _range(task: str, ends: Any) -> tuple[float, float]:
    numbers = [Rule(f"The range of {task}", float).parse(x) for x in ends] if np.shape(ends) == (2,) else []
    if len(set(numbers)) != 2:
        raise ConfigError(f"ranges needs two different scores for {task}, but has {ends!r}.")
    return numbers[0], numbers[1]


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}
