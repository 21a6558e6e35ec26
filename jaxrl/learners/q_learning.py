"""What DQN and PQN share: a network of action values, and epsilon-greedy exploration on a schedule."""

from typing import Any

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.collectors.base import Metrics
from jaxrl.envs.spaces import as_space, check_spaces
from jaxrl.learners.base import Learner, LearnerState, Update, make_learner
from jaxrl.learners.checks import check_actions, check_loss
from jaxrl.learners.optimizers import Optimizer
from jaxrl.learners.targets import TargetLoss, TargetSample, TargetSettings, td_loss
from jaxrl.networks.actor_critic import Actor, check_network, init_params, make_torso, unused_network_settings
from jaxrl.networks.explorers import EpsilonExplorer, explorer_params
from jaxrl.networks.heads import QHead
from jaxrl.networks.masks import apply_network
from jaxrl.settings import setting

# What `exploration_fraction` is a share of when there is no `decay_steps`.
_DEFAULT_HORIZON = 100_000


class QSettings(TargetSettings):
    max_grad_norm: float | None = None
    initial_epsilon: float = setting(1.0, "First chance of a random action.", at_least=0, at_most=1)
    final_epsilon: float = setting(0.05, "Last chance of a random action.", at_least=0, at_most=1)
    exploration_fraction: float = setting(0.2, "Share of `decay_steps` over which epsilon falls.", above=0)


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
        observation_space: Any,
        action_space: Any,
        settings: QSettings,
        network: nn.Module | None,
        loss: TargetLoss,
    ):
        self.observation_space, self.action_space = as_space(observation_space), as_space(action_space)
        check_actions(self.action_space, continuous=False)
        check_spaces(self.observation_space, self.action_space)
        self.unused = unused_network_settings(settings, self.action_space, network)
        if network is None:
            network = Actor(make_torso(self.observation_space, settings), QHead(int(action_space.n)))
        else:
            check_network(
                network, self.observation_space, self.action_space, with_value=False, kind=distrax.Greedy
            )
        if loss is not td_loss:
            check_loss(loss, TargetSample, network, self.observation_space, self.action_space, settings)
        self.network, self.loss = network, loss

    def init(self, key: Array) -> Any:
        return init_params(self.network, key, self.observation_space)

    def greedy(self, params: Any, observation: Array) -> Any:
        return apply_network(self.network, params, self.observation_space, observation)

    def values(self, params: Any, observation: Array) -> Array:
        """Q(observation, a) for every a, for one stored observation. It is -inf where a mask forbids a."""
        return self.greedy(params, observation).preferences

    def error(self, params: Any, sample: TargetSample, settings: QSettings) -> tuple[Array, Metrics]:
        distribution = self.greedy(params, sample.observation)
        return self.loss(distribution, value_of(sample.action, distribution.preferences), sample, settings)

    def learner(
        self, init: Any, update: Update, descent: Optimizer, settings: QSettings, given: dict[str, Any]
    ) -> Learner:
        """The learner that acts epsilon-greedily on `state.params["q"]`."""

        def update_with_epsilon(state: LearnerState, batch: Any) -> tuple[LearnerState, Metrics]:
            updated, metrics = update(state, batch)
            return updated, metrics | {"epsilon": epsilon_at(state)}

        # Epsilon follows decay_steps even where the learning rate cannot.
        unused = self.unused | {name: why for name, why in descent.unused.items() if name != "decay_steps"}
        return make_learner(
            init,
            update_with_epsilon,
            EpsilonExplorer(self.network),
            settings,
            given=given,
            unused=unused,
            policy_params=lambda state: explorer_params(state.params["q"], epsilon=epsilon_at(state)),
        )


def value_of(action: Array, values: Array) -> Array:
    """`values[action]`, as a masked sum, whose gradient needs no scatter."""
    return jnp.sum(values, where=jnp.arange(len(values)) == action)
