"""The loop that plays episodes to their ends. Evaluation, CEM and the vine's branches all use it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import hardware, kernels, ops
from jaxrl.envs.adapter import Chance, Env
from jaxrl.envs.spaces import Bounds
from jaxrl.ops.across import any_at_all

_STEPS_BETWEEN_CHECKS = 25


class Player(NamedTuple):
    """Where an episode starts, the key of its environment's randomness, and what `act` needs for it."""

    observation: Array
    env_state: Any
    key: Array
    plan: Any
    memory: Array | None = None


class Played(NamedTuple):
    """Each episode's undiscounted return and length, and its records, `[episodes, max_steps, ...]`."""

    episode_return: Array
    length: Array
    records: Any
    is_cut: Array
    """Whether it was still going after `max_steps`."""


class _Progress(NamedTuple):
    observation: Array
    env_state: Any
    memory: Array | None
    alive: Array
    episode_return: Array
    length: Array


def start_players(env: Env, key: Array, env_params: Any, plans: Any) -> Player:
    """One new episode for each row of `plans`."""
    reset_keys, keys = jax.random.split(key, (2, len(jax.tree.leaves(plans)[0])))
    return Player(*jax.vmap(env.reset, (0, None))(reset_keys, env_params), keys, plans)


def play(
    env: Env,
    act: Callable[..., Any],
    players: Player,
    env_params: Any,
    bounds: Bounds | None,
    *,
    max_steps: int,
    record: Callable[[Array, Array, Array], Any] = lambda observation, action, reward: None,
) -> Played:
    """Step all players as one batch, until every episode has ended or has taken `max_steps`.

    `act(plan, time, observation)` gives one action, and `record` picks what to keep of a step.
    Records are zero after an episode's end. Players with the same key meet the same randomness.
    If the players have a `memory`, `act` also takes that, and gives (action, memory).
    """
    # What follows an episode's end is masked out, so one restart will do for every step.
    chances = jax.vmap(env.draw, (0, None))(players.key, env_params)

    def step(progress: _Progress, fixed: tuple[Chance, Any], time: Array) -> tuple[_Progress, Any]:
        (observation, env_state, memory, alive, total, length), (chance, plan) = progress, fixed
        if memory is None:
            action = act(plan, time, observation)
        else:
            action, memory = act(plan, time, observation, memory)
        result = env.step(_chance_at(chance, time), env_state, action, env_params, bounds)
        kept = result.reward, record(observation, action, result.reward)
        reward, row = jax.tree.map(lambda leaf: jnp.where(alive, leaf, jnp.zeros_like(leaf)), kept)
        goes_on = alive & ~(result.terminated | result.truncated)
        return _Progress(
            result.observation, result.state, memory, goes_on, total + reward, length + alive
        ), row

    count, fixed = len(players.observation), (chances, players.plan)
    tallies = jnp.ones(count, bool), jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32)
    start = _Progress(players.observation, players.env_state, players.memory, *tallies)
    if fused := kernels.attempt(
        "rollout", kernels.play_rows, step, start, fixed, max_steps, lambda p: p.alive
    ):
        end, records = fused[0], jax.tree.map(lambda rows: rows.swapaxes(0, 1), fused[1])
    else:
        end, records = _play_together(
            ops.with_fast_products(jax.vmap(step, (0, 0, None))), start, fixed, max_steps
        )
    return Played(end.episode_return, end.length, records, end.alive)


def _play_together(step: Callable[..., Any], start: _Progress, fixed: Any, max_steps: int) -> Any:
    # An accelerator waits for the host each time it asks whether all have ended, so it asks less often.
    most = 1 if hardware.is_cpu() else _STEPS_BETWEEN_CHECKS
    block = max(steps for steps in range(1, most + 1) if max_steps % steps == 0)

    def advance(carry: Any) -> Any:
        time, progress, records = carry
        progress, new = jax.lax.scan(
            lambda progress, time: step(progress, fixed, time),
            progress,
            time + jnp.arange(block, dtype=jnp.int32),
        )
        records = jax.tree.map(
            lambda rows, new: jax.lax.dynamic_update_slice_in_dim(rows, new.swapaxes(0, 1), time, 1),
            records,
            new,
        )
        return time + block, progress, records

    time = jnp.zeros((), jnp.int32)
    row = jax.eval_shape(step, start, fixed, time)[1]
    records = jax.tree.map(lambda leaf: jnp.zeros((len(leaf), max_steps, *leaf.shape[1:]), leaf.dtype), row)
    return jax.lax.while_loop(
        lambda carry: (carry[0] < max_steps) & any_at_all(carry[1].alive), advance, (time, start, records)
    )[1:]


def _chance_at(chance: Chance, time: Array) -> Chance:
    def clone(leaf: Array) -> Array:
        return jax.random.clone(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf

    return Chance(jax.random.fold_in(chance.key, time), jax.tree.map(clone, chance.restart))
