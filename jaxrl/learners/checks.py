"""Early, clear errors for a user's own batches, losses and action spaces."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import RecurrentRollout, Transitions
from jaxrl.envs.spaces import Box, Discrete, Space, action_example, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks import RecurrentActorCritic, apply_network, init_params
from jaxrl.settings import Settings
from jaxrl.settings.shared import CriticSettings, EpochSettings


def check_rollout(
    observation_space: Space, action_space: Space, settings: EpochSettings, network: nn.Module, batch: Any
) -> None:
    recurrent = isinstance(network, RecurrentActorCritic)
    if recurrent != isinstance(batch, RecurrentRollout):
        wanted = "RecurrentRollout" if recurrent else "Rollout"
        raise ConfigError(f"This network learns from a {wanted}, but the batch is a {type(batch).__name__}.")
    steps = batch.steps if recurrent else batch
    _check_steps(steps, ("num_steps", "num_envs"), observation_space, action_space)
    if recurrent:
        if jnp.shape(batch.memory) != (shape := jnp.shape(steps.reward)[1:] + network.memory_shape):
            raise ConfigError(f"batch.memory must have shape {shape}, but has {jnp.shape(batch.memory)}.")
        check_sequences(len(batch.memory), settings)
    settings.check_batch(steps.reward.size)


def check_sequences(num_envs: int, settings: EpochSettings) -> None:
    if num_envs % settings.num_minibatches:
        raise ConfigError(
            f"A GRU learns from whole sequences, so num_minibatches ({settings.num_minibatches}) "
            f"must divide num_envs ({num_envs})."
        )


def check_transitions(
    observation_space: Space, action_space: Space, settings: Settings, batch: Transitions
) -> None:
    if not isinstance(batch, Transitions):
        raise ConfigError(f"The batch must be a Transitions, but is a {type(batch).__name__}.")
    _check_steps(batch, ("gradient_steps", "batch_size"), observation_space, action_space)
    if isinstance(settings, CriticSettings):
        settings.check_cycles(len(batch.reward))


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


def check_loss(
    loss: Callable[..., Any],
    sample_class: Any,
    network: nn.Module,
    observation_space: Space,
    action_space: Space,
    settings: Settings,
    **shapes: tuple[int, ...],
) -> None:
    """Raise a `ConfigError` unless `loss` runs on `network`, and gives a scalar and scalar metrics.

    The value and the sample's fields are numbers, but for the observation, the action and those in `shapes`.
    """

    def check(observation: Array, action: Array) -> None:
        params = init_params(network, jax.random.key(0), observation_space)
        output = apply_network(network, params, observation_space, observation)
        distribution = output[0] if isinstance(output, tuple) else output
        known = {"observation": observation, "action": action, "old_distribution": lambda: distribution}
        value, *fields = (
            known.get(x, jnp.zeros(shapes.get(x, ()))) for x in ("value", *sample_class._fields)
        )
        result = loss(distribution, value, sample_class(*fields), settings.traced())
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
