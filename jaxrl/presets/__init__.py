"""Tuned settings: one TOML file per algorithm, with one table per environment."""

import re
import tomllib
from importlib import resources
from typing import Any

ATARI = "gymnasium/ALE"


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """Environment name -> settings, and the `steps` that they were tuned for."""
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}


def preset_for(algorithm: str, env: str, *, is_atari: bool = False) -> dict[str, Any]:
    """A table of Gymnasium's serves every version of its task, and EnvPool's. gymnax's serve their twins."""
    tables = presets(algorithm)
    if (task := re.sub(r"^(gymnasium|envpool)/", "", env)) in tables or task == env:
        return tables.get(task, {})
    wanted = ATARI if is_atari else _unversioned(f"gymnasium/{task}")
    return next((table for name, table in tables.items() if _unversioned(name) == wanted), {})


def _unversioned(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)
