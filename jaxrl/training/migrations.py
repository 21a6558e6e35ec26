"""What runs of earlier releases did, where their files had no need to say it."""

from collections.abc import Mapping
from typing import Any

from jaxrl.assembly import Recipe

_BEFORE_0_3 = {
    "observation_clip": 10.0,
    "reward_clip": 10.0,
    "soft_bounds": False,
    "scale_steps": None,
    "channel_axis": "last",
}


def first_version(summary: Mapping[str, Any]) -> str:
    """The release that began a run."""
    return summary.get("first_version") or summary["versions"]["jaxrl"]


def is_before_0_3(summary: Mapping[str, Any]) -> bool:
    return first_version(summary).startswith(("0.1.", "0.2."))


def implied_settings(summary: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Settings that are newer than a run, with the values under which it goes on as it began."""
    implied = _BEFORE_0_3 if is_before_0_3(summary) else {}
    return {name: value for name, value in implied.items() if name in recipe.settings_class.rules()}
