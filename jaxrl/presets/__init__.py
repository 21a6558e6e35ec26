"""Tuned settings: one TOML file per algorithm, with one table per environment."""

import tomllib
from importlib import resources
from typing import Any


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """Environment name -> settings, and the `steps` that they were tuned for."""
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.is_file() else {}
