"""The default actor-critic network, and the settings that shape it."""

import contextlib
from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Params
from jaxrl.envs.nested_spaces import leaf_spaces
from jaxrl.envs.spaces import Box, Discrete, Nested, Space, action_example, check_spaces, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks.distributions import MultiCategorical, SquashedGaussian
from jaxrl.networks.heads import CategoricalHead, GaussianHead, MultiCategoricalHead, StateDependentHead
from jaxrl.networks.torsos import CNN, MLP, NATURE_CHANNELS, NATURE_WINDOWS, NestedCNN, dense, is_image
from jaxrl.settings import Settings
from jaxrl.settings.shared import ActorCriticSettings, ActorSettings, TorsoSettings

_BOUNDED = SquashedGaussian, distrax.Transformed, distrax.Beta, distrax.Uniform, distrax.Deterministic


class Actor(nn.Module):
    """One observation to a distribution over actions."""

    torso: nn.Module
    head: nn.Module

    def __call__(self, observation: Array) -> distrax.Distribution:
        return self.head(self.torso(observation))


class ActorCritic(nn.Module):
    """One observation to (distribution, value). With no `critic_torso`, both read `torso`."""

    torso: nn.Module
    head: nn.Module
    critic_torso: nn.Module | None = None

    @nn.compact
    def __call__(self, observation: Array) -> tuple[distrax.Distribution, Array]:
        features = self.torso(observation)
        critic_features = self.critic_torso(observation) if self.critic_torso else features
        return self.head(features), dense(1, gain=1.0)(critic_features)[0]


class QCritic(nn.Module):
    """One observation and one continuous action to their value. An `encoder` reads images first."""

    torso: nn.Module
    encoder: nn.Module | None = None

    @nn.compact
    def __call__(self, observation: Array, action: Array) -> Array:
        seen = self.encoder(observation) if self.encoder else observation.reshape(-1)
        return dense(1, gain=1.0)(self.torso(jnp.concatenate([seen, action])))[0]


def make_torso(observation_space: Space, settings: TorsoSettings) -> nn.Module:
    if settings.torso == "mlp":
        return MLP(settings.hidden_sizes, settings.activation, settings.layer_norm, settings.precision)
    parts = [encoded_example(space) for space in leaf_spaces(observation_space)]
    if not any(map(is_image, parts)):
        shapes = " and ".join(str(part.shape) for part in parts)
        raise ConfigError(f"torso={settings.torso!r} needs images, but the observations have shape {shapes}.")
    is_natures = settings.torso == "nature"
    layers = (
        NATURE_CHANNELS if is_natures else settings.channels,
        settings.hidden_sizes,
        settings.activation,
        settings.layer_norm,
        settings.precision,
        settings.channel_axis,
        NATURE_WINDOWS if is_natures else (),
    )
    return NestedCNN(observation_space, *layers) if isinstance(observation_space, Nested) else CNN(*layers)


def make_head(action_space: Space, settings: ActorSettings, gaussian: type = GaussianHead) -> nn.Module:
    """The head for these actions. `gaussian` is its class for continuous ones without gSDE."""
    if isinstance(action_space, Discrete):
        return CategoricalHead(action_space.n)
    if not isinstance(action_space, Box):
        return MultiCategoricalHead(action_space.sizes)
    if settings.gsde:
        return StateDependentHead(action_space.size, settings.initial_log_std, settings.gsde_period)
    return gaussian(action_space.size, settings.initial_log_std)


def make_actor_critic(
    observation_space: Space, action_space: Space, settings: ActorCriticSettings
) -> ActorCritic:
    check_spaces(observation_space, action_space)
    return ActorCritic(
        torso=make_torso(observation_space, settings),
        head=make_head(action_space, settings),
        critic_torso=None if settings.shared_torso else make_torso(observation_space, settings),
    )


def make_q_critic(observation_space: Space, settings: TorsoSettings) -> QCritic:
    dense_layers = make_torso(observation_space, settings.replace(torso="mlp"))
    if settings.torso == "mlp":
        return QCritic(dense_layers)
    return QCritic(dense_layers, make_torso(observation_space, settings.replace(hidden_sizes=())))


def unused_network_settings(
    settings: Settings, action_space: Space, network: nn.Module | None, **facts: object
) -> dict[str, str]:
    """The settings that would change nothing, with the reason for each. `network` is a user's own."""
    builds = dict.fromkeys(("builds_torso", "builds_head"), network is None)
    return settings.without_effect(continuous=isinstance(action_space, Box), **builds | facts)


def init_params(network: nn.Module, key: Array, observation_space: Space) -> Params:
    return dict(network.init(key, jnp.zeros(encoded_example(observation_space).shape, jnp.float32)))


def bounds_its_actions(network: nn.Module, observation_space: Space) -> bool:
    """Whether a user's network gives a kind of distribution whose samples have bounds."""
    kinds = []

    def look() -> None:
        output = network.init_with_output(
            jax.random.key(0), jnp.zeros(encoded_example(observation_space).shape)
        )[0]
        distribution = output[0] if isinstance(output, tuple) else output
        kinds.append(
            type(distribution.distribution if isinstance(distribution, distrax.Independent) else distribution)
        )

    # `check_network` explains a network that cannot be called.
    with contextlib.suppress(Exception):
        jax.eval_shape(look)
    return any(kind in _BOUNDED for kind in kinds)


def check_network(
    network: nn.Module,
    observation_space: Space,
    action_space: Space,
    *,
    with_value: bool,
    with_memory: bool = False,
    kind: type | None = None,
) -> None:
    """Raise a `ConfigError` unless a user's network has the outputs that a learner needs.

    `kind` is the class that its distribution must have, if the learner takes only one.
    """
    check_spaces(observation_space, action_space)
    action_shape = action_example(action_space).shape
    sizes = None if isinstance(action_space, Box | Discrete) else action_space.sizes
    kind = kind or (MultiCategorical if sizes else None)
    wanted = f"a {kind.__name__ if kind else 'distrax'} distribution over actions of shape {action_shape}"
    if with_value:
        wanted = f"a pair: {wanted}, and a scalar value"
    advice = f"network= must be a Flax module that maps one observation to {wanted}"

    def check(key: Array) -> None:
        params = init_params(network, key, observation_space)
        output: Any = network.apply(params, jnp.zeros(encoded_example(observation_space).shape))
        output = output[:2] if with_memory else output
        distribution, value = output if with_value else (output, 0.0)
        shapes = distribution.batch_shape, distribution.event_shape, jnp.size(value)
        if shapes != ((), action_shape, 1):
            raise ValueError("batch shape {}, event shape {} and {} values".format(*shapes))
        choices = getattr(distribution, "num_categories", None), getattr(distribution, "sizes", None)
        if choices != (getattr(action_space, "n", None), sizes):
            raise ValueError(f"a {type(distribution).__name__} that does not fit {action_space}")
        if kind and not isinstance(distribution, kind):
            raise ValueError(f"a {type(distribution).__name__}")
        distribution.mode()
        if set(params) - {"params"}:
            raise ValueError(f"variables that are not parameters: {sorted(set(params) - {'params'})}")

    try:
        jax.eval_shape(lambda: check(jax.random.key(0)))
    except Exception as error:
        raise ConfigError(f"{advice}. It gave: {error}") from error
