"""From a user's Gymnasium object, or a function that makes one, to a source of copies."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from jaxrl.errors import ConfigError
from jaxrl.simulators import groups, workers
from jaxrl.simulators.copies import copier, layers

_NORMALIZERS = {
    (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation): "normalize_observations",
    (wrappers.NormalizeReward, wrappers.vector.NormalizeReward): "normalize_rewards",
}


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    observation_space: Any
    action_space: Any
    time_limit: int | None
    fps: float | None
    open: Callable[[int], Any]
    """So many copies, as a `Group`."""
    num_envs: int | None = None
    """Of a vector environment."""
    multiple: int = 1
    """Rows that can only step together."""


def is_simulator(value: Any) -> bool:
    return isinstance(value, gymnasium.Env | VectorEnv)


def is_simulator_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, gymnasium.Env | VectorEnv)


def source_of(env: Any, make: Callable[[], Any] | None = None) -> Source:
    """Copies come from `make`, which made `env`, or else from `env`. That itself is never stepped."""
    if hasattr(env, "all_env_ids"):
        spaces = env.observation_space, env.action_space
        limit, count = env.config["max_episode_steps"], env.num_envs if env.num_envs > 1 else None
        return Source("EnvPool", *spaces, limit, None, lambda rows: groups.EnvPool(env), count)
    if hasattr(env.unwrapped, "all_env_ids"):
        raise ConfigError("A pool of EnvPool's cannot be seeded through a wrapper. Pass the pool itself.")
    if type(env) in (SyncVectorEnv, AsyncVectorEnv):
        # These only loop over their environments, which `Singles` does with no dummy step.
        is_sync = isinstance(env, SyncVectorEnv)
        makers = [copier(own) for own in env.envs] if is_sync else list(env.env_fns)
        source = _of_singles(first := makers[0](), makers)
        first.close()
        return dataclasses.replace(source, num_envs=env.num_envs)
    make = make or copier(env)
    if not isinstance(env, VectorEnv):
        return _of_singles(env, [make])
    _check_layers(env)
    if isinstance(env.unwrapped, AsyncVectorEnv):
        with contextlib.closing(env.unwrapped.env_fns[0]()) as first:
            _check_layers(first)
    if groups.rows_of(env) < env.num_envs:
        warnings.warn(
            f"{_name(env)} cannot restart one episode without a dummy step of the others, so each of its "
            "rows takes a whole copy. Pass a single environment, or use same-step mode, to go faster.",
            stacklevel=2,
        )
    facts = _time_limit(env), env.metadata.get("render_fps"), functools.partial(groups.vectors, make)
    return Source(
        _name(env),
        env.single_observation_space,
        env.single_action_space,
        *facts,
        env.num_envs,
        groups.rows_of(env),
    )


def _of_singles(env: Any, makers: list[Callable[[], Any]]) -> Source:
    _check_layers(env)
    facts = _time_limit(env), env.metadata.get("render_fps"), workers.Spreader(makers).open
    return Source(_name(env), env.observation_space, env.action_space, *facts)


def _name(env: Any) -> str:
    return f"gymnasium/{spec.id}" if (spec := env.unwrapped.spec) else type(env.unwrapped).__name__


def _time_limit(env: Any) -> int | None:
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, wrappers.TimeLimit)]
    return min(limits, default=getattr(env.unwrapped.spec, "max_episode_steps", None))


def _check_layers(env: Any) -> None:
    for kinds, setting in _NORMALIZERS.items():
        if any(isinstance(layer, kinds) for layer in layers(env)):
            raise ConfigError(
                f"{kinds[0].__name__} keeps statistics that evaluation and a saved policy would not have. "
                f"Leave it out, and pass {setting}=True."
            )
    if any(isinstance(layer, wrappers.vector.DictInfoToList) for layer in layers(env)):
        raise ConfigError("A vector environment's info must be a dict. Leave out DictInfoToList.")
    has_mask = "action_mask" in getattr(getattr(env, "observation_space", None), "spaces", ())
    if not has_mask and any(hasattr(type(layer), "action_masks") for layer in layers(env)):
        warnings.warn(
            "action_masks() is not called. Put the mask in a Dict observation, as 'action_mask'.",
            stacklevel=2,
        )
