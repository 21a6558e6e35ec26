"""The policy network of a learner that moves the actor on its own: TRPO and CEM."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
from jax import Array

from jaxrl.envs.spaces import Space, as_input
from jaxrl.errors import ConfigError
from jaxrl.networks.actor_critic import (
    Actor,
    ActorSettings,
    check_network,
    make_head,
    make_torso,
    unused_network_settings,
)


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
        output: Any = module.apply(params, as_input(observation_space, observation))
        return output[0] if has_value else output

    unused = unused_network_settings(settings, action_space, network)
    return ChosenActor(module, distribution, has_value, unused)
