"""Whole episodes, one in each environment, so that short episodes are never over-counted."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl.batches import Episodes, Metrics, Params, Scored
from jaxrl.collectors.base import Collector, CollectorState, record_episodes, record_observations, start_envs
from jaxrl.collectors.play import Played, Player, play, start_players
from jaxrl.envs.adapter import Env
from jaxrl.envs.legacy import time_limit
from jaxrl.errors import ConfigError
from jaxrl.execution import choose_backend
from jaxrl.networks.exploration import choose_action, draw_noise, sample_with
from jaxrl.networks.policy import Policy
from jaxrl.ops.returns import discounted_total
from jaxrl.ops.shuffle import spread_steps
from jaxrl.settings.shared import EpisodeSettings

# The normaliser learns from this many of each batch's steps.
_NORMALIZER_STEPS = 1024


def play_policy(
    env: Env,
    policy: Policy,
    key: Array,
    env_params: ArrayTree,
    *,
    episodes: int,
    max_steps: int,
    greedy: bool,
    backend: str = "auto",
) -> Played:
    """`episodes` episodes of one policy, for its evaluation."""

    def act(key: Array, time: Array, observation: Array, memory: Array | None = None) -> Any:
        distribution, memory = policy.forward(observation, memory)
        action = choose_action(distribution, None if greedy else jax.random.fold_in(key, time))
        return (action, memory) if policy.recurrent else action

    keys = jax.random.split(key, episodes + 1)
    players = start_players(env, keys[0], env_params, keys[1:])._replace(
        memory=policy.initial_memory(episodes)
    )
    return play(
        env, act, players, env_params, policy.bounds, max_steps=max_steps, backend=choose_backend(backend)
    )


def episodes(env: Env, settings: EpisodeSettings) -> Collector:
    """`Episodes`: one in each of `num_envs` environments, with sampled actions."""
    limit = episode_limit(env, settings)

    def collect(state: CollectorState, policy: Policy, settings: EpisodeSettings) -> tuple:
        def act(noise: Array, time: Array, observation: Array) -> Array:
            return sample_with(policy.forward(observation)[0], noise[time])

        key, start_key, noise_key, record_key = jax.random.split(state.key, 4)
        noise = draw_noise(policy.forward(state.observation[0])[0], noise_key, (settings.num_envs, limit))
        players = start_players(env, start_key, state.env_params, noise)
        played = _play(env, act, players, state, settings, lambda *step: step)
        observation, action, reward = played.records
        state, metrics = _record(state.replace(key=key), played, observation, record_key)
        return state, Episodes(policy.normalize(observation), action, reward, played.length), metrics

    unused = settings.without_effect(search="episodes")
    return Collector(functools.partial(start_envs, env), collect, settings.num_envs * limit, unused)


def candidate_episodes(env: Env, settings: EpisodeSettings) -> Collector:
    """`Scored` candidates. The policy holds `num_envs` sets of parameters, and each acts greedily."""
    limit, repeats = episode_limit(env, settings), settings.episodes_per_candidate

    def collect(
        state: CollectorState, policy: Policy, settings: Any
    ) -> tuple[CollectorState, Scored, Metrics]:
        def record(observation: Array, action: Array, reward: Array) -> Any:
            return observation if settings.normalize_observations else None, reward

        def play_with(shared: Params | None, players: Player) -> Played:
            def act(own: Params, time: Array, observation: Array) -> Array:
                return policy.replace(params=own if shared is None else shared).act(observation)

            return _play(env, act, players, state, settings, record)

        key, start_key, record_key = jax.random.split(state.key, 3)
        plans = jax.tree.map(lambda leaf: jnp.repeat(leaf, repeats, 0), policy.params)
        players = start_players(env, start_key, state.env_params, plans)
        if settings.backend.shares_weights:
            # Each candidate's episodes are then a batch of their own.
            teams = jax.tree.map(lambda leaf: leaf.reshape(-1, repeats, *leaf.shape[1:]), players)
            played = jax.tree.map(jnp.concatenate, jax.vmap(play_with)(policy.params, teams))
        else:
            played = play_with(None, players)
        observation, reward = played.records
        state, metrics = _record(state.replace(key=key), played, observation, record_key)
        score = discounted_total(reward, settings.gamma).reshape(-1, repeats).mean(1)
        return state, Scored(policy.params, score), metrics

    return Collector(functools.partial(start_envs, env), collect, settings.num_envs * repeats * limit)


def episode_limit(env: Env, settings: EpisodeSettings) -> int:
    limit = settings.num_steps or time_limit(env.source, env.params)
    if limit is None:
        raise ConfigError(f"{env.name} has no max_steps_in_episode. Set num_steps to cut its episodes.")
    return int(limit)


def _play(
    env: Env, act: Callable, players: Player, state: CollectorState, settings: Any, record: Callable
) -> Played:
    options = {"max_steps": episode_limit(env, settings), "record": record, "backend": settings.backend}
    return play(env, act, players, state.env_params, state.bounds, **options)


def _record(
    state: CollectorState, played: Played, observation: Array, key: Array
) -> tuple[CollectorState, Metrics]:
    """Add the real steps to the step count, the episode statistics and the normaliser."""
    steps = played.length.sum()
    state = state.replace(steps=state.steps.add(steps))
    if state.observation_moments is not None:
        episode, time, _ = spread_steps(key, played.length, _NORMALIZER_STEPS)
        state = record_observations(state, observation[episode, time])
    lengths = played.length.astype(jnp.float32)
    state, metrics = record_episodes(state, played.episode_return, lengths, played.info, lengths > 0)
    return state, {**metrics, "reward": played.episode_return.sum() / steps}
