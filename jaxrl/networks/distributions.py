"""The distributions over actions that distrax lacks. Each describes one observation's action."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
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


class EpsilonGreedy(distrax.EpsilonGreedy):
    """distrax's, but its mode is the best action even at epsilon = 1."""

    def mode(self) -> Array:
        return jnp.argmax(self.preferences, axis=-1).astype(jnp.int32)
