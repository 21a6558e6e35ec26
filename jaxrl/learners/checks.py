"""Early, clear errors for a user's own batches, losses and action spaces."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.collectors.replay import Transitions
from jaxrl.collectors.rollout import Rollout
from jaxrl.envs.spaces import Box, Discrete, Space, action_example, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks.actor_critic import init_params
from jaxrl.networks.masks import apply_network
from jaxrl.settings import Settings


def check_rollout(batch: Rollout, observation_space: Space, action_space: Space) -> None:
    _check_steps(batch, ("num_steps", "num_envs"), observation_space, action_space)


def check_transitions(batch: Transitions, observation_space: Space, action_space: Space) -> None:
    if not isinstance(batch, Transitions):
        raise ConfigError(f"The batch must be a Transitions, but is a {type(batch).__name__}.")
    _check_steps(batch, ("gradient_steps", "batch_size"), observation_space, action_space)


def _check_steps(batch: Any, axes: tuple[str, str], observation_space: Space, action_space: Space) -> None:
    observation, action = encoded_example(observation_space).shape, action_example(action_space).shape
    own = {"observation": observation, "next_observation": observation, "action": action}
    names = [name for name in ("reward", *batch._fields) if getattr(batch, name) is not None]
    check_shapes(batch, **{name: (*axes, *own.get(name, ())) for name in names})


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


def check_minibatches(size: int, num_minibatches: int) -> None:
    if size % num_minibatches:
        raise ConfigError(
            f"num_minibatches ({num_minibatches}) must divide the batch of {size} steps "
            "(num_envs * num_steps)."
        )


def check_loss(
    loss: Callable[..., Any],
    sample_class: Any,
    network: nn.Module,
    observation_space: Space,
    action_space: Space,
    settings: Settings,
) -> None:
    """Raise a `ConfigError` unless `loss` runs on `network`, and gives a scalar and scalar metrics.

    The fields of `sample_class` are an observation, an action, and then numbers.
    """

    def check(observation: Array, action: Array) -> None:
        params = init_params(network, jax.random.key(0), observation_space)
        output, number = apply_network(network, params, observation_space, observation), jnp.zeros(())
        sample = sample_class(observation, action, *[number] * (len(sample_class._fields) - 2))
        result = loss(output[0] if isinstance(output, tuple) else output, number, sample, settings.traced())
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        if not is_pair or any(jnp.ndim(number) for number in (result[0], *result[1].values())):
            raise ValueError(f"it returned arrays of shapes {jax.tree.map(jnp.shape, result)}")

    try:
        jax.eval_shape(check, encoded_example(observation_space), action_example(action_space))
    except Exception as error:
        raise ConfigError(
            f"The loss must map (distribution, value, {sample_class.__name__}, settings) for one sample to a "
            f"scalar and a dict of scalars. On this network: {type(error).__name__}: {error}"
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
