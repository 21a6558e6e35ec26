"""An environment for a policy that was trained on another."""

import dataclasses
from collections.abc import Collection
from typing import Any

from jaxrl.envs.adapter import Env
from jaxrl.envs.make import make_env
from jaxrl.envs.nested_spaces import hidden_names
from jaxrl.envs.spaces import Box, Dict, Nested, Space, encoded_example
from jaxrl.envs.wrappers import MapObservation
from jaxrl.errors import ConfigError


def fitted(env: Env, observation_space: Space, action_space: Space) -> Env:
    """`env`, with observations of this space, or a `ConfigError`. Entries that no actor sees may differ."""
    own = env.observation_space
    names = getattr(observation_space, "names", ())
    unseen = {*hidden_names(observation_space), *set(hidden_names(own)).difference(names)}
    wanted, given = (without(space, unseen) for space in (observation_space, own))

    # A policy on a bare array can play where that is the one entry that an actor sees.
    lone = None
    if unseen and not names and isinstance(given, Dict) and len(given.names) == 1:
        lone, given = given.names[0], given.spaces[0]

    def pick(observation: Any) -> Any:
        return observation[lone] if lone else {x: observation[x] for x in names if x not in unseen}

    # Entries of the same total size may still mean other things.
    layouts = {
        space if isinstance(space, Nested) else encoded_example(space).shape for space in (wanted, given)
    }
    actions = {space.shape if isinstance(space, Box) else space for space in (action_space, env.action_space)}
    if len(layouts) > 1 or len(actions) > 1:
        raise ConfigError(
            f"The policy maps {observation_space} to {action_space}, but {env.name} "
            f"needs {own} to {env.action_space}."
        )
    if not unseen or without(own, ()) == without(observation_space, ()):
        return env
    mapped = make_env(MapObservation(env, pick, observation_space))
    return mapped.reading(env.info_metrics, ())


def without(space: Space, names: Collection[str]) -> Space:
    """A Dict less these entries, and with none hidden."""
    if not isinstance(space, Dict):
        return space
    kept = [(name, entry) for name, entry in zip(space.names, space.spaces, strict=True) if name not in names]
    return dataclasses.replace(
        space, names=tuple(x for x, _ in kept), spaces=tuple(x for _, x in kept), hidden=()
    )
