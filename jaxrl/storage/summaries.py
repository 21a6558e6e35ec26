"""A run's `summary.json`, whose version also covers its settings and curves."""

import json
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.storage import migrations

FORMAT_VERSION = 2


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    with files.reading(path, "run summary"):
        summary = json.loads(path.read_text("utf-8"))
        files.check_version(summary, FORMAT_VERSION, path)
        for name in {"config", "members", "status"} - summary.keys():
            raise KeyError(name)
        return migrations.summary(summary)
