"""Regression of action values on bootstrapped targets, which every value-based learner does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import distrax
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.replay import Transitions
from jaxrl.envs.spaces import Box, Space, action_example, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.learners.base import LearnerState
from jaxrl.learners.optimizers import Optimizer, OptimizerSettings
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


def check_actions(action_space: Space, *, continuous: bool) -> None:
    """Raise a `ConfigError`, naming the algorithms that fit, if the actions are of the other kind."""
    if isinstance(action_space, Box) != continuous:
        kinds = ("continuous", "discrete") if continuous else ("discrete", "continuous")
        others = "dqn, pqn" if continuous else "sac, td3, ddpg"
        raise ConfigError(
            f"This algorithm needs {kinds[0]} actions, but these are {kinds[1]}. "
            f"Use {others}, ppo, trpo, a2c or cem."
        )


def improve(
    descent: Optimizer,
    state: LearnerState,
    part: str,
    loss: Callable[[Any, Any], tuple[Array, Metrics]],
    rows: Any,
) -> tuple[LearnerState, Metrics]:
    """One step of `state.params[part]` down the mean of `loss(params, row)`."""
    gradient, metrics = ops.mean_gradient(loss, state.params[part], rows)
    metrics[f"{part}_loss"] = metrics.pop("loss")
    params, optimizer_state = descent.step(
        gradient, state.params[part], state.optimizer_state[part], state.settings, state.steps
    )
    return state._replace(
        params=state.params | {part: params}, optimizer_state=state.optimizer_state | {part: optimizer_state}
    ), metrics


def follow(state: LearnerState, part: str, tau: Array) -> LearnerState:
    """Polyak averaging: the target of `part` <- tau * `part` + (1 - tau) * the target."""
    name = f"target_{part}"
    target = optax.incremental_update(state.params[part], state.params[name], tau)
    return state._replace(params=state.params | {name: target})


def start_parts(
    descent: Optimizer, params: dict[str, Any], settings: Any, *, targets: tuple[str, ...]
) -> Any:
    """(params, optimizer_state) for these named parts, with a target copy of each of `targets`."""
    copies = {f"target_{part}": jax.tree.map(jnp.copy, params[part]) for part in targets}
    return params | copies, {part: descent.init(params[part], settings) for part in params}


def repeat(step: Callable[[LearnerState, Any], Any], state: LearnerState, inputs: Any) -> Any:
    """`step(state, one of inputs) -> (state, metrics)` for each of `inputs` in turn; the mean metrics."""
    state, metrics = jax.lax.scan(step, state, inputs)
    return state, jax.tree.map(jnp.mean, metrics)
