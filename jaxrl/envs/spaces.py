"""From gymnax's and Gymnasium's spaces to ours, and what a pair of spaces must satisfy."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.array_spaces import Box, Discrete, MultiBinary, MultiDiscrete, as_shape
from jaxrl.envs.bounds import Bounds
from jaxrl.envs.nested_spaces import (
    MASK,
    Dict,
    Nested,
    Tuple,
    actor_input,
    as_input,
    encoded_example,
    hidden_names,
    leaf_spaces,
    mask_size,
)
from jaxrl.errors import ConfigError

__all__ = [
    "Bounds",
    "Box",
    "Dict",
    "Discrete",
    "MultiBinary",
    "MultiDiscrete",
    "Nested",
    "Space",
    "Tuple",
    "action_example",
    "actor_input",
    "as_action_space",
    "as_input",
    "as_space",
    "bounds_of",
    "check_spaces",
    "encoded_example",
    "hidden_names",
    "mask_size",
]

Space = Discrete | Box | MultiDiscrete | MultiBinary | Dict | Tuple


def as_space(space: Any) -> Space:
    """Our form of a gymnax or Gymnasium space."""
    if isinstance(space, Space):
        return space
    if hasattr(space, "low"):
        if np.dtype(space.dtype) != np.uint8:
            return Box(as_shape(space.shape))
        return Box(as_shape(space.shape), "uint8", 255.0 if np.all(np.asarray(space.high) == 255) else 1.0)
    # Gymnasium's OneOf has `spaces` too, but a member holds only one of them.
    if getattr(space, "spaces", None) and type(space).__name__ != "OneOf":
        if isinstance(space.spaces, Mapping):
            return _as_dict(space.spaces)
        return Tuple(tuple(map(_as_entry, space.spaces)))
    if not np.any(getattr(space, "start", 0)):
        if hasattr(space, "nvec"):
            return MultiDiscrete(space.nvec)
        if hasattr(space, "n") and getattr(space, "shape", ()) == ():
            return Discrete(int(space.n))
        if hasattr(space, "n") and as_shape(space.n) == as_shape(space.shape):
            return MultiBinary(space.shape)
    raise ConfigError(
        f"The space {space!r} is not supported. Use a Box, a Discrete or MultiDiscrete from 0, a "
        "MultiBinary, or a Dict or Tuple of those."
    )


def as_action_space(space: Any) -> Space:
    """As `as_space`, but a Box of integers keeps their dtype."""
    if hasattr(space, "low") and not jnp.issubdtype(space.dtype, jnp.floating):
        return Box(as_shape(space.shape), rounded_to=jax.dtypes.canonicalize_dtype(space.dtype).name)
    return as_space(space)


def check_spaces(observation_space: Space, action_space: Space) -> None:
    """Raise a `ConfigError` for actions that no head gives, or a mask that does not fit them."""
    if isinstance(action_space, Nested) and any(isinstance(leaf, Box) for leaf in leaf_spaces(action_space)):
        raise ConfigError(
            "A Dict or Tuple of actions can hold only discrete spaces. Join continuous actions in one Box."
        )
    if not (size := mask_size(observation_space)):
        return
    if isinstance(action_space, Box):
        raise ConfigError(f"The observation has an {MASK!r}, but the actions are continuous. Rename it.")
    if size != sum(action_space.sizes):
        raise ConfigError(
            f"{MASK!r} has {size} flags, but {action_space} needs {sum(action_space.sizes)}: one for each "
            "value of each of its entries."
        )


def bounds_of(space: Any) -> Bounds | None:
    """The bounds of a gymnax action space, if it is continuous."""
    if not hasattr(space, "low"):
        return None
    limits = (jnp.asarray(limit, jnp.float32) for limit in (space.low, space.high))
    return Bounds(*(jnp.broadcast_to(limit, space.shape) for limit in limits))


def action_example(space: Space) -> Any:
    """Shape and dtype of one action as a network gives it."""
    if isinstance(space, Box):
        return jax.ShapeDtypeStruct((space.size,), jnp.float32)
    return jax.ShapeDtypeStruct(() if isinstance(space, Discrete) else (len(space.sizes),), jnp.int32)


def _as_dict(spaces: Mapping[Any, Any]) -> Dict:
    if not all(isinstance(name, str) for name in spaces):
        raise ConfigError(f"The keys of a Dict space must be strings, but got {list(spaces)}.")
    names = tuple(sorted(spaces, key=lambda name: (name == MASK, name)))
    entries = {name: _as_entry(space) for name, space in spaces.items()}
    return Dict(names, tuple(_as_flags(entries[name]) if name == MASK else entries[name] for name in names))


def _as_entry(space: Any) -> Space:
    entry = as_space(space)
    if mask_size(entry):
        raise ConfigError(f"{MASK!r} must be an entry of the outermost Dict, where it is looked for.")
    return entry


def _as_flags(space: Space) -> Space:
    if isinstance(space, Dict):
        return Dict(space.names, tuple(map(_as_flags, space.spaces)))
    if isinstance(space, Tuple):
        return Tuple(tuple(map(_as_flags, space.spaces)))
    return MultiBinary(space.example().shape)
