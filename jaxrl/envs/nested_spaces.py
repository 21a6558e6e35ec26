"""Dict and Tuple spaces. Each encodes to one flat vector, so collectors and learners see only arrays."""

import dataclasses
import functools
import itertools
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.bounds import Bounds
from jaxrl.errors import ConfigError, unknown_name

MASK = "action_mask"


class Nested:
    """A space of several `spaces`, which may be nested in turn."""

    spaces: tuple[Any, ...]

    def entries(self, member: Any) -> dict[Any, Any]:
        """A member's entries by name or position, in the order of `spaces`."""
        raise NotImplementedError

    def join(self, entries: Sequence[Any]) -> Any:
        raise NotImplementedError

    @property
    def sizes(self) -> tuple[int, ...]:
        """As an action space: how many choices each of its integers has."""
        return tuple(size for space in self.spaces for size in space.sizes)

    def example(self) -> Any:
        return self.join([space.example() for space in self.spaces])

    def parse(self, observation: Any) -> Any:
        return self.join(self._each(lambda space, entry: space.parse(entry), observation))

    def encode(self, observation: Any) -> Array:
        """The entries end to end. They stay uint8 if all of them are."""
        parts = self._each(lambda space, entry: space.encode(entry), observation)
        if any(part.dtype != jnp.uint8 for part in parts):
            parts = [as_input(space, part) for space, part in zip(self.spaces, parts, strict=True)]
        return jnp.concatenate([part.ravel() for part in parts])

    def unflatten(self, vector: Array) -> Any:
        """The vector that a network gets, in this space's structure. Discrete entries are one-hot."""
        shapes = [encoded_example(space).shape for space in self.spaces]
        parts = zip(self.spaces, shapes, _split(vector, list(map(math.prod, shapes))), strict=True)
        return self.join(
            [
                space.unflatten(part) if isinstance(space, Nested) else part.reshape(shape)
                for space, shape, part in parts
            ]
        )

    def decode(self, action: Array, bounds: Bounds | None) -> Any:
        parts = _split(action, [len(space.sizes) for space in self.spaces])
        return self.join([space.decode(part, None) for space, part in zip(self.spaces, parts, strict=True)])

    def _each(self, function: Callable[[Any, Any], Any], observation: Any) -> list[Any]:
        results = []
        for space, (label, entry) in zip(self.spaces, self.entries(observation).items(), strict=True):
            try:
                results.append(function(space, entry))
            except ConfigError as error:
                raise ConfigError(f"In entry {label!r}: {error}") from None
        return results


@dataclasses.dataclass(frozen=True)
class Dict(Nested):
    """Named entries. `as_space` sorts the names, and puts an "action_mask" last."""

    names: tuple[str, ...]
    spaces: tuple[Any, ...]
    hidden: tuple[str, ...] = ()
    """The entries that only critics see. A member may leave them out."""

    def parse(self, observation: Any) -> Any:
        if isinstance(observation, Mapping):
            observation = {name: entry for name, entry in observation.items() if name not in self.hidden}
        return super().parse(observation)

    def entries(self, member: Any) -> dict[Any, Any]:
        if isinstance(member, Mapping):
            if {*member, *self.hidden} == set(self.names):
                return {
                    name: member[name] if name in member else jax.tree.map(jnp.zeros_like, space.example())
                    for name, space in zip(self.names, self.spaces, strict=True)
                }
            found = f"the keys {list(member)}"
        elif dataclasses.is_dataclass(member) or hasattr(member, "_fields"):
            if all(hasattr(member, name) for name in self.names):
                return {name: getattr(member, name) for name in self.names}
            found = f"a {type(member).__name__} without them"
        else:
            found = reprlib.repr(member)
        raise ConfigError(f"Expected a dict with the keys {list(self.names)}, but got {found}.")

    def join(self, entries: Sequence[Any]) -> Any:
        return dict(zip(self.names, entries, strict=True))


@dataclasses.dataclass(frozen=True)
class Tuple(Nested):
    spaces: tuple[Any, ...]

    def entries(self, member: Any) -> dict[Any, Any]:
        is_sequence = isinstance(member, tuple | list) or getattr(member, "ndim", 0) > 0
        if not is_sequence or len(member) != len(self.spaces):
            raise ConfigError(f"Expected a tuple of {len(self.spaces)}, but got {reprlib.repr(member)}.")
        return dict(enumerate(member))

    def join(self, entries: Sequence[Any]) -> Any:
        return tuple(entries)


def leaf_spaces(space: Any) -> list[Any]:
    """The array spaces in `space`, in the order in which they are encoded."""
    if not isinstance(space, Nested):
        return [space]
    return [leaf for entry in space.spaces for leaf in leaf_spaces(entry)]


@functools.lru_cache(maxsize=64)
def encoded_example(space: Any) -> Any:
    """Shape and dtype of one encoded observation."""
    return jax.eval_shape(space.encode, space.example())


def as_input(space: Any, encoded: Array) -> Array:
    """Encoded observations, which may be stored compactly, as the float32 that networks take."""
    leaves = leaf_spaces(space)
    scales = np.array([getattr(leaf, "scale", 1.0) for leaf in leaves], np.float32)
    # Pixels that have become floats are normalised already, and must not shrink again.
    if np.all(scales == 1) or encoded.dtype != encoded_example(space).dtype:
        return encoded.astype(jnp.float32)
    if not isinstance(space, Nested):
        return encoded / scales[0]
    if encoded.dtype != jnp.uint8:
        return encoded
    scale = np.repeat(scales, [encoded_example(leaf).size for leaf in leaves])
    return encoded / jnp.broadcast_to(scale, encoded.shape)


def actor_input(space: Any, encoded: Array) -> Array:
    """`as_input` of one observation, with zeros for the entries that only critics see."""
    if not hidden_names(space):
        return as_input(space, encoded)
    sizes = [encoded_example(entry).size for entry in space.spaces]
    return jnp.where(np.repeat(np.isin(space.names, space.hidden), sizes), 0.0, as_input(space, encoded))


def hidden_names(space: Any) -> tuple[str, ...]:
    return getattr(space, "hidden", ())


def hiding(space: Any, names: Sequence[str]) -> Any:
    """`space`, with these entries hidden from the actor too."""
    if not names:
        return space
    if not isinstance(space, Dict):
        raise ConfigError(f"critic_only names entries of a Dict observation, but the observation is {space}.")
    for name in set(names).difference(set(space.names) - {MASK}):
        raise unknown_name("entry for critic_only", name, set(space.names) - {MASK})
    if {*names, *space.hidden, MASK}.issuperset(space.names):
        raise ConfigError("critic_only must leave the actor at least one entry to see.")
    return dataclasses.replace(space, hidden=tuple(sorted({*names, *space.hidden})))


def mask_size(space: Any) -> int:
    """How many numbers at the end of an encoded observation are its action mask."""
    has_mask = isinstance(space, Dict) and space.names[-1] == MASK
    return encoded_example(space.spaces[-1]).size if has_mask else 0


def _split(vector: Array, sizes: list[int]) -> list[Array]:
    return jnp.split(vector, list(itertools.accumulate(sizes))[:-1])
