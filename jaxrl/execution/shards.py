"""Share one run's heavy work between devices.

Inside a `jax.shard_map` over an axis named `AXIS`, every device holds the whole state, takes its
own part of the environments or rows, and then swaps results. Elsewhere these do nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl import hardware
from jaxrl.jaxprs import is_key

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


def together(tree: Any) -> Any:
    """`tree`, of which no leaf is ready before all are.

    On a CPU, XLA lets an exchange overlap an earlier loop that it does not depend on. Cores can then wait in
    different exchanges for ever. Its `optimization_barrier` is gone by the time that it orders them.
    """
    if count() == 1 or not hardware.is_cpu():
        return tree
    arrays = [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]
    firsts = sum(array.ravel()[:1].astype(jnp.float32).sum() for array in arrays)
    always = jax.lax.bitcast_convert_type(firsts, jnp.int32) | 1 != 0
    return jax.tree.map(lambda leaf: jnp.where(always, leaf, jnp.zeros_like(leaf)), tree)


def total(tree: Any) -> Any:
    """The sum over devices, in one exchange."""
    if count() == 1:
        return tree
    flat, unflatten = ravel_pytree(tree)
    return unflatten(jax.lax.psum(flat, AXIS))
