"""The loop that plays episodes to their ends. Evaluation, CEM and the vine's branches all use it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.envs.adapter import Chance, Env
from jaxrl.envs.spaces import Bounds


class Player(NamedTuple):
    """Where an episode starts, the key of its environment's randomness, and what `act` needs for it."""

    observation: Array
    env_state: Any
    key: Array
    plan: Any


class Played(NamedTuple):
    """Each episode's undiscounted return and length, and its records, `[episodes, max_steps, ...]`."""

    episode_return: Array
    length: Array
    records: Any


def start_players(env: Env, key: Array, env_params: Any, plans: Any) -> Player:
    """One new episode for each row of `plans`."""
    reset_keys, keys = jax.random.split(key, (2, len(jax.tree.leaves(plans)[0])))
    return Player(*jax.vmap(env.reset, (0, None))(reset_keys, env_params), keys, plans)


def play(
    env: Env,
    act: Callable[[Any, Array, Array], Array],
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
    """
    # What follows an episode's end is masked out, so one restart will do for every step.
    chances = jax.vmap(env.draw, (0, None))(players.key, env_params)

    @ops.with_fast_products
    def step_all(time: Array, observation: Array, env_state: Any, alive: Array) -> Any:
        def step(chance: Chance, plan: Any, observation: Array, env_state: Any, alive: Array) -> Any:
            action = act(plan, time, observation)
            result = env.step(_chance_at(chance, time), env_state, action, env_params, bounds)
            kept = result.reward, record(observation, action, result.reward)
            kept = jax.tree.map(lambda leaf: jnp.where(alive, leaf, jnp.zeros_like(leaf)), kept)
            return (result.observation, result.state, alive & ~(result.terminated | result.truncated)), kept

        return jax.vmap(step)(chances, players.plan, observation, env_state, alive)

    def advance(carry: Any) -> Any:
        time, envs, played = carry
        next_envs, (reward, row) = step_all(time, *envs)
        records = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, time, 1), played.records, row
        )
        return time + 1, next_envs, Played(played.episode_return + reward, played.length + envs[-1], records)

    count, time = len(players.observation), jnp.zeros((), jnp.int32)
    envs = players.observation, players.env_state, jnp.ones(count, bool)
    row = jax.eval_shape(step_all, time, *envs)[1][1]
    records = jax.tree.map(lambda leaf: jnp.zeros((count, max_steps, *leaf.shape[1:]), leaf.dtype), row)
    start = time, envs, Played(jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32), records)
    return jax.lax.while_loop(lambda c: (c[0] < max_steps) & _any_at_all(c[1][-1]), advance, start)[-1]


def _chance_at(chance: Chance, time: Array) -> Chance:
    def clone(leaf: Array) -> Array:
        return jax.random.clone(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf

    return Chance(jax.random.fold_in(chance.key, time), jax.tree.map(clone, chance.restart))


@jax.custom_batching.custom_vmap
def _any_at_all(flags: Array) -> Array:
    """`flags.any()`, also over every enclosing `vmap`.

    If a loop's condition differs between the members of a `vmap`, every turn copies all the records.
    """
    return flags.any()


_any_at_all.def_vmap(lambda size, batched, flags: (_any_at_all(flags), False))
