"""Every step from a file of an earlier release to what today's code expects."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

# What runs did before these settings existed.
_BEFORE_0_3 = {
    "observation_clip": 10.0,
    "soft_bounds": False,
    "scale_steps": None,
    "channel_axis": "last",
    "compact_replay": False,
}
_ROBOTS = "playground/(Aero|Apollo|Berkeley|G1|Go1|Leap|Spot|T1)"
# Each earlier name in a checkpoint, with the names that it may have today.
_RENAMED = {
    r"collector\.tally": ["collector.episode_totals"],
    r"collector\.store(\.rows\.arrays)?": ["collector.replay", "collector.memory"],
    r"learner\.optimizer_state\.key": ["learner.candidates_key"],
    r"learner\.optimizer_state\.0": ["learner.optimizer_state"],
    r"learner\.optimizer_state\.1": ["learner.elites"],
    r"learner\.optimizer_state": ["learner"],
}


def first_version(summary: Mapping[str, Any]) -> str:
    """The release that began a run."""
    return summary.get("first_version") or summary["versions"]["jaxrl"]


def is_before_0_3(summary: Mapping[str, Any]) -> bool:
    return first_version(summary).startswith(("0.1.", "0.2."))


def implied_settings(summary: Mapping[str, Any], member: int) -> dict[str, Any]:
    """Settings that are newer than a run, with the values under which it goes on as it began."""
    is_scaled = summary["members"][member]["settings"].get("normalize_rewards")
    return _BEFORE_0_3 | ({"reward_clip": 10.0} if is_scaled else {}) if is_before_0_3(summary) else {}


def summary(saved: dict[str, Any]) -> dict[str, Any]:
    """Playground's robots used to keep their privileged observations from the critics too."""
    config = saved["config"]
    if re.match(_ROBOTS, config["env"]) and is_before_0_3(saved):
        config["env_kwargs"] = config.get("env_kwargs", {}) | {"privileged": False}
    return saved


def policy_header(header: dict[str, Any]) -> dict[str, Any]:
    def migrate(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        axis = {"channel_axis": "last"} if part["kind"] in ("CNN", "NestedCNN") else {}
        return {name: migrate(value) for name, value in part.items()} | axis

    if header["format_version"] > 1:
        return header
    return header | {"observation_clip": 10.0, "soft_bounds": False, "network": migrate(header["network"])}


def checkpoint(arrays: Mapping[str, np.ndarray], shapes: Mapping[str, tuple]) -> dict[str, np.ndarray]:
    """The arrays under the names of `shapes`, as far as earlier names explain the difference."""
    migrated: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        others = (re.sub(old, new, name, count=1) for old, news in _RENAMED.items() for new in news)
        found = (_as(candidate, array, shapes) for candidate in (name, *others))
        migrated |= next(filter(None, found), {name: array})
    return migrated


def _as(name: str, array: np.ndarray, shapes: Mapping[str, tuple]) -> dict[str, np.ndarray]:
    """`array` as `name` or, if it is a moment of an optimiser in one padded vector, as its layers."""
    if name in shapes:
        return {name: array}
    layers = {own: shape for own, shape in shapes.items() if own.startswith(f"{name}.")}
    ends = np.cumsum([math.prod(shape[1:]) for shape in layers.values()])
    if not layers or array.ndim != 2 or array.shape[1] != ends[-1] + (-ends[-1] % 3840) * (ends[-1] > 2**14):
        return {}
    parts = zip(layers.items(), np.split(array, ends, axis=1), strict=False)
    return {own: part.reshape(len(part), *shape[1:]) for (own, shape), part in parts}
