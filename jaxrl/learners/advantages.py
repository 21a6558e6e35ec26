"""From a rollout to the flat samples that on-policy losses take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.rollout import Rollout
from jaxrl.envs.spaces import Space
from jaxrl.networks.masks import apply_network
from jaxrl.settings import Settings, setting

Forward = Callable[[Any, Array], tuple[distrax.Distribution, Array]]


class AdvantageSettings(Settings):
    gamma: float = setting(0.99, "Discount per step.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.95, "0 is one-step TD, 1 is Monte Carlo.", at_least=0, at_most=1)
    normalize_advantages: bool = setting(True, "Standardise advantages.")


class Sample(NamedTuple):
    """One step as a loss sees it. `log_prob` and `value` are from before the update."""

    observation: Array
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array


def make_forward(network: nn.Module, observation_space: Space) -> Forward:
    """(params, one stored observation) -> (distribution, scalar value)."""

    def forward(params: Any, observation: Array) -> tuple[distrax.Distribution, Array]:
        output = apply_network(network, params, observation_space, observation)
        return output[0], jnp.reshape(output[1], ())

    return forward


def estimate_advantages(forward: Forward, params: Any, batch: Rollout, settings: AdvantageSettings) -> Sample:
    """Samples, `[num_steps * num_envs, ...]`, with GAE advantages and TD(lambda) targets."""
    rows = jax.tree.map(lambda leaf: jnp.asarray(leaf).reshape(-1, *leaf.shape[2:]), batch)

    def score(row: Rollout) -> tuple[Array, Array, Array]:
        distribution, value = forward(params, row.observation)
        return distribution.log_prob(row.action), value, forward(params, row.next_observation)[1]

    log_prob, value, next_value = ops.map_rows(score, rows)
    advantage = gae_of(batch, value, next_value, settings).ravel()
    return Sample(rows.observation, rows.action, log_prob, value, advantage, advantage + value)


def gae_of(batch: Rollout, value: Array, next_value: Array, settings: AdvantageSettings) -> Array:
    return ops.gae(
        batch.reward,
        value.reshape(batch.reward.shape),
        next_value.reshape(batch.reward.shape),
        batch.terminated,
        batch.truncated,
        gamma=settings.gamma,
        gae_lambda=settings.gae_lambda,
    )


def standardize(advantages: Array) -> Array:
    """Zero mean and unit variance along the last axis."""
    centred = advantages - advantages.mean(-1, keepdims=True)
    return centred / (jnp.sqrt(jnp.square(centred).mean(-1, keepdims=True)) + 1e-8)
