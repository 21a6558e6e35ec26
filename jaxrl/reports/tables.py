"""Tables of results, and their forms as CSV and HTML, in which names from users stay text."""

import html
from typing import Any

import numpy as np
import pandas as pd

from jaxrl import files
from jaxrl.reports import groups
from jaxrl.reports.markup import number
from jaxrl.reports.statistics import estimate

_MOST_ROWS_SHOWN = 20


def members(run: groups.Results) -> pd.DataFrame:
    swept = [*groups.swept(run), *run.summary["config"].get("evolve", {}).get("ranges", ())]
    rows = [
        {"seed": member["seed"]}
        | {name: groups.plain(member["settings"][name]) for name in swept}
        | {"env_steps": member["env_steps"]}
        for member in run.summary["members"]
    ]
    return (
        pd.DataFrame(rows)
        .assign(**{name: groups.final(run, name) for name in groups.scored(run)})
        .rename_axis("member")
    )


def evaluations(run: groups.Results) -> pd.DataFrame:
    rows = [(i, *pair) for i, member in enumerate(run.summary["members"]) for pair in member["evaluations"]]
    names = groups.scored(run)
    return pd.DataFrame(rows, columns=["member", "env_steps", *names]).astype(dict.fromkeys(names, float))


def by_member(rows: list[dict[str, Any]] | pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(rows).sort_values("member", kind="stable", ignore_index=True)


def curves(columns: dict[str, np.ndarray], seeds: list[int], indices: Any = None) -> pd.DataFrame:
    """`[members, points]` columns as rows, without the empty bins. `indices` numbers the members."""
    used = columns["env_steps"] > 0
    member = np.nonzero(used)[0]
    first = {
        "member": member if indices is None else np.array(indices)[member],
        "seed": np.array(seeds, np.int64)[member],
    }
    return pd.DataFrame(first | {name: values[used] for name, values in columns.items()})


def joined_curves(parts: list[pd.DataFrame], earlier: pd.DataFrame | None) -> pd.DataFrame:
    """In member order, with the `earlier` rows of the members that have none in `parts`."""
    table = pd.concat(parts)
    if earlier is not None:
        table = pd.concat([table, earlier[~earlier["member"].isin(table["member"])]])
    return by_member(table)


def ancestry(run: groups.Results) -> pd.DataFrame:
    rows = [
        {"member": i} | row for i, x in enumerate(run.summary["members"]) for row in x.get("ancestry", ())
    ]
    return pd.DataFrame(rows, columns=None if rows else ["member", "env_steps", "parent", "score"]).astype(
        {"score": float}
    )


def scores(run: groups.Results, by: groups.By = None, metric: str = "return") -> pd.DataFrame:
    """One row per group: its settings, its members, and their returns' interquartile mean and interval."""
    found, returns = groups.group_members(run, groups.choose_settings([run], by)), groups.final(run, metric)
    padded = np.full((max(len(group.members) for group in found), len(found)), np.nan)
    for column, group in enumerate(found):
        padded[: len(group.members), column] = returns[group.members]
    result = estimate(padded)
    return pd.DataFrame([group.settings for group in found]).assign(
        members=[len(group.members) for group in found],
        failed=[groups.count_failures(run, group) for group in found],
        iqm=result.iqm,
        low=result.low,
        high=result.high,
    )


def to_html(run: groups.Results) -> str:
    """What a notebook shows for a run: a heading, its scores and, folded away, its settings."""
    summary, config, table = run.summary, run.summary["config"], scores(run)
    members, title = summary["members"], f"{config['algorithm']} on {config['env']}"
    facts = (
        f"{summary['status']}; {len(members):,} x {max(member['env_steps'] for member in members):,} steps; "
        f"compiled in {summary['compile_seconds']:.1f} s, trained in {summary['train_seconds']:.1f} s"
    )
    note = ""
    if len(table) > _MOST_ROWS_SHOWN:
        note = f"<p>The best {_MOST_ROWS_SHOWN} of {len(table):,} settings; run.scores() has all.</p>"
        table = table.sort_values("iqm", ascending=False, kind="stable").head(_MOST_ROWS_SHOWN)
    rows = table.drop(columns=["iqm", "low", "high", *([] if table["failed"].any() else ["failed"])])
    rows["greedy return (IQM)"] = table["iqm"].map(number)
    rows["95% interval"] = [
        "" if np.isnan(low) else f"{number(low)} to {number(high)}"
        for low, high in zip(table["low"], table["high"], strict=True)
    ]
    settings = {name: value for name, value in config.items() if name not in ("algorithm", "env", "sweep")}
    # The classes keep Jupyter from reading text between two "$" as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{html.escape(title)}</b>: {html.escape(facts)}</p>"
        f"{rows.to_html(index=False, escape=True, border=0, float_format='{:.6g}'.format)}{note}"
        f"<details><summary>Settings</summary>{html.escape(groups.spell(settings))}</details></div>"
    )


def read_csv(path: files.PathLike) -> pd.DataFrame:
    """A table of numbers from `to_csv`, with its columns' own names."""
    return pd.read_csv(path).rename(columns=lambda name: name.removeprefix("'"))
