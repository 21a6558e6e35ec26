"""A test over every member of every enclosing `vmap`."""

import jax
from jax import Array


@jax.custom_batching.custom_vmap
def any_at_all(flags: Array) -> Array:
    """`flags.any()`, also over every enclosing `vmap`.

    A condition that differs between members makes a `cond` run both sides, and a loop copy all it carries.
    """
    return flags.any()


any_at_all.def_vmap(lambda size, batched, flags: (any_at_all(flags), False))
