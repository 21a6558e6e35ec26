"""Flax modules that turn a feature vector into a distribution over actions."""

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.distributions import MultiCategorical, SquashedGaussian, StateDependentGaussian
from jaxrl.networks.torsos import dense

# Small output weights make the first policy the same in every state.
_OUTPUT_GAIN = 0.01


class CategoricalHead(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        return distrax.Categorical(logits=dense(self.num_actions, _OUTPUT_GAIN)(features))


class MultiCategoricalHead(nn.Module):
    """Several choices at once: MultiDiscrete, MultiBinary, or a Dict or Tuple of discrete actions."""

    sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        return MultiCategorical(dense(sum(self.sizes), _OUTPUT_GAIN)(features), self.sizes)


class GaussianHead(nn.Module):
    """A diagonal Gaussian whose spread is learned but the same in every state."""

    action_size: int
    initial_log_std: float = 0.0

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        mean = dense(self.action_size, _OUTPUT_GAIN)(features)
        initial = nn.initializers.constant(self.initial_log_std)
        log_std = self.param("log_std", initial, (self.action_size,), jnp.float32)
        return distrax.Independent(distrax.Normal(mean, jnp.exp(log_std)), 1)


class StateDependentHead(nn.Module):
    """gSDE. On features of unit size, the first standard deviation is exp(`initial_log_std`)."""

    action_size: int
    initial_log_std: float = 0.0
    period: int = 4

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        mean = dense(self.action_size, _OUTPUT_GAIN)(features)
        initial = nn.initializers.constant(self.initial_log_std)
        log_std = self.param("log_std", initial, (len(features), self.action_size), jnp.float32)
        return StateDependentGaussian(mean, features, jnp.exp(log_std) / len(features) ** 0.5, self.period)


class ConditionalGaussianHead(nn.Module):
    """A diagonal Gaussian whose spread, like its mean, is a function of the features."""

    action_size: int
    initial_log_std: float = 0.0

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        mean, log_std = jnp.split(dense(2 * self.action_size, _OUTPUT_GAIN)(features), 2)
        log_std = self.initial_log_std + jnp.clip(log_std, -20.0, 2.0)
        return distrax.Independent(distrax.Normal(mean, jnp.exp(log_std)), 1)


class SquashedHead(nn.Module):
    """Passes the samples of a Gaussian head through tanh."""

    gaussian: nn.Module

    def __call__(self, features: Array) -> distrax.Distribution:
        return SquashedGaussian(self.gaussian(features))


class DeterministicHead(nn.Module):
    action_size: int

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        action = jnp.tanh(dense(self.action_size, _OUTPUT_GAIN)(features))
        return distrax.Independent(distrax.Deterministic(action), 1)


class QHead(nn.Module):
    """The greedy choice. Its `preferences` are the actions' values."""

    num_actions: int

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        return distrax.Greedy(dense(self.num_actions, gain=1.0)(features))
