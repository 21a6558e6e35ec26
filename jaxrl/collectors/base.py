"""What every collector keeps: environments, normalisers, episode statistics and a step count."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Node
from jaxrl.envs.adapter import Env, Step
from jaxrl.envs.bounds import Bounds, SoftBounds
from jaxrl.envs.info import accumulate
from jaxrl.networks.policy import Policy
from jaxrl.settings import Settings
from jaxrl.settings.shared import CollectorSettings


class EpisodeTotals(NamedTuple):
    """Sums over each environment's unfinished episode."""

    episode_return: Array
    length: Array
    discounted_return: Array
    info: Metrics

    def add(self, env: Env, step: Step, gamma: Array) -> "EpisodeTotals":
        return EpisodeTotals(
            self.episode_return + step.reward,
            self.length + 1,
            gamma * self.discounted_return + step.reward,
            accumulate(env.info_metrics, self.info, step.info, self.length),
        )


class CollectorState(Node):
    key: Array
    steps: ops.Counter
    env_params: ArrayTree
    bounds: Bounds | None
    env_state: ArrayTree
    observation: Array
    totals: EpisodeTotals
    episode_means: Metrics
    observation_moments: ops.Moments | None

    def restarted(self, env: Env) -> Self:
        """With a new episode in every environment. Those in progress are dropped."""
        keys = jax.random.split(self.key, len(self.observation) + 1)
        observation, env_state = jax.vmap(env.reset, (0, None))(keys[1:], self.env_params)
        totals = jax.tree.map(jnp.zeros_like, self.totals)
        return self.replace(key=keys[0], observation=observation, env_state=env_state, totals=totals)


S = TypeVar("S", bound=CollectorState)


class Collector(NamedTuple):
    """Turns a policy and environments into batches.

    `init(key, env_params, policy, settings) -> state`, and
    `collect(state, policy, settings) -> (state, batch, metrics)`.
    """

    init: Callable[..., CollectorState]
    collect: Callable[..., tuple[CollectorState, Any, Metrics]]
    steps_per_update: int
    unused: Mapping[str, str] = {}
    initial_steps: int = 0
    """Environment steps that `init` takes."""
    learned_whole: bool = False
    """Whether an update's work grows with all of its steps, so that devices gain by sharing them."""


def bounds_for(env: Env, env_params: ArrayTree, settings: Settings) -> Bounds | None:
    bounds = env.bounds(env_params)
    return SoftBounds(*bounds) if bounds and getattr(settings, "soft_bounds", False) else bounds


def start_envs(
    env: Env, key: Array, env_params: ArrayTree, policy: Policy, settings: CollectorSettings
) -> CollectorState:
    keys = jax.random.split(key, settings.num_envs + 1)
    params = env.traced_params(env_params)
    observation, env_state = jax.vmap(env.reset, (0, None))(keys[1:], params)
    moments = None
    if settings.normalize_observations:
        # Centre the first batch at least. With a count of zero, real statistics replace these.
        moments = ops.init_moments(observation.shape[1:])
        moments = moments._replace(mean=observation.mean(0, dtype=jnp.float32))
    zeros = functools.partial(jnp.zeros, settings.num_envs, jnp.float32)
    return CollectorState(
        key=keys[0],
        steps=ops.Counter.of(0),
        env_params=params,
        bounds=bounds_for(env, env_params, settings),
        env_state=env_state,
        observation=observation,
        totals=EpisodeTotals(zeros(), zeros(), zeros(), {name: zeros() for name in env.info_metrics}),
        episode_means={name: jnp.zeros((), jnp.float32) for name in episode_metrics(env)},
        observation_moments=moments,
    )


def episode_metrics(env: Env) -> tuple[str, ...]:
    """The metrics that are means over episodes."""
    return "episode_return", "episode_length", *env.info_metrics


def record_episodes(
    state: S, returns: Array, lengths: Array, info: Metrics, ended: Array
) -> tuple[S, Metrics]:
    """Means over the episodes that `ended`. If none did, the last means stand."""
    episodes = ended.sum(dtype=jnp.float32)
    means = {
        name: jnp.where(
            episodes > 0, jnp.sum(values, where=ended) / jnp.maximum(episodes, 1), state.episode_means[name]
        )
        for name, values in (("episode_return", returns), ("episode_length", lengths), *info.items())
    }
    return state.replace(episode_means=means), {**means, "episodes": episodes}


def record_observations(state: S, observations: Array) -> S:
    if state.observation_moments is None:
        return state
    moments = ops.update_moments(state.observation_moments, observations)
    return state.replace(observation_moments=moments)
