"""The distributions over actions that distrax lacks. Each describes one observation's action."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Keeps gSDE's log-probability finite where every feature is zero.
_VARIANCE_FLOOR = 1e-6


class StateDependentGaussian(distrax.Independent):
    """gSDE (Raffin et al. 2021): mean + features @ W, where W[i, j] ~ N(0, weight_std[i, j]^2).

    Over draws of W, action j has variance sum_i (features[i] * weight_std[i, j])^2. A collector
    holds W for `period` steps.
    """

    def __init__(self, mean: Array, features: Array, weight_std: Array, period: int):
        variance = jnp.square(features) @ jnp.square(weight_std) + _VARIANCE_FLOOR
        super().__init__(distrax.Normal(mean, jnp.sqrt(variance)), 1)
        self.features, self.weight_std, self.period = features, weight_std, period

    def with_weights_from(self, seed: Array) -> Array:
        """The action under the W that the integer `seed` stands for."""
        unit = jax.random.normal(jax.random.key(seed), self.weight_std.shape, jnp.float32)
        return self.mean() + self.features @ (self.weight_std * unit)


class CorrelatedGaussian(distrax.Independent):
    """A diagonal Gaussian whose noise has this `correlation` from one step to the next."""

    def __init__(self, mean: Array, std: Array, correlation: Array):
        super().__init__(distrax.Normal(mean, std), 1)
        self.correlation = correlation


class SquashedGaussian(distrax.Distribution):
    """tanh of a diagonal Gaussian (Haarnoja et al. 2018, appendix C)."""

    def __init__(self, gaussian: distrax.Distribution):
        self.gaussian = gaussian

    @property
    def event_shape(self) -> Any:
        return self.gaussian.event_shape

    @property
    def batch_shape(self) -> Any:
        return self.gaussian.batch_shape

    def mode(self) -> Array:
        """The greedy action, which is the squashed mean."""
        return jnp.tanh(self.gaussian.mean())

    def reparameterize(self, noise: Array) -> tuple[Array, Array]:
        """The action for standard normal `noise`, and its log-probability."""
        unsquashed = self.gaussian.mean() + self.gaussian.stddev() * noise
        return jnp.tanh(unsquashed), self.log_prob_before_tanh(unsquashed)

    def log_prob_before_tanh(self, unsquashed: Array) -> Array:
        """The log-probability of tanh(u), from u. It stays exact where tanh has rounded to 1."""
        log_slope = 2 * (jnp.log(2.0) - unsquashed - jax.nn.softplus(-2 * unsquashed))
        return self.gaussian.log_prob(unsquashed) - log_slope.sum(-1)

    def log_prob(self, value: Any) -> Array:
        """For a stored action. Beyond 1 - 1e-6 its pre-image is lost, so it is scored as that."""
        return self.log_prob_before_tanh(jnp.arctanh(jnp.clip(value, -1 + 1e-6, 1 - 1e-6)))

    def _sample_n(self, key: Any, n: int) -> Array:
        return self._sample_n_and_log_prob(key, n)[0]

    def _sample_n_and_log_prob(self, key: Any, n: int) -> tuple[Array, Array]:
        noise = jax.random.normal(key, (n, *self.batch_shape, *self.event_shape), jnp.float32)
        return jax.vmap(self.reparameterize)(noise)


class EpsilonGreedy(distrax.Categorical):
    """The best action or, with probability `epsilon`, any whose preference is not -inf."""

    def __init__(self, preferences: Array, epsilon: Any):
        allowed = preferences != -jnp.inf
        uniform = allowed / allowed.sum(-1, keepdims=True)
        super().__init__(probs=(1 - epsilon) * distrax.Greedy(preferences).probs + epsilon * uniform)
        self.preferences, self.epsilon = preferences, epsilon

    def mode(self) -> Array:
        """The best action, even at epsilon = 1."""
        return jnp.argmax(self.preferences, axis=-1).astype(jnp.int32)


class MultiCategorical(distrax.Independent):
    """Independent choices, the i-th among `sizes[i]` values. Their `logits` lie end to end."""

    def __init__(self, logits: Array, sizes: tuple[int, ...]):
        if logits.shape != (sum(sizes),):
            raise ValueError(f"sizes {sizes} need logits of shape {(sum(sizes),)}, not {logits.shape}")
        self.flat_logits, self.sizes = logits, tuple(sizes)
        super().__init__(distrax.Categorical(logits=self.by_entry(logits, -jnp.inf)), 1)

    def by_entry(self, flat: Array, padding: Any) -> Array:
        """One row for each choice, padded to the longest."""
        if len(set(self.sizes)) == 1:
            return flat.reshape(len(self.sizes), -1)
        rows = jnp.split(flat, np.cumsum(self.sizes)[:-1])
        longest = max(self.sizes)
        return jnp.stack([jnp.pad(row, (0, longest - len(row)), constant_values=padding) for row in rows])

    def flatten(self, rows: Array) -> Array:
        """The inverse of `by_entry`."""
        if len(set(self.sizes)) == 1:
            return rows.ravel()
        return jnp.concatenate([row[:size] for row, size in zip(rows, self.sizes, strict=True)])
