"""A table of timings as text, as a file and as a figure. Its `attrs` say where it was measured."""

import importlib.metadata
import json
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import psutil

from jaxrl import files
from jaxrl.errors import ConfigError
from jaxrl.reports import markup

FORMAT_VERSION = 1
_LIBRARIES = ("jaxrl", "jax", "jaxlib", "flax", "optax", "distrax", "gymnax", "numpy", "triton", "rejax")
_SHARE = "{:.0%}".format
_FORMATS = {
    **dict.fromkeys(("spread", "environment", "policy", "learner"), _SHARE),
    **dict.fromkeys(("steps_per_second", "peak_bytes"), "{:,.0f}".format),
    **dict.fromkeys(("ratio", "speedup"), "{:.2f}".format),
    "compile_seconds": "{:.1f}".format,
}


def machine() -> dict[str, Any]:
    installed = {package.name.lower(): package.version for package in importlib.metadata.distributions()}
    devices = jax.devices()
    return {
        "hardware": {
            "device": devices[0].device_kind,
            "devices": len(devices),
            "cpu_cores": psutil.cpu_count(),
            "system": platform.platform(),
        },
        "versions": {"python": platform.python_version()}
        | {name: installed[name] for name in _LIBRARIES if name in installed},
    }


def as_text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, formatters=_FORMATS, na_rep="")


def check_paths(out: files.PathLike | None, plot: files.PathLike | None = None) -> None:
    for name, path, endings in (("out", out, (".json", ".csv")), ("plot", plot, (".png", ".pdf", ".svg"))):
        if path is not None and Path(path).suffix.lower() not in endings:
            raise ConfigError(f"{name} must end in {' or '.join(endings)}, but got {str(path)!r}.")
        if path is not None:
            files.check_writable(Path(path).expanduser())


def save(table: pd.DataFrame, path: files.PathLike) -> None:
    """JSON has the `attrs` beside the rows. CSV repeats them in each row."""
    if Path(path).suffix.lower() == ".json":
        rows = json.loads(table.to_json(orient="records"))
        text = json.dumps({"format_version": FORMAT_VERSION, **table.attrs, "rows": rows}, indent=2)
    else:
        facts = pd.json_normalize(table.attrs).iloc[0]
        cells = {name: json.dumps(x) if isinstance(x, list) else x for name, x in facts.items()}
        text = markup.to_csv(table.assign(**cells))
    files.write_text(Path(path).expanduser(), text)


def draw_scaling(table: pd.DataFrame, axes: Sequence[str], path: files.PathLike) -> None:
    """Steps per second against the first of `axes`, with a line for each back end and value of the others."""
    from matplotlib import ticker

    from jaxrl.reports.plots import AS_TEXT, Plot

    first, *others = axes
    values = table[first]
    is_scale = pd.api.types.is_numeric_dtype(values) and values.dtype != bool and (values > 0).all()
    ax = (figure := Plot(figsize=(8, 3.8), layout="constrained")).add_subplot()
    for (backend, *rest), rows in table.groupby(["backend", *others], sort=False, dropna=False):
        rows = rows.sort_values(first) if is_scale else rows
        label = ", ".join([backend, *(f"{name}={value}" for name, value in zip(others, rest, strict=True))])
        places, rates = rows[first] if is_scale else rows[first].map(str), rows["steps_per_second"]
        ax.errorbar(places, rates, rates * rows["spread"] / 2, marker="o", label=label)
    if is_scale:
        ax.set_xscale("log")
        ax.set_xticks(values.unique(), [f"{value:,g}" for value in values.unique()])
        ax.set_xticks([], minor=True)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    ax.set_xlabel(first, **AS_TEXT)
    ax.set_ylabel("environment steps per second")
    facts = table.attrs
    ax.set_title(f"{facts['algorithm']} on {facts['env']}, {facts['hardware']['device']}", **AS_TEXT)
    for text in ax.legend(
        frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
    ).get_texts():
        text.set(**AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    with files.replacing(Path(path).expanduser()) as file:
        figure.savefig(file, format=Path(path).suffix.lower()[1:], dpi=150)
