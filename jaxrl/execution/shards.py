"""Share one run's heavy work between devices.

Inside a `jax.shard_map` over an axis named `AXIS`, every device holds the whole state, takes its
own part of the environments or rows, and then swaps results. Elsewhere these do nothing.
"""

from typing import Any

import jax
from jax.flatten_util import ravel_pytree

AXIS = "rows"


def count() -> int:
    """How many devices share the work."""
    sharded = AXIS in jax.sharding.get_abstract_mesh().manual_axes
    return jax.lax.axis_size(AXIS) if sharded else 1


def own_part(tree: Any, axis: int = 0) -> Any:
    """This device's slice of every leaf along `axis`, whose size `count()` must divide."""
    if count() == 1:
        return tree

    def part(leaf: jax.Array) -> jax.Array:
        size = leaf.shape[axis] // count()
        return jax.lax.dynamic_slice_in_dim(leaf, jax.lax.axis_index(AXIS) * size, size, axis)

    return jax.tree.map(part, tree)


def gather(tree: Any, axis: int = 0) -> Any:
    """The parts of all devices, joined again."""
    return tree if count() == 1 else jax.lax.all_gather(tree, AXIS, axis=axis, tiled=True)


def total(tree: Any) -> Any:
    """The sum over devices, in one exchange."""
    if count() == 1:
        return tree
    flat, unflatten = ravel_pytree(tree)
    return unflatten(jax.lax.psum(flat, AXIS))
