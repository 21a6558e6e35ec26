"""Truncated quantile critics (Kuznetsov et al. 2020): SAC on distributions of returns, without their top."""

import flax.linen as nn
import jax.numpy as jnp
import optax

import jaxrl


class TQCSettings(jaxrl.sac.settings_class):
    num_quantiles: int = jaxrl.setting(25, "Outputs of each critic.", at_least=2)
    dropped: int = jaxrl.setting(2, "The largest quantiles left out of a target, per critic.", at_least=0)
    num_critics: int = 5
    layer_norm: bool = False
    huber_delta: float = 1.0
    actor_objective = "mean"


class QuantileCritic(nn.Module):
    torso: nn.Module
    num_quantiles: int

    @nn.compact
    def __call__(self, observation, action):
        return nn.Dense(self.num_quantiles)(self.torso(jnp.concatenate([observation.ravel(), action])))


def truncated(quantiles, settings):
    """The atoms of all target critics, pooled, without the largest."""
    return jnp.sort(quantiles.ravel())[: settings.num_critics * (settings.num_quantiles - settings.dropped)]


def quantile_loss(distribution, quantiles, sample, settings):
    levels = (jnp.arange(len(quantiles)) + 0.5) / len(quantiles)
    errors = sample.target[None, :] - quantiles[:, None]
    weights = jnp.abs(levels[:, None] - (errors < 0))
    loss = weights * optax.huber_loss(errors, delta=settings.huber_delta)
    return loss.mean(), {"q_value": quantiles.mean()}


@jaxrl.algorithm(TQCSettings)
def tqc(env, settings):
    torso = jaxrl.networks.MLP(settings.hidden_sizes, settings.activation, settings.layer_norm)
    critic = QuantileCritic(torso, settings.num_quantiles)
    return jaxrl.sac.build(env, settings, critic=critic, target=truncated, loss=quantile_loss)
