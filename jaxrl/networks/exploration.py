"""Sampling in two halves, so that a rollout can draw all its noise before it starts.

Between the halves, `recall` ties a step's noise to the step before, for gSDE and Ornstein-Uhlenbeck.
"""

from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.distributions import (
    CorrelatedGaussian,
    EpsilonGreedy,
    MultiCategorical,
    SquashedGaussian,
    StateDependentGaussian,
)

_CATEGORICAL = distrax.Categorical, EpsilonGreedy


class NoiseMemory(NamedTuple):
    """An environment's last noise, and how many steps of its episode it has taken."""

    noise: Array
    age: Array

    def after_step(self, noise: Array, ended: Array) -> "NoiseMemory":
        return NoiseMemory(noise, jnp.where(ended, 0, self.age + 1))


def draw_noise(distribution: distrax.Distribution, key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Noise for `shape` calls of `sample_with`. Only the kind of distribution matters."""
    distribution = _before_tanh(distribution)
    if type(distribution) in _CATEGORICAL:
        return jax.random.gumbel(key, (*shape, distribution.num_categories), jnp.float32)
    if isinstance(distribution, MultiCategorical):
        return draw_noise(distribution.distribution, key, (*shape, len(distribution.sizes)))
    if isinstance(distribution, StateDependentGaussian):
        # A seed stands for each matrix: the matrices of a whole rollout would not fit in memory.
        return jax.random.bits(key, shape, jnp.uint32)
    if _is_gaussian(distribution):
        return jax.random.normal(key, (*shape, *distribution.event_shape), jnp.float32)
    return jax.random.split(key, shape)


def sample_with(distribution: distrax.Distribution, noise: Array) -> Array:
    if isinstance(distribution, SquashedGaussian):
        return jnp.tanh(sample_with(distribution.gaussian, noise))
    if type(distribution) in _CATEGORICAL:
        return jnp.argmax(distribution.logits + noise, -1).astype(jnp.int32)
    if isinstance(distribution, MultiCategorical):
        return sample_with(distribution.distribution, noise)
    if isinstance(distribution, StateDependentGaussian):
        return distribution.with_weights_from(noise)
    if _is_gaussian(distribution):
        return distribution.mean() + distribution.stddev() * noise
    return distribution.sample(seed=noise)


def choose_action(distribution: distrax.Distribution, key: Array | None) -> Array:
    """A sample or, with no key, the mode."""
    return distribution.mode() if key is None else sample_with(distribution, draw_noise(distribution, key))


def start_memory(distribution: distrax.Distribution, num_envs: int) -> NoiseMemory | None:
    """Each environment's memory at an episode's start; None if every step's noise is independent."""
    if not isinstance(_before_tanh(distribution), StateDependentGaussian | CorrelatedGaussian):
        return None
    noise = jax.eval_shape(lambda: draw_noise(distribution, jax.random.key(0), (num_envs,)))
    return NoiseMemory(jnp.zeros_like(noise), jnp.zeros(num_envs, jnp.int32))


def recall(distribution: distrax.Distribution, memory: NoiseMemory, fresh: Array) -> Array:
    """One environment's noise for this step, given `fresh` noise. A new episode forgets the past."""
    distribution = _before_tanh(distribution)
    if isinstance(distribution, StateDependentGaussian):
        return jnp.where(memory.age % distribution.period == 0, fresh, memory.noise)
    # An Ornstein-Uhlenbeck process, seen once a step, whose variance stays 1.
    kept = jnp.where(memory.age == 0, 0.0, distribution.correlation)
    return kept * memory.noise + jnp.sqrt(1 - kept**2) * fresh


def _before_tanh(distribution: distrax.Distribution) -> distrax.Distribution:
    return distribution.gaussian if isinstance(distribution, SquashedGaussian) else distribution


def _is_gaussian(distribution: distrax.Distribution) -> bool:
    is_independent = type(distribution) in (distrax.Independent, CorrelatedGaussian)
    return is_independent and type(distribution.distribution) is distrax.Normal
