"""A running mean and variance that stay accurate in float32."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

# A cue that shows once in 500 steps scores over 20, and is learned less reliably if it is compressed.
_KNEE = 50.0


class Moments(NamedTuple):
    """Mean and population variance of the `count` samples seen so far."""

    mean: Array
    variance: Array
    count: Array  # type: ignore[assignment]

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance)


def init_moments(shape: tuple[int, ...] = ()) -> Moments:
    """Moments of no samples, which leave values as they are."""
    return Moments(*(jnp.full(s, v, jnp.float32) for s, v in [(shape, 0), (shape, 1), ((), 0)]))


def update_moments(moments: Moments, samples: Array) -> Moments:
    """Merge in `samples`, `[..., *shape]`, by the pairwise rule of Chan, Golub and LeVeque."""
    shape = moments.mean.shape
    chex.assert_equal(samples.shape[samples.ndim - len(shape) :], shape)
    samples = jnp.reshape(samples, (-1, *shape)).astype(jnp.float32)
    # Measured from the first sample, a constant feature is exactly zero, however large it is.
    offsets = samples - samples[:1]
    mean, variance = samples[0] + offsets.mean(0), offsets.var(0)
    count = moments.count + len(samples)
    share = len(samples) / count
    shift = mean - moments.mean
    return Moments(
        mean=jnp.where(moments.count == 0, mean, moments.mean + share * shift),
        variance=(1 - share) * (moments.variance + share * shift**2) + share * variance,
        count=count,
    )


def normalize(moments: Moments, value: Array, *, limit: float | None = None) -> Array:
    """z = (value - mean) / std for `value`, `[..., *shape]`.

    Beyond 50, its size is 50 (1 + log(|z| / 50)), so outliers stay moderate and still differ. With a
    `limit`, it is clipped to that instead.
    """
    mean, variance = (jnp.broadcast_to(x, jnp.shape(value)) for x in moments[:2])
    score = (value - mean) / jnp.sqrt(variance + 1e-8)
    if limit is not None:
        return jnp.clip(score, -limit, limit)
    return jnp.clip(score, -_KNEE, _KNEE) * (1 + jnp.log(jnp.maximum(jnp.abs(score) / _KNEE, 1.0)))
