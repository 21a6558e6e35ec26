"""Learning curves as a figure: the interquartile mean of each group, inside its bootstrap band."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxrl import files
from jaxrl.errors import ConfigError, find_name
from jaxrl.reports import groups, markup
from jaxrl.reports.lines import Line, lines_table, make_lines
from jaxrl.settings import Rule

FORMATS = (".png", ".pdf", ".svg", ".csv")
_MOST_COLOURED = 10
_MOST_IN_AN_INNER_LEGEND = 5
# Names come from users, and a "$" in one must not start a formula.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class Plot(Figure):
    """A figure that pyplot does not track: it needs no display, and a notebook shows it once."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def plot(
    *runs: groups.Results | Sequence[groups.Results] | Mapping[str, groups.Results],
    metric: str = "episode_return",
    by: groups.By = None,
    smooth: int = 1,
    out: files.PathLike | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a line for each swept setting of each run. Pass a dict of runs to choose their names.

    Args:
        metric: A column of `Run.curves`, or "evaluation_return" for the periodic evaluations.
        by: The swept settings that get their own lines; members are pooled over the others.
        smooth: Points in a centred moving average of each member's curve.
        out: A .png, .pdf or .svg file for the figure, or a .csv file for its numbers.
        ax: Matplotlib axes to draw on, instead of a new figure.
    """
    named = _name(runs)
    smooth = Rule("smooth", int, limits={"at_least": 1}).parse(smooth)
    if out is not None and Path(out).suffix.lower() not in FORMATS:
        raise ConfigError(f"A plot's file must end in one of {', '.join(FORMATS)}, but got {str(out)!r}.")
    if ax is not None and not isinstance(ax, Axes):
        raise ConfigError(f"ax must be one Matplotlib Axes, but got {type(ax).__name__}.")
    lines = make_lines(named, metric, by, smooth)

    beside = ax is None and len(lines) > _MOST_IN_AN_INNER_LEGEND
    if ax is None:
        ax = Plot(figsize=(9.6 if beside else 6.4, 3.8), layout="constrained").add_subplot()
    _draw_lines(ax, lines, beside)
    algorithms, envs = (
        {run.summary["config"][key] for run in named.values()} for key in ("algorithm", "env")
    )
    label_axes(ax, " on ".join(names.pop() for names in (algorithms, envs) if len(names) == 1), metric)
    figure: Any = ax.get_figure(root=True)
    if out is not None and Path(out).suffix.lower() == ".csv":
        files.write_text(Path(out).expanduser(), markup.to_csv(lines_table(lines)))
        return figure
    return saved(figure, out)


def _name(arguments: Sequence[Any]) -> dict[str, groups.Results]:
    given = (
        arguments[0]
        if len(arguments) == 1 and isinstance(arguments[0], Mapping | list | tuple)
        else arguments
    )
    runs = list(given.values() if isinstance(given, Mapping) else given)
    for run in runs or [None]:
        if not hasattr(run, "summary"):
            raise ConfigError(f"plot takes runs from jaxrl.train or jaxrl.load(folder), but got {run!r}.")
    names = map(str, given) if isinstance(given, Mapping) else groups.name_runs(runs)
    return dict(zip(names, runs, strict=True))


def _draw_lines(ax: Axes, lines: list[Line], beside: bool) -> None:
    """The best lines get a colour and a band. The eye cannot tell more apart, so the rest are grey."""
    ranked = sorted(range(len(lines)), key=lambda index: -lines[index].score)
    coloured, grey = (
        [lines[i] for i in sorted(part)] for part in (ranked[:_MOST_COLOURED], ranked[_MOST_COLOURED:])
    )
    handles: list[Any] = []
    for line in coloured:
        handles.append(draw_band(ax, line.env_steps, *line.estimate[:3], label=line.label))
    if grey:
        paths = [np.column_stack([line.env_steps, line.estimate.iqm]) for line in grey]
        others = LineCollection(paths, color="0.8", linewidth=0.5, zorder=0, label=f"{len(grey):,} others")
        handles.append(ax.add_collection(others))
        ax.autoscale_view()
    # Lines that were on the axes before keep their entries.
    handles = [handle for handle in ax.get_legend_handles_labels()[0] if handle not in handles] + handles
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {"loc": "best"}
    legend = ax.legend(
        handles, [handle.get_label() for handle in handles], fontsize="small", frameon=False, **place
    )
    for text in legend.get_texts():
        text.set(**AS_TEXT)


def draw_band(
    ax: Axes, x: np.ndarray, middle: np.ndarray, low: np.ndarray, high: np.ndarray, **style: Any
) -> Any:
    (handle,) = ax.plot(x, middle, linewidth=1.5, marker="o" if len(x) == 1 else None, **style)
    ax.fill_between(x, low, high, color=handle.get_color(), alpha=0.2, linewidth=0)
    return handle


def label_axes(ax: Axes, title: str, metric: str, across: str | None = None) -> None:
    ax.set_title(title, **AS_TEXT)
    ax.set_xlabel(across or "environment steps", **AS_TEXT)
    ax.set_ylabel(metric.replace("_", " "), **AS_TEXT)
    if across is None:
        ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)


def saved(figure: Figure, out: files.PathLike | None) -> Figure:
    if out is not None:
        kind = find_name("kind of figure", Path(out).suffix, FORMATS[:3])
        with files.replacing(Path(out).expanduser()) as file:
            figure.savefig(file, format=kind[1:], dpi=150)
    return figure
