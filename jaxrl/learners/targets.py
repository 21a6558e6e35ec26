"""Regression of action values on bootstrapped targets, which every value-based learner does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import distrax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.batches import Metrics, Transitions
from jaxrl.settings.shared import TargetSettings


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


def bootstrap(step: Transitions, next_value: Array, gamma: Array | float) -> TargetSample:
    """One step, with the target reward + gamma^length * next_value. Nothing follows a termination."""
    discount = gamma if step.length is None else gamma**step.length
    target = step.reward + jnp.where(step.terminated, 0.0, discount * next_value)
    return TargetSample(step.observation, step.action, target)
