"""Sampling in two halves, so that a rollout can draw all its noise before it starts."""

import distrax
import jax
import jax.numpy as jnp
from jax import Array


def draw_noise(distribution: distrax.Distribution, key: Array, shape: tuple[int, ...] = ()) -> Array:
    """Noise for `shape` calls of `sample_with`. Only the kind of distribution matters."""
    if type(distribution) is distrax.Categorical:
        return jax.random.gumbel(key, (*shape, distribution.num_categories), jnp.float32)
    if _is_gaussian(distribution):
        return jax.random.normal(key, (*shape, *distribution.event_shape), jnp.float32)
    return jax.random.split(key, shape)


def sample_with(distribution: distrax.Distribution, noise: Array) -> Array:
    if type(distribution) is distrax.Categorical:
        return jnp.argmax(distribution.logits + noise).astype(jnp.int32)
    if _is_gaussian(distribution):
        return distribution.mean() + distribution.stddev() * noise
    return distribution.sample(seed=noise)


def _is_gaussian(distribution: distrax.Distribution) -> bool:
    return type(distribution) is distrax.Independent and type(distribution.distribution) is distrax.Normal
