"""Advantage actor-critic (Mnih et al. 2016, synchronous): PPO's loop, one plain gradient step long."""

from typing import Any

import distrax
import flax.linen as nn
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.learners.advantages import Sample
from jaxrl.learners.base import Learner
from jaxrl.learners.optimizers import OptimizerLike, rmsprop
from jaxrl.learners.ppo import EpochSettings, Loss, ppo


class A2CSettings(EpochSettings):
    num_epochs: int = 1
    num_minibatches: int = 1
    learning_rate: float = 2e-3
    entropy_coefficient: float = 0.0
    gae_lambda: float = 1.0
    normalize_advantages: bool = False


def a2c_loss(
    distribution: distrax.Distribution, value: Array, sample: Sample, settings: A2CSettings
) -> tuple[Array, Metrics]:
    policy_loss = -distribution.log_prob(sample.action) * sample.advantage
    value_loss = ops.value_loss(value, sample.target)
    bonus = ops.entropy_bonus(distribution, coefficient=settings.entropy_coefficient)
    return policy_loss + settings.value_coefficient * value_loss - bonus, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": distribution.entropy(),
    }


def a2c(
    observation_space: Any,
    action_space: Any,
    settings: A2CSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = rmsprop,
    loss: Loss = a2c_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches that were collected with its current parameters."""
    parts: Any = {"network": network, "optimizer": optimizer, "loss": loss}
    return ppo(observation_space, action_space, settings or A2CSettings(), **parts, **changes)
