"""What DQN and PQN share: a network of action values, and epsilon-greedy exploration on a schedule."""

from typing import cast

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Metrics, Params
from jaxrl.envs.spaces import Discrete, Space, as_space, check_spaces
from jaxrl.learners.base import LearnerState
from jaxrl.learners.checks import check_actions, check_loss
from jaxrl.learners.targets import TargetLoss, TargetSample, td_loss
from jaxrl.networks import Actor, QHead, apply_network, init_params
from jaxrl.networks.actor_critic import check_network, make_torso
from jaxrl.networks.explorers import EpsilonExplorer, explorer_params
from jaxrl.settings.shared import EpsilonSettings

# What `exploration_fraction` is a share of when there is no `decay_steps`.
_DEFAULT_HORIZON = 100_000


def epsilon_at(state: LearnerState) -> Array:
    """Linear from its first value to its last, then held."""
    settings = state.settings
    horizon = _DEFAULT_HORIZON if settings.decay_steps is None else settings.decay_steps
    progress = jnp.minimum(state.steps.as_float() / (settings.exploration_fraction * horizon), 1.0)
    return settings.initial_epsilon + progress * (settings.final_epsilon - settings.initial_epsilon)


class QFunction:
    """A network that gives a `distrax.Greedy`, whose preferences are the values of the actions."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        settings: EpsilonSettings,
        own: nn.Module | None,
        loss: TargetLoss,
    ):
        self.spaces = spaces = as_space(observation_space), as_space(action_space)
        check_actions(spaces[1], continuous=False)
        check_spaces(*spaces)
        self.network = own or Actor(make_torso(spaces[0], settings), QHead(int(cast(Discrete, spaces[1]).n)))
        self.explorer = EpsilonExplorer(self.network)
        if own is not None:
            check_network(own, *spaces, with_value=False, kind=distrax.Greedy)
        if loss is not td_loss:
            check_loss(loss, TargetSample, self.network, *spaces, settings)

    def init(self, key: Array) -> Params:
        return init_params(self.network, key, self.spaces[0])

    def values(self, params: Params, observation: Array) -> Array:
        """Q(observation, a) for every a, for one stored observation. It is -inf where a mask forbids a."""
        return apply_network(self.network, params, self.spaces[0], observation).preferences

    def error(
        self, loss: TargetLoss, settings: EpsilonSettings, params: Params, sample: TargetSample
    ) -> tuple[Array, Metrics]:
        greedy = apply_network(self.network, params, self.spaces[0], sample.observation)
        return loss(greedy, value_of(sample.action, greedy.preferences), sample, settings)

    def explorer_params(self, state: LearnerState) -> Params:
        return explorer_params(state.params["q"], epsilon=epsilon_at(state))


def value_of(action: Array, values: Array) -> Array:
    """`values[action]`, as a masked sum, whose gradient needs no scatter."""
    return jnp.sum(values, where=jnp.arange(len(values)) == action)
