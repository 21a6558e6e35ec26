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
from jaxrl.envs.spaces import Space, action_example, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks.masks import apply_network
from jaxrl.settings import Settings, setting

Forward = Callable[[Any, Array], tuple[distrax.Distribution, Array]]


class AdvantageSettings(Settings):
    gamma: float = setting(0.99, "Discount per step.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.95, "0 is one-step TD, 1 is Monte Carlo.", at_least=0, at_most=1)
    normalize_advantages: bool = setting(True, "Standardise advantages in each minibatch.")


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


def check_rollout(batch: Rollout, observation_space: Space, action_space: Space) -> None:
    """Raise a `ConfigError` that names the first field with the wrong shape."""
    steps = "num_steps", "num_envs"
    observation = *steps, *encoded_example(observation_space).shape
    check_shapes(
        batch,
        reward=steps,
        observation=observation,
        action=(*steps, *action_example(action_space).shape),
        terminated=steps,
        truncated=steps,
        next_observation=observation,
    )


def check_shapes(batch: Any, **shapes: tuple[int | str, ...]) -> None:
    """Raise a `ConfigError` for a field of the wrong shape. The first field sets the named sizes."""
    first, axes = next(iter(shapes.items()))
    if len(found := jnp.shape(getattr(batch, first))) != len(axes):
        raise ConfigError(f"batch.{first} must be [{', '.join(map(str, axes))}], but has shape {found}.")
    sizes: dict[Any, int] = {axis: n for axis, n in zip(axes, found, strict=True) if isinstance(axis, str)}
    for name, axes in shapes.items():
        wanted, found = tuple(sizes.get(axis, axis) for axis in axes), jnp.shape(getattr(batch, name))
        if found != wanted:
            raise ConfigError(f"batch.{name} must have shape {wanted}, but has {found}.")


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
