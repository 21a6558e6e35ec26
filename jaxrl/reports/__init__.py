"""Statistics, plots, tables, video and export. Each module loads only the libraries that it needs."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    # Training needs neither pandas nor Matplotlib, so `reports.tables` and `reports.plots` load on first use.
    if name not in ("markup", "tables", "plots"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
