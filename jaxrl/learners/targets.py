"""Regression of action values on bootstrapped targets, which every value-based learner does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.collectors.base import Metrics
from jaxrl.collectors.replay import Transitions
from jaxrl.envs.spaces import Box, Discrete, Space, action_example, as_input, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.learners.optimizers import OptimizerSettings
from jaxrl.networks.actor_critic import TorsoSettings, init_params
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


def check_transitions(batch: Transitions, observation_space: Space, action_space: Space) -> None:
    """Raise a `ConfigError` that names the first field with the wrong shape."""
    if not isinstance(batch, Transitions):
        raise ConfigError(f"The batch must be a Transitions, but is a {type(batch).__name__}.")
    rows = jnp.shape(batch.reward)
    if len(rows) != 2:
        raise ConfigError(f"batch.reward must be [gradient_steps, batch_size], but has shape {rows}.")
    observation, action = encoded_example(observation_space).shape, action_example(action_space).shape
    shapes = {"observation": observation, "next_observation": observation, "action": action}
    for name, field in batch._asdict().items():
        if field is not None and jnp.shape(field) != (wanted := rows + shapes.get(name, ())):
            raise ConfigError(f"batch.{name} must have shape {wanted}, but has {jnp.shape(field)}.")


def check_loss(
    loss: TargetLoss, network: nn.Module, observation_space: Space, action_space: Space, settings: Any
) -> None:
    """Raise a `ConfigError` unless a user's `loss` gives a scalar and scalar metrics."""

    def check(observation: Array, action: Array) -> None:
        params = init_params(network, jax.random.key(0), observation_space)
        distribution: Any = network.apply(params, as_input(observation_space, observation))
        value = jnp.zeros(())
        total, metrics = loss(
            distribution, value, TargetSample(observation, action, value), settings.traced()
        )
        chex.assert_rank([total, *metrics.values()], 0)

    try:
        if loss is not td_loss:
            jax.eval_shape(check, encoded_example(observation_space), action_example(action_space))
    except Exception as error:
        raise ConfigError(
            "The loss must map (distribution, Q-value, TargetSample, settings) for one sample to a scalar "
            f"and a dict of scalars. It gave {type(error).__name__}: {error}"
        ) from error


def check_actions(action_space: Space, *, continuous: bool) -> None:
    """Raise a `ConfigError`, naming the algorithms that fit, if the actions are of the other kind."""
    if not isinstance(action_space, Box | Discrete):
        raise ConfigError(
            f"This algorithm needs {'a Box of continuous actions' if continuous else 'one Discrete action'}, "
            f"but these are {type(action_space).__name__}. Use ppo, trpo, a2c or cem."
        )
    if isinstance(action_space, Box) != continuous:
        kinds = ("continuous", "discrete") if continuous else ("discrete", "continuous")
        others = "dqn, pqn" if continuous else "sac, td3, ddpg"
        raise ConfigError(
            f"This algorithm needs {kinds[0]} actions, but these are {kinds[1]}. "
            f"Use {others}, ppo, trpo, a2c or cem."
        )
