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
    """Gymnasium and EnvPool share "gymnasium/Hopper" for all versions, and the tables of gymnax's twins."""
    task = re.sub(r"^(gymnasium|envpool)/", "", env)
    names = [env] if task == env else [task, "gymnasium/" + re.sub(r"-v\d+$", "", task)]
    tables = presets(algorithm)
    return next((tables[x] for x in ([ATARI] if is_atari else names) if x in tables), {})
