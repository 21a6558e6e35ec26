"""Spaces as hashable values, and the maps between an environment's arrays and a network's."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.errors import ConfigError


class Bounds(NamedTuple):
    """The limits of a continuous action. They are arrays, as they can depend on swept parameters."""

    low: Array
    high: Array


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The integers below `n`. Networks see them one-hot."""

    n: int

    def example(self) -> Any:
        return jax.ShapeDtypeStruct((), jnp.int32)

    def encode(self, observation: Any) -> Array:
        return jax.nn.one_hot(_with_shape(observation, ()).astype(int), self.n, dtype=jnp.uint8)

    def decode(self, action: Array, bounds: Bounds | None) -> Array:
        return action.astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class Box:
    """Arrays of one shape.

    Observations are stored as `dtype`, and divided by `scale` on their way into a network.
    Networks give flat actions, on a scale where the bounds are -1 and 1.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    scale: float = 1.0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def example(self) -> Any:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    def encode(self, observation: Any) -> Array:
        return _with_shape(observation, self.shape).astype(self.dtype)

    def decode(self, action: Array, bounds: Bounds | None) -> Array:
        """The action within `bounds`. A dimension with an open side is clipped but not rescaled."""
        action = action.reshape(self.shape)
        if bounds is None:
            return action
        finite = jnp.maximum(jnp.abs(bounds.low), jnp.abs(bounds.high)) < 1e30
        low, high = jnp.where(finite, bounds.low, -1.0), jnp.where(finite, bounds.high, 1.0)
        return jnp.clip((high + low) / 2 + (high - low) / 2 * action, bounds.low, bounds.high)


Space = Discrete | Box


def as_space(space: Any) -> Space:
    """Our form of a gymnax or Gymnasium space."""
    if isinstance(space, Space):
        return space
    if hasattr(space, "low"):
        shape = tuple(int(size) for size in np.atleast_1d(space.shape))
        if np.dtype(space.dtype) != np.uint8:
            return Box(shape)
        return Box(shape, "uint8", 255.0 if np.all(np.asarray(space.high) == 255) else 1.0)
    if hasattr(space, "n") and space.shape == () and getattr(space, "start", 0) == 0:
        return Discrete(int(space.n))
    raise ConfigError(f"The space {space!r} is not supported. Use a Box, or a Discrete from 0.")


def bounds_of(space: Any) -> Bounds | None:
    """The bounds of a gymnax action space, if it is continuous."""
    if not hasattr(space, "low"):
        return None
    limits = (jnp.asarray(limit, jnp.float32) for limit in (space.low, space.high))
    return Bounds(*(jnp.broadcast_to(limit, space.shape) for limit in limits))


def encoded_example(space: Space) -> Any:
    """Shape and dtype of one encoded observation."""
    return jax.eval_shape(space.encode, space.example())


def action_example(space: Space) -> Any:
    """Shape and dtype of one action as a network gives it."""
    if isinstance(space, Box):
        return jax.ShapeDtypeStruct((space.size,), jnp.float32)
    return space.example()


def as_input(space: Space, encoded: Array) -> Array:
    """Encoded observations, which may be stored compactly, as the float32 that networks take."""
    # Pixels that have become floats are normalised already, and must not shrink again.
    scale = getattr(space, "scale", 1.0) if encoded.dtype == getattr(space, "dtype", None) else 1.0
    return encoded.astype(jnp.float32) if scale == 1.0 else encoded / jnp.float32(scale)


def _with_shape(observation: Any, shape: tuple[int, ...]) -> Array:
    array = jnp.asarray(observation)
    if array.shape != shape:
        raise ConfigError(f"Expected one observation of shape {shape}, but got {array.shape}.")
    return array
