"""Metrics from a step's `info`: reading them, and joining them over an episode."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from jaxrl.errors import ConfigError, find_name, unknown_name

KINDS = ("last", "sum", "mean", "max")
REPEATS = "repeated_steps"
"""The entry of a step that took several: all their infos, and whether each was before the episode's end."""
_TAKEN = (
    "return",
    "reward",
    "episodes",
    "episode_return",
    "episode_length",
    "member",
    "seed",
    "env_steps",
    "seconds",
)


def parse_kinds(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise ConfigError(f"info_metrics must be a dict such as {{'success': 'last'}}, but got {given!r}.")
    for name in given:
        if name in _TAKEN or not isinstance(name, str) or not name[:1].isalnum():
            raise ConfigError(f"An info metric needs a plain name of its own, but got {name!r}.")
    return {name: find_name(f"way to report {name}", given[name], KINDS) for name in sorted(given)}


def as_arrays(info: Any) -> dict[Any, Any]:
    """The entries that hold only numbers."""

    def is_numeric(entry: Any) -> bool:
        return all(isinstance(x, bool | int | float) or hasattr(x, "dtype") for x in jax.tree.leaves(entry))

    return {name: x for name, x in info.items() if is_numeric(x)} if isinstance(info, Mapping) else {}


def read(info: Any, name: str, kind: str) -> Array:
    """One step's value. The entries of a nested dict have names such as "outer.inner"."""
    info = as_arrays(info)
    if REPEATS in info and kind != "last":
        infos, is_live = info[REPEATS]
        return getattr(jnp, kind)(
            jax.vmap(lambda own: read(own, name, kind))(infos),
            where=is_live,
            **({"initial": -jnp.inf} if kind == "max" else {}),
        )
    entries = {".".join(map(str, path)): x for path, x in traverse_util.flatten_dict(info).items()}
    if name not in entries:
        raise unknown_name("entry of info", name, entries.keys() - {REPEATS})
    if [jnp.size(leaf) for leaf in jax.tree.leaves(entries[name])] != [1]:
        raise ConfigError(
            f"info[{name!r}] must be one number, but it is {jax.tree.map(jnp.shape, entries[name])}."
        )
    return jnp.asarray(entries[name], jnp.float32).reshape(())


def accumulate(
    kinds: Mapping[str, str], so_far: Mapping[str, Array], values: Mapping[str, Array], length: Array
) -> dict[str, Array]:
    """An episode's metrics after one more step. They are zero while its `length` is."""

    def join(kind: str, old: Array, new: Array) -> Array:
        if kind == "max":
            return jnp.where(length == 0, new, jnp.maximum(old, new))
        if kind == "mean":
            return old + (new - old) / (length + 1)
        return old + new if kind == "sum" else new

    return {name: join(kind, so_far[name], values[name]) for name, kind in kinds.items()}
