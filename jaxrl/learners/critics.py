"""The critics of DDPG, TD3 and SAC: one network over stacked parameters, and the step that fits it."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.collectors.base import Metrics
from jaxrl.collectors.replay import Transitions
from jaxrl.envs.spaces import Space, action_example, as_input, encoded_example
from jaxrl.learners.base import LearnerState
from jaxrl.learners.optimizers import Optimizer
from jaxrl.learners.parts import improve
from jaxrl.learners.targets import TargetLoss, TargetSample, TargetSettings, bootstrap
from jaxrl.networks.actor_critic import make_q_critic
from jaxrl.settings import setting


class CriticSettings(TargetSettings):
    hidden_sizes: tuple[int, ...] = (256, 256)
    max_grad_norm: float | None = None
    num_critics: int = setting(2, "Critics trained side by side; targets use the least.", at_least=1)
    tau: float = setting(0.005, "Share of a network mixed into its target at a time.", above=0, at_most=1)


class ActorAndCritics:
    """An actor's and its critics' networks, as functions of one stored observation."""

    def __init__(
        self, actor: nn.Module, observation_space: Space, action_space: Space, settings: CriticSettings
    ):
        self.actor, self.critic = actor, make_q_critic(observation_space, settings)
        self.observation_space, self.action_space = observation_space, action_space
        self.num_critics = settings.num_critics

    def init(self, key: Array) -> dict[str, Any]:
        """Parameters of the "actor", and of the "critic" with a leading axis of `num_critics`."""
        observation = jnp.zeros(encoded_example(self.observation_space).shape, jnp.float32)
        action = jnp.zeros_like(action_example(self.action_space))
        keys = jax.random.split(key, 1 + self.num_critics)
        critics = jax.vmap(self.critic.init, (0, None, None))(keys[1:], observation, action)
        return {"actor": self.actor.init(keys[0], observation), "critic": critics}

    def policy(self, params: Any, observation: Array) -> Any:
        return self.actor.apply(params, as_input(self.observation_space, observation))

    def values(self, params: Any, observation: Array, action: Array) -> Array:
        """Each critic's Q(observation, action)."""
        count = len(jax.tree.leaves(params)[0])
        # With a copy of the inputs each, every layer is one batched product and nothing is transposed.
        inputs = as_input(self.observation_space, observation), action
        values: Any = jax.vmap(self.critic.apply)(params, *(jax.lax.broadcast(x, (count,)) for x in inputs))
        return values

    def fit_critics(
        self,
        descent: Optimizer,
        loss: TargetLoss,
        state: LearnerState,
        next_action: Callable[[Array, Array], tuple[Array, Array | float]],
        minibatch: Transitions,
        noise: Array,
    ) -> tuple[LearnerState, Metrics]:
        """Step every critic towards r + gamma * (the least target critic's Q(s', a') + bonus).

        `next_action(s', one row of noise)` gives a' and the bonus.
        """

        def critic_loss(params: Any, inputs: tuple[Transitions, Array]) -> tuple[Array, Metrics]:
            row, noise = inputs
            action, bonus = next_action(row.next_observation, noise)
            next_value = self.values(state.params["target_critic"], row.next_observation, action).min()
            target = bootstrap(row, next_value + bonus, state.settings.gamma)
            sample = TargetSample(row.observation, row.action, target)
            distribution = self.policy(state.params["actor"], row.observation)
            values = self.values(params, row.observation, row.action)
            losses, metrics = jax.vmap(lambda q: loss(distribution, q, sample, state.settings))(values)
            return losses.sum(), jax.tree.map(jnp.mean, metrics)

        return improve(descent, state, "critic", critic_loss, (minibatch, noise))
