"""A policy on disk: a NumPy archive of arrays, with a JSON header."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from flax import traverse_util

from jaxrl import files
from jaxrl.errors import ConfigError
from jaxrl.storage import migrations

FORMAT_VERSION = 2


def to_bytes(header: dict, arrays: dict) -> bytes:
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    np.savez(file := io.BytesIO(), header=np.array(text), **traverse_util.flatten_dict(arrays, sep="/"))
    return file.getvalue()


@contextlib.contextmanager
def opened(path: files.PathLike) -> Iterator[tuple[dict, dict]]:
    """The header and the nested arrays. A failure to make sense of them becomes a `ConfigError`."""
    with files.reading(path, "policy file"), Path(path).open("rb") as file:
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(str(archive["header"]))
        files.check_version(header, FORMAT_VERSION, path)
        named = {name: archive[name] for name in archive if name != "header"}
        yield migrations.policy_header(header), traverse_util.unflatten_dict(named, sep="/")


def member_axes(params: dict, expected: dict, path: files.PathLike) -> tuple[int, ...]:
    """The leading axes of stacked parameters, after checking that they fit the `expected` ones."""
    wanted, saved = (
        {name: leaf.shape for name, leaf in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (expected, params)
    )
    axes: tuple[int, ...] | None = None
    for name in sorted(wanted.keys() | saved.keys()):
        if name in wanted and name in saved:
            if axes is None:
                axes = saved[name][: len(saved[name]) - len(wanted[name])]
            if saved[name] == axes + wanted[name]:
                continue
        raise ConfigError(
            f"{path} does not fit the network: {name} is {saved.get(name, 'missing')} in the file "
            f"and {wanted.get(name, 'missing')} in the network."
        )
    return axes or ()
