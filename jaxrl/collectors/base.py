"""What every collector keeps: environments, normalisers, episode statistics and a step count."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.envs.adapter import Env
from jaxrl.envs.bounds import Bounds, SoftBounds
from jaxrl.envs.spaces import Box
from jaxrl.networks.exploration import NoiseMemory
from jaxrl.networks.policy import Policy
from jaxrl.settings import Settings, setting

Metrics = dict[str, Array]


class CollectorSettings(Settings):
    num_envs: int = setting(16, "Environments run side by side.", at_least=1)
    normalize_observations: bool = setting(False, "Standardise by a running mean and variance.")
    observation_clip: float | None = setting(
        None, "Clip standardised observations here, rather than compress outliers.", static=True, above=0
    )


class SoftBoundsSettings(CollectorSettings):
    """For a policy whose own actions have no bounds, such as a Gaussian."""

    soft_bounds: bool = setting(True, "Bend continuous actions into their bounds, rather than clip them.")


def bounds_for(env: Env, env_params: Any, settings: Any) -> Bounds | None:
    bounds = env.bounds(env_params)
    return SoftBounds(*bounds) if bounds and getattr(settings, "soft_bounds", False) else bounds


def unused_transforms(env: Env, settings: Any) -> dict[str, str]:
    """Settings that refine a transform which is not applied, each with its reason."""
    unused = {} if isinstance(env.action_space, Box) else {"soft_bounds": "with discrete actions"}
    for name, switch in (
        ("observation_clip", "normalize_observations"),
        ("reward_clip", "normalize_rewards"),
    ):
        if not getattr(settings, switch, False):
            unused[name] = f"unless {switch}=True"
    return {name: reason for name, reason in unused.items() if hasattr(settings, name)}


class Tally(NamedTuple):
    """Sums over each environment's unfinished episode."""

    episode_return: Array
    length: Array
    discounted_return: Array

    def add(self, reward: Array, gamma: Array) -> "Tally":
        return Tally(self.episode_return + reward, self.length + 1, gamma * self.discounted_return + reward)


class Storage(NamedTuple):
    """Marks arrays that are too large to copy, such as a replay buffer's rows.

    When `train` discards an update, it puts back only the rows that the update wrote.
    """

    arrays: Any

    @staticmethod
    def marks(node: Any) -> bool:
        return isinstance(node, Storage)


class CollectorState(NamedTuple):
    key: Array
    steps: ops.Counter
    env_params: Any
    bounds: Bounds | None
    env_state: Any
    observation: Array
    tally: Tally
    episode_means: Metrics
    observation_moments: ops.Moments | None
    return_moments: ops.Moments | None = None
    store: Any = None
    """Whatever else a collector keeps between updates."""
    noise_memory: NoiseMemory | None = None
    """Carries correlated noise from one update into the next. Without it, each draws afresh."""


class Collector(NamedTuple):
    """Turns a policy and environments into batches.

    `init(key, env_params, policy, settings) -> state`, and
    `collect(state, policy, settings) -> (state, batch, metrics)`.
    """

    init: Callable[[Array, Any, Policy, Any], CollectorState]
    collect: Callable[[CollectorState, Policy, Any], tuple[CollectorState, Any, Metrics]]
    steps_per_update: int
    unused: Mapping[str, str] = {}
    initial_steps: int = 0
    """Environment steps that `init` takes."""
    shardable: bool = False
    """Whether one run gains from sharing its batch between devices (see `ops.shards`)."""


def start_envs(env: Env, key: Array, env_params: Any, settings: CollectorSettings) -> CollectorState:
    keys = jax.random.split(key, settings.num_envs + 1)
    params = env.traced_params(env_params)
    observation, env_state = jax.vmap(env.reset, (0, None))(keys[1:], params)
    moments = None
    if settings.normalize_observations:
        # Centre the first batch at least. With a count of zero, real statistics replace these.
        moments = ops.init_moments(observation.shape[1:])
        moments = moments._replace(mean=observation.mean(0, dtype=jnp.float32))
    return CollectorState(
        key=keys[0],
        steps=ops.Counter.of(0),
        env_params=params,
        bounds=bounds_for(env, env_params, settings),
        env_state=env_state,
        observation=observation,
        tally=Tally(*(jnp.zeros(settings.num_envs, jnp.float32) for _ in Tally._fields)),
        episode_means={name: jnp.zeros((), jnp.float32) for name in ("episode_return", "episode_length")},
        observation_moments=moments,
    )


def record_episodes(
    state: CollectorState, returns: Array, lengths: Array, ended: Array
) -> tuple[CollectorState, Metrics]:
    """Means over the episodes that `ended`. If none did, the last means stand."""
    episodes = ended.sum(dtype=jnp.float32)
    means = {
        name: jnp.where(
            episodes > 0,
            jnp.sum(values, where=ended) / jnp.maximum(episodes, 1),
            state.episode_means[name],
        )
        for name, values in (("episode_return", returns), ("episode_length", lengths))
    }
    return state._replace(episode_means=means), {**means, "episodes": episodes}


def record_observations(state: CollectorState, observations: Array) -> CollectorState:
    if state.observation_moments is None:
        return state
    moments = ops.update_moments(state.observation_moments, observations)
    return state._replace(observation_moments=moments)
