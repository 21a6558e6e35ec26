"""From a user's Gymnasium object, or a function that makes one, to a source of copies."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from jaxrl.errors import ConfigError
from jaxrl.simulators import groups, workers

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
    _refuse_normalizers(env)
    if type(env) in (SyncVectorEnv, AsyncVectorEnv):
        # These only loop over their environments, which `Singles` does with no dummy step.
        is_sync = isinstance(env, SyncVectorEnv)
        makers = [_copier(own) for own in env.envs] if is_sync else list(env.env_fns)
        source = _of_singles(first := makers[0](), makers)
        first.close()
        return dataclasses.replace(source, num_envs=env.num_envs)
    make = make or _copier(env)
    if not isinstance(env, VectorEnv):
        return _of_singles(env, [make])
    base = env.unwrapped
    limit = _time_limit(base.envs[0] if isinstance(base, SyncVectorEnv) else base)
    facts = limit, env.metadata.get("render_fps"), functools.partial(groups.vectors, make)
    return Source(
        _name(env),
        env.single_observation_space,
        env.single_action_space,
        *facts,
        env.num_envs,
        groups.rows_of(env),
    )


def _of_singles(env: Any, makers: list[Callable[[], Any]]) -> Source:
    _refuse_normalizers(env)
    facts = _time_limit(env), env.metadata.get("render_fps"), workers.Spreader(makers).open
    return Source(_name(env), env.observation_space, env.action_space, *facts)


def _name(env: Any) -> str:
    return f"gymnasium/{spec.id}" if (spec := env.unwrapped.spec) else type(env.unwrapped).__name__


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from _layers(env.env)


def _time_limit(env: Any) -> int | None:
    limits = [x._max_episode_steps for x in _layers(env) if isinstance(x, wrappers.TimeLimit)]
    return min(limits, default=getattr(env.unwrapped.spec, "max_episode_steps", None))


def _refuse_normalizers(env: Any) -> None:
    for kinds, setting in _NORMALIZERS.items():
        if any(isinstance(layer, kinds) for layer in _layers(env)):
            raise ConfigError(
                f"{kinds[0].__name__} keeps statistics that evaluation and a saved policy would not have. "
                f"Leave it out, and pass {setting}=True."
            )


def _copier(env: Any) -> Callable[[], Any]:
    try:
        # The user's later changes to `env` must not reach a run that is under way.
        return functools.partial(_copy, _copy(env)) if not _is_async(env) else functools.partial(_copy, env)
    except Exception as error:
        raise ConfigError(
            f"{_name(env)} cannot be copied ({error!r}). Pass a function that makes one."
        ) from error


def _is_async(env: Any) -> bool:
    return isinstance(env.unwrapped, AsyncVectorEnv)


def _copy(env: Any) -> Any:
    base, memo = env.unwrapped, {}
    if isinstance(base, AsyncVectorEnv):
        memo[id(base)] = AsyncVectorEnv(
            base.env_fns, context=base.context, autoreset_mode=base.autoreset_mode
        )
    elif isinstance(base, SyncVectorEnv):
        memo = {id(own): _copy(own) for own in base.envs} | {id(base.env_fns): base.env_fns}
    elif isinstance(base, EzPickle):
        # It copies by calling its constructor again, which would drop whatever the user has changed since.
        fresh = copy.deepcopy(base, memo)
        for name, value in vars(base).items():
            with contextlib.suppress(Exception):
                vars(fresh)[name], memo = copy.deepcopy(value, tried := dict(memo)), tried
    return copy.deepcopy(env, memo)
