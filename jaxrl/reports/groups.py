"""Sorting the members of runs into named groups, each of which becomes a line or a row."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jaxrl.errors import ConfigError, unknown_name

if TYPE_CHECKING:
    import pandas as pd

_MOST_SETTINGS_IN_A_NAME = 3
# These differ between runs without changing what is learned, or are named elsewhere.
_NOT_SETTINGS = (
    "sweep",
    "seeds",
    "seed",
    "steps",
    "preset",
    "eval_episodes",
    "eval_every",
    "select_by",
    "info_metrics",
    "checkpoint_seconds",
)
_OPTIONAL = ("critic_only", "custom", "env_kwargs", "env_params", "evolve")

By = str | Iterable[str] | None


class Results(Protocol):
    """What reports read of a `Run`."""

    summary: dict[str, Any]
    path: Path | None

    @property
    def returns(self) -> np.ndarray: ...
    @property
    def curves(self) -> "pd.DataFrame": ...
    @property
    def evaluations(self) -> "pd.DataFrame": ...


class Group(NamedTuple):
    settings: dict[str, Any]
    members: np.ndarray


def swept(run: Results) -> list[str]:
    sweep = run.summary["config"].get("sweep", {})
    return list(sweep[0] if isinstance(sweep, list) else sweep)


def scored(run: Results) -> list[str]:
    """What its evaluations measure."""
    return ["return", *run.summary["config"].get("info_metrics", ())]


def final(run: Results, metric: str) -> np.ndarray:
    """Each member's mean in its last evaluation. NaN if it has failed or has not finished."""
    if metric not in scored(run):
        raise unknown_name("metric", metric, scored(run))
    values = [member.get("info_metrics", {}).get(metric) for member in run.summary["members"]]
    return run.returns if metric == "return" else np.array(values, float)


def plain(value: Any) -> Any:
    """A swept value that `groupby` neither refuses nor drops."""
    return tuple(value) if isinstance(value, list) else "none" if value is None else value


def spell(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={plain(value)}"
        for name, value in settings.items()
    )


def choose_settings(runs: Iterable[Results], by: By) -> list[str]:
    """The full names of the swept settings in `by`; all of them if it is None."""
    known = list(dict.fromkeys(name for run in runs for name in swept(run)))
    if by is None:
        return known
    if not isinstance(by, Iterable):
        raise ConfigError(f"by must name a swept setting or list some, but got {by!r}.")
    full_names = {name.removeprefix("env_params."): name for name in known} | {name: name for name in known}
    names = [by] if isinstance(by, str) else list(by)
    for name in names:
        if name not in full_names:
            raise unknown_name("swept setting", name, known)
    return [full_names[name] for name in names]


def group_members(run: Results, by: Sequence[str]) -> list[Group]:
    """One group for each combination of those settings in `by` that this run swept."""
    names = [name for name in by if name in swept(run)]
    found: dict[tuple[Any, ...], list[int]] = {}
    for index, member in enumerate(run.summary["members"]):
        found.setdefault(tuple(plain(member["settings"][name]) for name in names), []).append(index)
    return [Group(dict(zip(names, key, strict=True)), np.array(rows)) for key, rows in found.items()]


def count_failures(run: Results, group: Group) -> int:
    return sum(run.summary["members"][index]["failure"] is not None for index in group.members)


def name_runs(runs: Sequence[Results]) -> list[str]:
    """The shortest kind of name that tells these runs apart."""
    configs = [run.summary["config"] for run in runs]
    one_env = len({config["env"] for config in configs}) == 1
    short = [c["algorithm"] if one_env else f"{c['algorithm']} on {c['env']}" for c in configs]
    detailed = [
        f"{name}, {spell(own)}" if 0 < len(own) <= _MOST_SETTINGS_IN_A_NAME else name
        for name, own in zip(short, distinctions(short, configs), strict=True)
    ]
    folders = [run.path.name if run.path else name for run, name in zip(runs, short, strict=True)]
    numbered = [f"{name} ({number})" for number, name in enumerate(short, 1)]
    return next(names for names in (detailed, folders, numbered) if len(set(names)) == len(runs))


def distinctions(names: Sequence[Any], configs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The settings in which each config differs from others of the same name."""
    found = []
    for name, config in zip(names, configs, strict=True):
        rivals = [other for rival, other in zip(names, configs, strict=True) if rival == name]
        own = {key: value for key, value in config.items() if key not in _NOT_SETTINGS}
        found.append(
            {
                key: x
                for key, x in own.items()
                if any(rival.get(key, None if key in _OPTIONAL else x) != x for rival in rivals)
            }
        )
    return found
