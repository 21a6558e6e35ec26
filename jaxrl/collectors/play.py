"""The loop that plays episodes to their ends. Evaluation, CEM and the vine's branches all use it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl.batches import Metrics
from jaxrl.envs.adapter import Env, Randomness
from jaxrl.envs.hosted import paused
from jaxrl.envs.info import accumulate
from jaxrl.envs.spaces import Bounds
from jaxrl.execution import XLA, Backend
from jaxrl.execution.xla import play_together
from jaxrl.jaxprs import is_key


class Player(NamedTuple):
    """Where an episode starts, the key of its environment's randomness, and what `act` needs for it."""

    observation: Array
    env_state: ArrayTree
    key: Array
    plan: ArrayTree
    memory: Array | None = None


class Played(NamedTuple):
    """Each episode's undiscounted return and length, and its records, `[episodes, max_steps, ...]`."""

    episode_return: Array
    length: Array
    records: Any
    is_cut: Array
    """Whether it was still going after `max_steps`."""
    info: Metrics


class _Progress(NamedTuple):
    observation: Array
    env_state: ArrayTree
    memory: Array | None
    alive: Array
    episode_return: Array
    length: Array
    info: Metrics


def start_players(env: Env, key: Array, env_params: ArrayTree, plans: ArrayTree) -> Player:
    """One new episode for each row of `plans`."""
    reset_keys, keys = jax.random.split(key, (2, len(jax.tree.leaves(plans)[0])))
    return Player(*jax.vmap(env.reset, (0, None))(reset_keys, env_params), keys, plans)


def play(
    env: Env,
    act: Callable[..., Any],
    players: Player,
    env_params: ArrayTree,
    bounds: Bounds | None,
    *,
    max_steps: int,
    backend: Backend = XLA,
    record: Callable[[Array, Array, Array], Any] = lambda observation, action, reward: None,
) -> Played:
    """Step all players as one batch, until every episode has ended or has taken `max_steps`.

    `act(plan, time, observation)` gives one action, and `record` picks what to keep of a step.
    Records are zero after an episode's end. Players with the same key meet the same randomness.
    If the players have a `memory`, `act` also takes that, and gives (action, memory).
    """
    # What follows an episode's end is masked out, so one restart will do for every step.
    drawn = jax.vmap(env.draw, (0, None))(players.key, env_params)

    def step(progress: _Progress, fixed: tuple[Randomness, Any], time: Array) -> tuple[_Progress, Any]:
        (observation, env_state, memory, alive, total, length, info), (randomness, plan) = progress, fixed
        if memory is None:
            action = act(plan, time, observation)
        else:
            action, memory = act(plan, time, observation, memory)
        result = env.step(_at_time(randomness, time), paused(env_state, ~alive), action, env_params, bounds)
        kept = result.reward, record(observation, action, result.reward)
        reward, row = jax.tree.map(lambda leaf: jnp.where(alive, leaf, jnp.zeros_like(leaf)), kept)
        goes_on = alive & ~(result.terminated | result.truncated)
        new_info = accumulate(env.info_metrics, info, result.info, length)
        totals = (
            total + reward,
            length + alive,
            jax.tree.map(functools.partial(jnp.where, alive), new_info, info),
        )
        return _Progress(result.observation, result.state, memory, goes_on, *totals), row

    count, fixed = len(players.observation), (drawn, players.plan)
    totals = jnp.ones(count, bool), jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32)
    start = _Progress(
        players.observation,
        players.env_state,
        players.memory,
        *totals,
        dict.fromkeys(env.info_metrics, totals[1]),
    )
    # A vector environment can step only as a whole.
    play_rows = play_together if env.host else backend.play_rows
    end, records = play_rows(step, start, fixed, max_steps, lambda progress: progress.alive)
    total, length = end.episode_return, end.length
    if env.host:
        # Each zero waits for the last step, and whoever reads a result waits for it.
        zeros = jax.vmap(env.host.release)(jax.vmap(paused)(players.env_state, length < 0))
        total, length = total + zeros, length + zeros
    return Played(total, length, records, end.alive, end.info)


def _at_time(randomness: Randomness, time: Array) -> Randomness:
    def clone(leaf: Array) -> Array:
        return jax.random.clone(leaf) if is_key(leaf) else leaf

    return Randomness(jax.random.fold_in(randomness.key, time), jax.tree.map(clone, randomness.restart))
