"""Keep the processes of a `jax.distributed` job in step. With one process, these do nothing extra."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl.errors import ConfigError

_EXCHANGE_BYTES = 2**24


def is_writer() -> bool:
    """Whether this is the one process that writes files and shows progress."""
    return jax.process_index() == 0


def fetch(tree: Any) -> Any:
    """Device arrays as NumPy arrays, whole on every host. On a CPU they may be views."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([0, *(-(-leaf.nbytes // 8) * 8 for leaf in leaves)])
    whole = np.zeros(ends[-1], np.uint8)
    arrays = [
        whole[at : at + x.nbytes].view(x.dtype).reshape(x.shape)
        for at, x in zip(ends[:-1], leaves, strict=True)
    ]
    for array, leaf in zip(arrays, leaves, strict=True):
        for shard in leaf.addressable_shards:
            array[shard.index] = shard.data
    # Hosts meet through their devices, which must not have to hold it all. Few sizes mean few compilations.
    size = min(1 << max(len(whole), 1024).bit_length(), _EXCHANGE_BYTES // jax.process_count())
    for part in np.split(whole, range(size, len(whole), size)):
        everyone = multihost_utils.process_allgather(np.pad(part, (0, size - len(part))))
        part[:] = np.bitwise_or.reduce(everyone)[: len(part)]
    return jax.tree.unflatten(structure, arrays)


def first(text: str) -> str:
    """Process 0's `text`, which is as long as the others'."""
    if jax.process_count() == 1:
        return text
    return multihost_utils.process_allgather(np.frombuffer(text.encode(), np.uint8))[0].tobytes().decode()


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
