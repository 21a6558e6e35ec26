"""Per-sample terms of the policy-gradient losses. Arguments of one call share one shape."""

import chex
import distrax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def clipped_surrogate(ratio: Array, advantage: Array, *, clip_range: ArrayLike) -> Array:
    """min(r A, clip(r, 1 - e, 1 + e) A), to be maximised (Schulman et al. 2017, eq. 7)."""
    chex.assert_equal_shape([ratio, advantage])
    clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratio * advantage, clipped * advantage)


def value_loss(
    value: Array, target: Array, *, old_value: Array | None = None, clip_range: ArrayLike | None = None
) -> Array:
    """(V - target)^2 / 2. With `clip_range`, the worse of that and the same for V kept near `old_value`."""
    chex.assert_equal_shape([value, target])
    error = jnp.square(value - target)
    if clip_range is None:
        return 0.5 * error
    if old_value is None:
        raise ValueError("clip_range needs old_value, the value that it clips around.")
    chex.assert_equal_shape([value, old_value])
    clipped = jnp.clip(value, old_value - clip_range, old_value + clip_range)
    return 0.5 * jnp.maximum(error, jnp.square(clipped - target))


def entropy_bonus(distribution: distrax.Distribution, *, coefficient: ArrayLike) -> Array:
    """coefficient * H(distribution), to be maximised."""
    return coefficient * distribution.entropy()


def approximate_kl(log_ratio: Array) -> Array:
    """r - 1 - log r: never negative, and its mean under the old policy is KL(old || new)."""
    return jnp.maximum(jnp.exp(log_ratio) - 1 - log_ratio, 0.0)


def explained_variance(values: Array, targets: Array) -> Array:
    """1 - Var(targets - values) / Var(targets) over the whole batch; 0 for constant targets."""
    chex.assert_equal_shape([values, targets])
    variance = _variance(targets)
    varies = variance > 1e-12
    return jnp.where(varies, 1 - _variance(targets - values) / jnp.where(varies, variance, 1.0), 0.0)


def _variance(values: Array) -> Array:
    """In one pass. Measuring from one of the values keeps a large mean from swamping the spread."""
    offsets = values - values.ravel()[0]
    return jnp.square(offsets).mean() - jnp.square(offsets.mean())
