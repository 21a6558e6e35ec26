"""The spaces whose members are one array. They are hashable values.

`parse` checks a raw observation, `encode` gives the form that is stored, and `decode` turns a
network's action into the environment's.
"""

import dataclasses
import math
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.bounds import Bounds
from jaxrl.errors import ConfigError


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The integers below `n`. Networks see them one-hot."""

    n: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.n,)

    def example(self) -> Any:
        return jax.ShapeDtypeStruct((), jnp.int32)

    def parse(self, observation: Any) -> Any:
        return _numbers(observation, (), below=self.n)

    def encode(self, observation: Any) -> Array:
        return jax.nn.one_hot(self.parse(observation).astype(jnp.int32), self.n, dtype=jnp.uint8)

    def decode(self, action: Array, bounds: Bounds | None) -> Array:
        return action.reshape(()).astype(jnp.int32)


@dataclasses.dataclass(frozen=True, init=False)
class MultiDiscrete:
    """Several integers, each below its own entry of `sizes`. Networks see each one-hot."""

    sizes: tuple[int, ...]
    shape: tuple[int, ...]

    def __init__(self, sizes: Any, shape: tuple[int, ...] | None = None):
        array = np.asarray(sizes)
        if array.dtype.kind not in "iu" or not array.size or array.min() < 1:
            raise ConfigError(f"MultiDiscrete needs whole numbers of at least 1, but got {sizes!r}.")
        object.__setattr__(self, "sizes", tuple(array.ravel().tolist()))
        object.__setattr__(self, "shape", array.shape if shape is None else shape)

    def example(self) -> Any:
        return jax.ShapeDtypeStruct(self.shape, jnp.int32)

    def parse(self, observation: Any) -> Any:
        return _numbers(observation, self.shape, below=np.reshape(self.sizes, self.shape))

    def encode(self, observation: Any) -> Array:
        entry = np.repeat(np.arange(len(self.sizes)), self.sizes)
        value = np.concatenate([np.arange(size) for size in self.sizes])
        return jnp.asarray(self.parse(observation).ravel()[entry] == value, jnp.uint8)

    def decode(self, action: Array, bounds: Bounds | None) -> Array:
        return action.reshape(self.shape).astype(jnp.int32)


@dataclasses.dataclass(frozen=True, init=False)
class MultiBinary:
    """Arrays of zeros and ones."""

    shape: tuple[int, ...]

    def __init__(self, shape: Any):
        object.__setattr__(self, "shape", as_shape(shape))

    @property
    def sizes(self) -> tuple[int, ...]:
        return (2,) * math.prod(self.shape)

    def example(self) -> Any:
        return jax.ShapeDtypeStruct(self.shape, jnp.int32)

    def parse(self, observation: Any) -> Any:
        return _numbers(observation, self.shape, below=2)

    def encode(self, observation: Any) -> Array:
        return jnp.asarray(self.parse(observation) != 0, jnp.uint8)

    def decode(self, action: Array, bounds: Bounds | None) -> Array:
        return action.reshape(self.shape).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class Box:
    """Arrays of one shape.

    Observations are stored as `dtype`, and divided by `scale` on their way into a network.
    Networks give flat actions, on a scale where the bounds are -1 and 1. If the environment takes
    integers, `rounded_to` is their dtype.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    scale: float = 1.0
    rounded_to: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def example(self) -> Any:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    def parse(self, observation: Any) -> Any:
        return _numbers(observation, self.shape, below=256 if self.dtype == "uint8" else None)

    def encode(self, observation: Any) -> Array:
        return jnp.asarray(self.parse(observation)).astype(self.dtype)

    def decode(self, action: Array, bounds: Bounds | None) -> Array:
        action = action.reshape(self.shape)
        if bounds is not None:
            action = bounds.place(action, whole=self.rounded_to is not None)
        return action if self.rounded_to is None else jnp.round(action).astype(self.rounded_to)


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(shape))


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """An image's picture is the two neighbouring sides that are equal or, failing that, the longer."""
    first, middle, last = shape
    return first != middle and (middle == last or first < min(middle, last))


def _numbers(observation: Any, shape: tuple[int, ...], below: Any) -> Any:
    """`observation` as an array of `shape`. Known values must be finite, and whole if there is a `below`."""
    try:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(observation))
        array: Any = jnp.asarray(observation) if traced else np.asarray(observation)
        is_real = any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
    except (TypeError, ValueError):
        is_real = False
    if not is_real:
        raise ConfigError(f"Expected numbers of shape {shape}, but got {reprlib.repr(observation)}.")
    if array.shape != shape:
        raise ConfigError(f"Expected one observation of shape {shape}, but got {array.shape}.")
    if traced:
        return array
    if not np.isfinite(array).all():
        raise ConfigError("Expected a finite observation, but it holds a NaN or an infinity.")
    if below is None:
        return array
    if (wrong := (array < 0) | (array >= np.asarray(below)) | (array != np.floor(array))).any():
        most = np.broadcast_to(below, shape)[wrong][0] - 1
        raise ConfigError(f"Expected a whole number from 0 to {most}, but got {array[wrong][0]}.")
    return array
