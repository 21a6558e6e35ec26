"""Returns and advantages. Arrays are time-major, `[T, ...]`, and all of one shape.

`terminated[t]` says that nothing follows step t. `truncated[t]` says that the episode was cut
there, so `next_values[t]`, the value of its final observation, stands in for the rest. `scan` runs the
loop over time.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def discounted_sum(terms: Array, discounts: Array, scan: Callable = jax.lax.scan) -> Array:
    """y[t] = terms[t] + discounts[t] * y[t + 1], with y[T] = 0."""
    chex.assert_equal_shape([terms, discounts])

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        total = now[0] + now[1] * later
        return total, total

    start = jnp.zeros_like(terms[0], jnp.result_type(terms, discounts))
    return scan(step, start, (terms, discounts), reverse=True)[1]


def discounted_total(rewards: Array, gamma: ArrayLike) -> Array:
    """The sum over t of gamma^t rewards[..., t]."""
    discounts = gamma ** jnp.arange(rewards.shape[-1], dtype=jnp.float32)
    return jnp.sum(rewards * jnp.broadcast_to(discounts, rewards.shape), -1)


def td_residuals(
    rewards: ArrayLike, values: ArrayLike, next_values: ArrayLike, terminated: ArrayLike, *, gamma: ArrayLike
) -> Array:
    """delta[t] = r[t] + gamma * V(s[t + 1]) - V(s[t]), with V = 0 after a termination."""
    rewards, values, next_values, terminated = _arrays(rewards, values, next_values, terminated)
    return rewards + gamma * jnp.where(terminated, 0.0, next_values) - values


def discounted_returns(
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    next_values: ArrayLike | None = None,
    scan: Callable = jax.lax.scan,
) -> Array:
    """G[t] = r[t] + gamma * G[t + 1], within each episode.

    Where the data stops but the episode does not, `next_values` (zero by default) is the rest.
    """
    zeros = jnp.zeros(jnp.asarray(rewards).shape)
    continues, rest = _arrays(
        _continues(terminated, truncated), zeros if next_values is None else next_values
    )
    terms = td_residuals(rewards, zeros, jnp.where(continues, 0.0, rest), terminated, gamma=gamma)
    return discounted_sum(terms, jnp.where(continues, gamma, 0.0), scan)


def k_step_advantages(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    k: int,
) -> Array:
    """A[t] = sum over l < k of gamma^l * delta[t + l], stopping at an episode's or the data's end."""
    chex.assert_scalar_positive(k)
    residuals = td_residuals(rewards, values, next_values, terminated, gamma=gamma)
    discounts = jnp.where(_continues(terminated, truncated), gamma, 0.0)

    def one_step_more(_: int, advantages: Array) -> Array:
        return residuals + discounts * jnp.roll(advantages, -1, axis=0)

    return jax.lax.fori_loop(1, min(k, len(residuals)), one_step_more, residuals)


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
    scan: Callable = jax.lax.scan,
) -> Array:
    """A[t] = sum over l of (gamma * lambda)^l * delta[t + l] (Schulman et al. 2016, eq. 16)."""
    residuals = td_residuals(rewards, values, next_values, terminated, gamma=gamma)
    discounts = jnp.where(_continues(terminated, truncated), gamma * gae_lambda, 0.0)
    return discounted_sum(residuals, discounts, scan)


def _continues(terminated: ArrayLike, truncated: ArrayLike) -> Array:
    """Whether row t + 1 exists and belongs to the same episode."""
    return (~jnp.logical_or(*_arrays(terminated, truncated))).at[-1].set(False)


def _arrays(*values: ArrayLike) -> list[Array]:
    arrays = [jnp.asarray(value) for value in values]
    chex.assert_equal_shape(arrays)
    return arrays
