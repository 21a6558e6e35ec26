"""Advantage actor-critic (Mnih et al. 2016, synchronous): PPO's loop, one plain gradient step long."""

from typing import Any

import distrax
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics
from jaxrl.envs.spaces import Space
from jaxrl.learners.advantages import Sample
from jaxrl.learners.base import Learner
from jaxrl.learners.optimizers import rmsprop
from jaxrl.learners.ppo import ppo
from jaxrl.settings import shared


class A2CSettings(shared.PolicyGradientSettings):
    value_coefficient: float = 0.5
    entropy_coefficient: float = 0.002
    gamma: float = 0.99
    gae_lambda: float = 0.9
    normalize_advantages: bool = False
    scale_steps: float | None = 50_000.0
    num_epochs: int = 1
    num_minibatches: int = 1
    target_kl: float | None = None
    learning_rate: float = 2e-3
    max_grad_norm: float | None = None
    decay_steps: float | None = None
    final_rate_fraction: float = 0.05
    torso: shared.Torso = "mlp"
    hidden_sizes: tuple[int, ...] = (64, 64)
    channels: tuple[int, ...] = (16,)
    channel_axis: shared.ChannelAxis = "auto"
    activation: shared.Activation = "tanh"
    layer_norm: bool = True
    precision: shared.Precision = "default"
    shared_torso: bool = False
    initial_log_std: float = -0.5
    gsde: bool = False
    gsde_period: int = 4
    recurrent: bool = False
    gru_size: int = 64


class A2C(A2CSettings, shared.SoftBoundsSettings, shared.RolloutSettings):
    num_envs: int = 16
    num_steps: int = 8
    normalize_observations: bool = True
    observation_clip: float | None = None
    normalize_rewards: bool = True
    reward_clip: float | None = None
    soft_bounds: bool = True

    def check(self) -> None:
        self.check_batch(self.num_envs * self.num_steps)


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
    observation_space: Space, action_space: Space, settings: A2CSettings | None = None, **options: Any
) -> Learner:
    """`ppo`, with RMSProp and `a2c_loss` as the default `optimizer` and `loss`."""
    parts: dict[str, Any] = {"optimizer": rmsprop, "loss": a2c_loss}
    return ppo(observation_space, action_space, settings or A2CSettings(), **parts | options)
