"""Flax modules that turn a feature vector into a distribution over actions."""

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.torsos import dense

# Small output weights make the first policy the same in every state.
_OUTPUT_GAIN = 0.01


class CategoricalHead(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, features: Array) -> distrax.Distribution:
        return distrax.Categorical(logits=dense(self.num_actions, _OUTPUT_GAIN)(features))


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
