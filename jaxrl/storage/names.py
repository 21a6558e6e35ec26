"""The names of a checkpoint's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from chex import ArrayTree

from jaxrl.errors import ConfigError
from jaxrl.storage import migrations

# A part of a member is saved under the name on the left. On the right is where the code holds it, which
# alone changes when the code does. Whatever is not listed has the same name on both sides, and
# `tests/fixtures/names.json` holds every name in place.
_PLACES = {
    "state.collector.episode_totals": "state.collector.totals",
    "state.collector.replay.position": "state.collector.buffer.position",
    "state.collector.replay.size": "state.collector.buffer.size",
    "state.collector.replay.final_observation": "state.collector.buffer.finals.rows.arrays.0",
    "state.collector.replay.final_step": "state.collector.buffer.finals.rows.arrays.1",
    "state.collector.replay.finals": "state.collector.buffer.finals",
    "state.collector.replay": "state.collector.buffer.rows.arrays",
}


def name_arrays(cohorts: list) -> dict[str, Any]:
    """Every leaf of the members of each cohort, under a name such as `0.state.learner.key`."""

    def name(path: tuple) -> str:
        own = jax.tree_util.keystr(path[1:], simple=True, separator=".")
        for saved, place in _PLACES.items():
            own = saved + own.removeprefix(place) if f"{own}.".startswith(f"{place}.") else own
        return f"{path[0].idx}.{own}"

    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(cohorts)}


def of_members(checkpoint: Mapping[str, Any], counts: Sequence[int]) -> dict[str, Any]:
    """The arrays of the cohorts, which have these `counts` of members. Rows that padded a device are cut."""
    own = {name: array for name, array in checkpoint.items() if name[0].isdecimal()}
    rows = dict(zip(map(str, range(len(counts))), counts, strict=True))
    return {k: x[: rows.get(k.partition(".")[0])] if isinstance(x, np.ndarray) else x for k, x in own.items()}


def fit_arrays(checkpoint: Mapping[str, np.ndarray], types: list[ArrayTree]) -> list:
    """Trees of these `types` from a checkpoint, or a `ConfigError` that names the leaf that does not fit."""
    wanted, leaves = name_arrays(types), []
    arrays = of_members(checkpoint, [len(jax.tree.leaves(cohort)[0]) for cohort in types])
    arrays = migrations.checkpoint(arrays, {name: leaf.shape for name, leaf in wanted.items()})
    for name, leaf in wanted.items():
        # Checkpoints leave out empty arrays.
        array = np.empty(leaf.shape, leaf.dtype) if 0 in leaf.shape else arrays.get(name)
        is_placed = isinstance(array, jax.Array)
        if array is None or (not is_placed and (array.shape, array.dtype) != (leaf.shape, leaf.dtype)):
            found = "missing" if array is None else f"{array.dtype}{list(array.shape)}"
            needed = f"{leaf.dtype}{list(leaf.shape)}"
            raise ConfigError(f"{name} is {found} in the checkpoint, but this algorithm needs {needed}.")
        leaves.append(array)
    for name in arrays.keys() - wanted.keys():
        raise ConfigError(f"The checkpoint holds {name}, which this algorithm does not have.")
    return jax.tree.unflatten(jax.tree.structure(types), leaves)
