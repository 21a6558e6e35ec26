"""A batch, shuffled and cut into the minibatches of all its epochs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.settings.shared import EpochSettings


class _Deferred(NamedTuple):
    """Stands for `rows[indices]`. Observations can be large, so each is fetched only as it is used."""

    rows: Array
    indices: Array


def shuffle(key: Array, samples: ArrayTree, settings: EpochSettings) -> Any:
    """`[num_epochs * num_minibatches, rows, ...]`, for `Optimizer.descend`. An epoch has each sample once."""
    sizes = {"num_epochs": settings.num_epochs, "num_minibatches": settings.num_minibatches}
    indices = ops.minibatch_indices(key, len(jax.tree.leaves(samples)[0]), **sizes)
    return jax.tree.map(
        lambda x: _Deferred(x, indices) if x.size > len(x) else ops.take_rows(x, indices), samples
    )


def fetch(leaf: Array | _Deferred) -> Array:
    """One field of the minibatches, as an array."""
    return ops.take_rows(*leaf) if isinstance(leaf, _Deferred) else leaf


def by_index(loss: Callable, minibatches: ArrayTree) -> tuple[Callable, ArrayTree]:
    """Minibatches that hold indices for whatever is deferred, and the loss that takes their rows."""
    leaves, structure = jax.tree.flatten(minibatches, lambda node: isinstance(node, _Deferred))

    def row_loss(params: ArrayTree, row: list[Array]) -> Any:
        pairs = zip(leaves, row, strict=True)
        own = [ops.take_rows(leaf.rows, x) if isinstance(leaf, _Deferred) else x for leaf, x in pairs]
        return loss(params, jax.tree.unflatten(structure, own))

    return row_loss, [leaf.indices if isinstance(leaf, _Deferred) else leaf for leaf in leaves]
