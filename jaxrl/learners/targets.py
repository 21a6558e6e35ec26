"""Regression of action values on bootstrapped targets, which every value-based learner does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import distrax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.collectors.base import Metrics
from jaxrl.collectors.replay import Transitions
from jaxrl.learners.optimizers import OptimizerSettings
from jaxrl.networks.actor_critic import TorsoSettings
from jaxrl.networks.torsos import Activation
from jaxrl.settings import setting


class TargetSettings(TorsoSettings, OptimizerSettings):
    activation: Activation = "relu"
    learning_rate: float = 1e-3
    gamma: float = setting(0.99, "Discount per step.", at_least=0, at_most=1)
    huber_delta: float | None = setting(None, "Error beyond which the loss grows linearly.", above=0)


class TargetSample(NamedTuple):
    """One step as a loss sees it. `target` is what the value of `action` should have been."""

    observation: Array
    action: Array
    target: Array


TargetLoss = Callable[[distrax.Distribution, Array, TargetSample, Any], tuple[Array, Metrics]]


def td_loss(
    distribution: distrax.Distribution, value: Array, sample: TargetSample, settings: TargetSettings
) -> tuple[Array, Metrics]:
    """(Q(s, a) - target)^2 for one sample and one critic."""
    chex.assert_equal_shape([value, sample.target])
    if settings.huber_delta is None:
        return jnp.square(value - sample.target), {"q_value": value}
    return 2 * optax.huber_loss(value, sample.target, delta=settings.huber_delta), {"q_value": value}


def bootstrap(batch: Transitions, next_value: Array, gamma: Array) -> Array:
    """reward + gamma^length * next_value, where nothing follows a termination."""
    chex.assert_equal_shape([batch.reward, next_value])
    discount = gamma if batch.length is None else gamma**batch.length
    return batch.reward + jnp.where(batch.terminated, 0.0, discount * next_value)
