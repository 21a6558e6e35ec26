"""Named arrays in numbered Orbax folders. A folder gets its number only once it is complete and summed."""

import contextlib
import errno
import hashlib
import json
import logging
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np

from jaxrl import files
from jaxrl.errors import ConfigError

FORMAT_VERSION = 2
_KEPT = 2
_SUMS, _APART = "checksums.json", "of-one-host"
# Larger arrays are written in pieces of this size, and read straight onto their devices.
_PIECE_BYTES = 2**23


def write(folder: Path, arrays: Mapping[str, Any]) -> Path:
    """Begin a checkpoint, for `commit`. Every host must call this, and writes its own shards."""
    unchecked = folder.resolve() / f"{max(_numbers(folder), default=-1) + 1}.unchecked"
    folder.mkdir(parents=True, exist_ok=True)
    # Orbax refuses empty arrays and, of several hosts, those that lie on only one, which writes them apart.
    shared, own = {"format_version": np.array(FORMAT_VERSION)}, {}
    for name, array in ((name, array) for name, array in arrays.items() if array.size):
        devices: Any = array.sharding.device_set if isinstance(array, jax.Array) else ()
        holders = {device.process_index for device in devices}
        if jax.process_count() == 1 or len(holders) != 1:
            shared[name] = array
        elif jax.process_index() in holders:
            own[name] = array
    _write(unchecked, shared)
    for name, array in own.items():
        with files.replacing(unchecked / _APART / f"{quote(name, safe='')}.{array.dtype}.npy") as file:
            np.save(file, np.asarray(array))
    return unchecked


def commit(unchecked: Path) -> None:
    """Give a written checkpoint its number. Drop all but the newest two, and what a killed save left."""
    names = (path.relative_to(unchecked).as_posix() for path in unchecked.rglob("*") if path.is_file())
    files.write_text(unchecked / _SUMS, json.dumps({name: _digest(unchecked / name) for name in names}))
    unchecked.rename(unchecked.with_suffix(""))
    kept = [str(number) for number in _numbers(unchecked.parent)[-_KEPT:]]
    for path in unchecked.parent.iterdir():
        if path.name.partition(".")[0].isdecimal() and path.name not in kept:
            shutil.rmtree(path)


def load_latest(folder: Path, targets: Mapping[str, jax.ShapeDtypeStruct] = {}) -> dict[str, Any] | None:
    """The arrays of the newest checkpoint that is whole, if there is any checkpoint.

    A large array that differs from its target only in its number of rows goes to that target's devices.
    """
    faults = []
    for number in reversed(_numbers(folder)):
        path = folder / str(number)
        try:
            arrays = _read(path, targets)
            version = arrays.pop("format_version")
        except MemoryError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0][:200]
            faults.append(f"The checkpoint {path} is truncated or damaged ({cause}).")
            continue
        files.check_version({"format_version": version}, FORMAT_VERSION, path)
        if faults:
            warnings.warn(f"{' '.join(faults)} Going back to checkpoint {number}.", stacklevel=2)
        return arrays
    if faults:
        raise ConfigError(" ".join(faults))
    return None


def _write(path: Path, arrays: dict[str, Any]) -> None:
    import orbax.checkpoint as ocp

    pieces = {name: ocp.SaveArgs(chunk_byte_size=_PIECE_BYTES) for name in arrays}
    # A database of all arrays is quicker to write than a folder for each, but is first built in memory.
    is_small = sum(array.nbytes for array in arrays.values()) < 8 * _PIECE_BYTES
    try:
        with _checkpointer(use_ocdbt=is_small) as checkpointer:
            checkpointer.save(path, args=ocp.args.PyTreeSave(arrays, save_args=pieces), force=True)
    except ValueError as error:
        # TensorStore reports a full disk, like any failure to write, as a ValueError.
        if "RESOURCE_EXHAUSTED" in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path.parent)) from error
        raise OSError(f"Could not write a checkpoint in {path.parent}: {error}".partition(" [")[0]) from error


def _read(path: Path, targets: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, Any]:
    import orbax.checkpoint as ocp

    # Earlier releases kept no sums.
    for name, digest in json.loads((path / _SUMS).read_text()).items() if (path / _SUMS).exists() else ():
        if _digest(path / name) != digest:
            raise ValueError(f"{name} does not match its checksum")

    def destination(name: str, saved: Any) -> Any:
        target = targets.get(name)
        fits = target and (target.shape[1:], target.dtype) == (saved.shape[1:], saved.dtype)
        if not (target and fits and target.size * target.dtype.itemsize > _PIECE_BYTES):
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=target.sharding, global_shape=target.shape, strict=False)

    with _checkpointer() as checkpointer:
        types = checkpointer.metadata(path.resolve()).item_metadata.tree
        destinations = {name: destination(name, saved) for name, saved in types.items()}
        arrays = checkpointer.restore(path.resolve(), args=ocp.args.PyTreeRestore(restore_args=destinations))
    for file in path.glob(f"{_APART}/*.npy"):
        name, _, dtype = file.stem.rpartition(".")
        arrays[unquote(name)] = np.load(file, mmap_mode="r", allow_pickle=False).view(dtype, np.ndarray)
    return arrays


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _numbers(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


@contextlib.contextmanager
def _checkpointer(**options: bool) -> Iterator[Any]:
    # Orbax takes a while to import, and a run with no folder never needs it.
    import orbax.checkpoint as ocp

    def is_not_from_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    # It logs a traceback for each error that it raises, and warns on a restore with no target tree.
    logging.getLogger("absl").addFilter(is_not_from_orbax)
    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)) as checkpointer:
            yield checkpointer
    finally:
        logging.getLogger("absl").removeFilter(is_not_from_orbax)
