"""Whole episodes, one in each environment, so that short episodes are never over-counted."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import kernels
from jaxrl.collectors.base import (
    Collector,
    CollectorSettings,
    CollectorState,
    Metrics,
    record_episodes,
    record_observations,
    start_envs,
)
from jaxrl.collectors.play import Played, Player, play, start_players
from jaxrl.envs.adapter import Env
from jaxrl.errors import ConfigError
from jaxrl.networks.exploration import draw_noise, sample_with
from jaxrl.networks.policy import Policy
from jaxrl.settings import setting

# The normaliser learns from this many of each batch's steps.
_NORMALIZER_STEPS = 1024


class EpisodeSettings(CollectorSettings):
    num_steps: int | None = setting(None, "Most steps in an episode; by default its time limit.", at_least=1)
    episodes_per_candidate: int = setting(1, "Episodes that score each set of weights.", at_least=1)


class Episodes(NamedTuple):
    """Whole episodes, `[episodes, num_steps, ...]`. Only the first `length` steps of each are real."""

    observation: Array
    action: Array
    reward: Array
    length: Array


class Scored(NamedTuple):
    """Candidate parameters, stacked along a first axis, and one score for each."""

    candidates: Any
    score: Array


def episode_returns(
    env: Env,
    policy: Policy,
    key: Array,
    env_params: Any,
    *,
    episodes: int,
    max_steps: int,
    greedy: bool,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """The undiscounted return of each of `episodes` episodes, and whether `max_steps` cut it off."""

    def act(key: Array, time: Array, observation: Array, memory: Array | None = None) -> Any:
        action, memory = policy.act_from(
            observation, memory, None if greedy else jax.random.fold_in(key, time)
        )
        return (action, memory) if policy.recurrent else action

    keys = jax.random.split(key, episodes + 1)
    players = start_players(env, keys[0], env_params, keys[1:])._replace(
        memory=policy.initial_memory(episodes)
    )
    with kernels.Backend(backend).active():
        played = play(env, act, players, env_params, policy.bounds, max_steps=max_steps)
    return played.episode_return, played.is_cut


def episodes(env: Env, settings: EpisodeSettings) -> Collector:
    """`Episodes`: one in each of `num_envs` environments, with sampled actions."""
    limit = episode_limit(env, settings)

    def collect(state: CollectorState, policy: Policy, settings: Any) -> tuple[CollectorState, Any, Metrics]:
        def act(noise: Array, time: Array, observation: Array) -> Array:
            return sample_with(policy.distribution(observation), noise[time])

        key, start_key, noise_key, record_key = jax.random.split(state.key, 4)
        noise = draw_noise(policy.distribution(state.observation[0]), noise_key, (settings.num_envs, limit))
        players = start_players(env, start_key, state.env_params, noise)
        played = play(env, act, players, state.env_params, state.bounds, max_steps=limit, record=lambda *x: x)
        observation, action, reward = played.records
        state, metrics = _record(state._replace(key=key), played, observation, record_key)
        return state, Episodes(policy.normalize(observation), action, reward, played.length), metrics

    unused = {"episodes_per_candidate": "unless search='parameters'"}
    return Collector(_starter(env), collect, settings.num_envs * limit, unused)


def candidate_episodes(env: Env, settings: EpisodeSettings) -> Collector:
    """`Scored` candidates. The policy holds `num_envs` sets of parameters, and each acts greedily."""
    limit, repeats = episode_limit(env, settings), settings.episodes_per_candidate

    def collect(state: CollectorState, policy: Policy, settings: Any) -> tuple[CollectorState, Any, Metrics]:
        def record(observation: Array, action: Array, reward: Array) -> Any:
            return observation if settings.normalize_observations else None, reward

        def play_with(shared: Any, players: Player) -> Played:
            def act(own: Any, time: Array, observation: Array) -> Array:
                return dataclasses.replace(policy, params=own if shared is None else shared).act(observation)

            return play(env, act, players, state.env_params, state.bounds, max_steps=limit, record=record)

        key, start_key, record_key = jax.random.split(state.key, 3)
        plans = jax.tree.map(lambda leaf: jnp.repeat(leaf, repeats, 0), policy.params)
        players = start_players(env, start_key, state.env_params, plans)
        if kernels.active_backend():
            # A kernel's rows share their weights, so each candidate is a member. XLA runs that far slower.
            teams = jax.tree.map(lambda leaf: leaf.reshape(-1, repeats, *leaf.shape[1:]), players)
            played = jax.tree.map(jnp.concatenate, jax.vmap(play_with)(policy.params, teams))
        else:
            played = play_with(None, players)
        observation, reward = played.records
        state, metrics = _record(state._replace(key=key), played, observation, record_key)
        score = discounted_total(reward, settings.gamma).reshape(-1, repeats).mean(1)
        return state, Scored(policy.params, score), metrics

    return Collector(_starter(env), collect, settings.num_envs * repeats * limit)


def episode_limit(env: Env, settings: EpisodeSettings) -> int:
    limit = settings.num_steps or getattr(env.params, "max_steps_in_episode", None)
    if limit is None:
        raise ConfigError(f"{env.name} has no max_steps_in_episode. Set num_steps to cut its episodes.")
    return int(limit)


def discounted_total(rewards: Array, gamma: Array) -> Array:
    """The sum over t of gamma^t rewards[..., t]."""
    discounts = gamma ** jnp.arange(rewards.shape[-1], dtype=jnp.float32)
    return jnp.sum(rewards * jnp.broadcast_to(discounts, rewards.shape), -1)


def spread_steps(key: Array, lengths: Array, count: int) -> tuple[Array, Array, Array]:
    """`count` steps, evenly spread over episodes of `lengths`: (episode, time, is not a repeat).

    Every step has the same chance, and if there are at most `count` of them, all are there.
    """
    ends = jnp.cumsum(lengths)
    total, slot = jnp.maximum(ends[-1], 1), jnp.arange(count)
    # (slot * total + offset) // count, in parts that do not overflow.
    offset = jax.random.randint(key, (), 0, total)
    index = slot * (total // count) + (slot * (total % count) + offset) // count
    episode = jnp.minimum(jnp.searchsorted(ends, index, side="right"), len(lengths) - 1)
    return episode, index - (ends - lengths)[episode], jnp.diff(index, prepend=-1) > 0


def _starter(env: Env) -> Any:
    return lambda key, env_params, policy, settings: start_envs(env, key, env_params, settings)


def _record(
    state: CollectorState, played: Played, observation: Array, key: Array
) -> tuple[CollectorState, Metrics]:
    """Add the real steps to the step count, the episode statistics and the normaliser."""
    steps = played.length.sum()
    state = state._replace(steps=state.steps.add(steps))
    if state.observation_moments is not None:
        episode, time, _ = spread_steps(key, played.length, _NORMALIZER_STEPS)
        state = record_observations(state, observation[episode, time])
    lengths = played.length.astype(jnp.float32)
    state, metrics = record_episodes(state, played.episode_return, lengths, lengths > 0)
    return state, {**metrics, "reward": played.episode_return.sum() / steps}
