"""Whole episodes, one in each environment, so that short episodes are never over-counted."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.envs.adapter import Env
from jaxrl.networks.policy import Policy


def episode_returns(
    env: Env, policy: Policy, key: Array, env_params: Any, *, episodes: int, max_steps: int, greedy: bool
) -> Array:
    """The undiscounted return of each of `episodes` episodes, each cut off after `max_steps`."""

    def step(chance: Any, action_key: Array, env_state: Any, observation: Array) -> Any:
        action = policy.act(observation, None if greedy else action_key)
        return env.step(chance, env_state, action, env_params, policy.bounds)

    def advance(carry: Any) -> Any:
        time, key, env_state, observation, returns, alive = carry
        key, env_key, action_key = jax.random.split(key, 3)
        draws = env.draw(env_key, env_params, (episodes,)), jax.random.split(action_key, episodes)
        result = ops.with_fast_products(jax.vmap(step))(*draws, env_state, observation)
        returns += jnp.where(alive, result.reward, 0.0)
        alive &= ~(result.terminated | result.truncated)
        return time + 1, key, result.state, result.observation, returns, alive

    keys = jax.random.split(key, episodes + 1)
    observation, env_state = jax.vmap(env.reset, (0, None))(keys[1:], env_params)
    start = 0, keys[0], env_state, observation, jnp.zeros(episodes), jnp.ones(episodes, bool)
    return jax.lax.while_loop(lambda carry: (carry[0] < max_steps) & carry[-1].any(), advance, start)[-2]
