"""Many small arrays as one. An accelerator then computes them all in a single kernel."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.jaxprs import is_key


class Packed(NamedTuple):
    words: Array | None
    others: list[Array]


class Packing:
    """For trees of the types in `example`: the `chosen` arrays, end to end, as 32-bit words.

    Each takes up a `multiple` of words. `starts` has the first word of each packed leaf, by its number.
    """

    def __init__(self, example: Any, chosen: Sequence[bool], multiple: int = 1):
        self.types, self.structure = jax.tree.flatten(example)
        sizes = {i: kind.size for i, kind in enumerate(self.types) if fits_words(kind) and chosen[i]}
        self._gaps = {i: -size % multiple for i, size in sizes.items()} if len(sizes) > 1 else {}
        *starts, self.size = itertools.accumulate(
            (sizes[i] + gap for i, gap in self._gaps.items()), initial=0
        )
        self.starts = dict(zip(self._gaps, starts, strict=True))

    def pack(self, tree: Any) -> Packed:
        leaves = jax.tree.leaves(tree)
        words = [as_words(jnp.asarray(leaves[i], self.types[i].dtype)) for i in self.starts]
        words = [
            jnp.pad(own, (0, gap)) if gap else own
            for own, gap in zip(words, self._gaps.values(), strict=True)
        ]
        others = [leaf for i, leaf in enumerate(leaves) if i not in self.starts]
        return Packed(jnp.concatenate(words) if words else None, others)

    def unpack(self, packed: Packed) -> Any:
        """The tree. If packed trees have been stacked, so are its arrays."""
        others = iter(packed.others)
        return jax.tree.unflatten(
            self.structure,
            [
                from_words(packed.words, self.starts[i], kind) if i in self.starts else next(others)
                for i, kind in enumerate(self.types)
            ],
        )


def fits_words(kind: Any) -> bool:
    return not is_key(kind) and kind.size > 0 and (kind.dtype.itemsize == 4 or kind.dtype == np.bool_)


def as_words(array: Array) -> Array:
    """A vector with a word for each element."""
    if array.dtype == np.bool_:
        return array.ravel().astype(jnp.uint32)
    return jax.lax.bitcast_convert_type(array.ravel(), jnp.uint32)


def from_words(words: Any, start: int, kind: Any) -> Array:
    """The array of this shape and dtype that begins at `start`, along the last axis."""
    own = words[..., start : start + kind.size]
    values = own != 0 if kind.dtype == np.bool_ else jax.lax.bitcast_convert_type(own, kind.dtype)
    return values.reshape(*words.shape[:-1], *kind.shape)
