"""Keep the processes of a `jax.distributed` job in step. With one process, these do nothing extra."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl.errors import ConfigError


def is_writer() -> bool:
    """Whether this is the one process that writes files and shows progress."""
    return jax.process_index() == 0


def fetch(tree: Any) -> Any:
    """Device arrays as NumPy arrays, whole on every host. On a CPU they may be views."""
    if jax.process_count() > 1:
        return multihost_utils.process_allgather(tree, tiled=True)
    return jax.device_get(tree)


def largest(*numbers: float) -> list[float]:
    """The largest of each number over all hosts, so that they all decide alike."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(axis=0).tolist()


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If any host raises inside, all do, so that none waits for ever."""
    try:
        yield
    except Exception:
        largest(True)
        raise
    if largest(False)[0]:
        raise ConfigError("Another host could not go on. Its output gives the cause.")
