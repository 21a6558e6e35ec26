"""From a rollout to the samples that policy-gradient losses take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Params, Rollout
from jaxrl.envs.spaces import Space
from jaxrl.networks.masks import apply_network
from jaxrl.settings.shared import AdvantageSettings


class Sample(NamedTuple):
    """One step as a loss sees it. `log_prob` and `value` are from before the update."""

    observation: Array
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array
    old_distribution: Any = None
    """In a `loss=`, a function that gives the whole distribution from before the update."""


Forward = Callable[[Params, Array], tuple[distrax.Distribution, Array]]
Loss = Callable[[distrax.Distribution, Array, Sample, Any], tuple[Array, Metrics]]


def make_forward(network: nn.Module, observation_space: Space) -> Forward:
    """(params, one stored observation) -> (distribution, scalar value)."""

    def forward(params: Params, observation: Array) -> tuple[distrax.Distribution, Array]:
        output = apply_network(network, params, observation_space, observation)
        return output[0], jnp.reshape(output[1], ())

    return forward


def estimate_advantages(
    forward: Forward, params: Params, batch: Rollout, settings: AdvantageSettings
) -> Sample:
    """Samples, `[num_steps * num_envs, ...]`, with GAE advantages and TD(lambda) targets."""

    def score(row: Rollout) -> tuple[Array, Array, Array]:
        distribution, value = forward(params, row.observation)
        return distribution.log_prob(row.action), value, forward(params, row.next_observation)[1]

    rows = batch.flatten()
    log_prob, value, next_value = settings.backend.map_rows(score, rows)
    advantage = gae_of(batch, value, next_value, settings).ravel()
    return Sample(rows.observation, rows.action, log_prob, value, advantage, advantage + value)


class Stepwise(NamedTuple):
    """How PPO reads a rollout with a network that has no memory: a row is one step."""

    forward: Forward

    def estimate_advantages(self, params: Params, batch: Rollout, settings: AdvantageSettings) -> Sample:
        return estimate_advantages(self.forward, params, batch, settings)

    def row_loss(self, loss: Callable, old_params: Params, params: Params, sample: Sample) -> tuple:
        sample = sample._replace(old_distribution=lambda: self.forward(old_params, sample.observation)[0])
        return loss(*self.forward(params, sample.observation), sample)


def gae_of(batch: Rollout, value: Array, next_value: Array, settings: AdvantageSettings) -> Array:
    values = value.reshape(batch.reward.shape), next_value.reshape(batch.reward.shape)
    numbers = {"gamma": settings.gamma, "gae_lambda": settings.gae_lambda}
    return ops.gae(
        batch.reward, *values, batch.terminated, batch.truncated, **numbers, scan=settings.backend.scan_sums
    )


def standardize(advantages: Array) -> Array:
    """Zero mean and unit variance along the last axis."""
    centred = advantages - advantages.mean(-1, keepdims=True)
    return centred / (jnp.sqrt(jnp.square(centred).mean(-1, keepdims=True)) + 1e-8)
