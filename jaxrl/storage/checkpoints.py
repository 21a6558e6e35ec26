"""Named arrays in numbered Orbax folders. A folder gets its number only once it is complete."""

import contextlib
import errno
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl import files
from jaxrl.errors import ConfigError

FORMAT_VERSION = 2
_KEPT = 2


def save(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Add a checkpoint, then drop all but the newest two and whatever a killed save left behind."""
    numbers = _numbers(folder)
    numbers.append(numbers[-1] + 1 if numbers else 0)
    folder.mkdir(exist_ok=True)
    # Orbax refuses empty arrays.
    tree = {name: array for name, array in arrays.items() if array.size}
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.resolve() / str(numbers[-1]), {**tree, "format_version": FORMAT_VERSION})
    except ValueError as error:
        # TensorStore reports a full disk, like any failure to write, as a ValueError.
        if "RESOURCE_EXHAUSTED" in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
        raise OSError(f"Could not write a checkpoint in {folder}: {error}".partition(" [")[0]) from error
    for path in folder.iterdir():
        if path.name.partition(".")[0].isdecimal() and path.name not in map(str, numbers[-_KEPT:]):
            shutil.rmtree(path)


def load_latest(folder: Path) -> dict[str, np.ndarray] | None:
    """The newest checkpoint's arrays, if there is one."""
    if not (numbers := _numbers(folder)):
        return None
    path = folder / str(numbers[-1])
    try:
        with _checkpointer() as checkpointer:
            arrays = checkpointer.restore(path.resolve())
        version = arrays.pop("format_version")
    except Exception as error:
        advice = f" Move it away to resume from checkpoint {numbers[-2]}." if len(numbers) > 1 else ""
        cause = str(error).partition("\n")[0][:200]
        raise ConfigError(f"The checkpoint {path} is truncated or damaged ({cause}).{advice}") from error
    files.check_version({"format_version": version}, FORMAT_VERSION, path)
    return arrays


def _numbers(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    # Orbax takes a while to import, and a run with no folder never needs it.
    import orbax.checkpoint as ocp

    def is_not_from_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    # It logs a traceback for each error that it raises, and warns on a restore with no target tree.
    logging.getLogger("absl").addFilter(is_not_from_orbax)
    try:
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        logging.getLogger("absl").removeFilter(is_not_from_orbax)
