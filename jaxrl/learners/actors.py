"""The policy network of a learner that moves the actor on its own: TRPO and CEM."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
import jax
from jax import Array

from jaxrl.envs.spaces import Space, check_spaces, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks.actor_critic import (
    Actor,
    ActorSettings,
    check_network,
    init_params,
    make_head,
    make_torso,
    unused_network_settings,
)
from jaxrl.networks.masks import apply_network


class ChosenActor(NamedTuple):
    network: nn.Module
    distribution: Callable[[Any, Array], distrax.Distribution]
    """(params, one stored observation) -> distribution."""
    has_value: bool
    unused: dict[str, str]


def choose_actor(
    observation_space: Space, action_space: Space, settings: ActorSettings, network: nn.Module | None
) -> ChosenActor:
    """The default actor, or a user's `network` that gives a distribution or (distribution, value)."""
    check_spaces(observation_space, action_space)
    has_value, module = False, network
    if module is None:
        module = Actor(make_torso(observation_space, settings), make_head(action_space, settings))
    else:
        try:
            check_network(module, observation_space, action_space, with_value=True)
            has_value = True
        except ConfigError:
            check_network(module, observation_space, action_space, with_value=False)

    def distribution(params: Any, observation: Array) -> distrax.Distribution:
        output = apply_network(module, params, observation_space, observation)
        return output[0] if has_value else output

    unused = unused_network_settings(settings, action_space, network)
    return ChosenActor(module, distribution, has_value, unused)


def check_kl(actor: ChosenActor, observation_space: Space) -> None:
    """Raise a `ConfigError` unless the actor's distribution has a KL divergence and an entropy."""

    def check(observation: Array) -> Any:
        params = init_params(actor.network, jax.random.key(0), observation_space)
        distribution = actor.distribution(params, observation)
        return distribution.kl_divergence(distribution), distribution.entropy()

    try:
        jax.eval_shape(check, encoded_example(observation_space))
    except Exception as error:
        raise ConfigError(
            f"TRPO needs a distribution with an exact KL and entropy. It gave: {error}"
        ) from error
