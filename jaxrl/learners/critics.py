"""The networks of DDPG, TD3 and SAC: an actor, and one critic over stacked parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Metrics, Params, Transitions
from jaxrl.envs.spaces import Space, action_example, actor_input, as_input, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.learners.base import LearnerState
from jaxrl.learners.checks import check_loss
from jaxrl.learners.targets import TargetLoss, TargetSample, td_loss
from jaxrl.networks.actor_critic import make_q_critic
from jaxrl.settings.shared import CriticSettings

Target = Callable[[Array, Any], Array]


def least_value(values: Array, settings: CriticSettings) -> Array:
    """What the target critics' `values`, `[num_critics, ...]`, say together."""
    return values.min(0)


class Row(NamedTuple):
    """A transition, and the randomness of learning from it."""

    step: Transitions
    noise: Array
    """Standard normal, for the next action."""
    dropout: tuple = (None, None, None)
    """Keys for a user's own critics: in the target, in their own loss and in the actor's."""


class ActorAndCritics:
    """The networks, as functions of one stored observation."""

    def __init__(
        self,
        actor: nn.Module,
        own_critic: nn.Module | None,
        spaces: tuple[Space, Space],
        settings: CriticSettings,
    ):
        self.actor, self.critic = actor, own_critic or make_q_critic(spaces[0], settings)
        self.spaces, self.num_critics, self.is_own = spaces, settings.num_critics, own_critic is not None

    def init(self, key: Array) -> Params:
        """Parameters of the "actor", and of the "critic" with a leading axis of `num_critics`."""
        (observation, action), keys = self._examples(), jax.random.split(key, 1 + self.num_critics)
        critics = jax.vmap(self.critic.init, (0, None, None))(keys[1:], observation, action)
        return {"actor": self.actor.init(keys[0], observation), "critic": critics}

    def policy(self, params: Params, observation: Array) -> Any:
        return self.actor.apply(params, actor_input(self.spaces[0], observation))

    def values(self, params: Params, observation: Array, action: Array, key: Array | None = None) -> Array:
        """Each critic's Q(observation, action), `[critics, ...]`."""
        count = len(jax.tree.leaves(params)[0])
        # With a copy of the inputs each, every layer is one batched product and nothing is transposed.
        inputs = (jax.lax.broadcast(x, (count,)) for x in (as_input(self.spaces[0], observation), action))
        rngs = {} if key is None else {"dropout": jax.random.split(key, count)}
        values: Any = jax.vmap(self.critic.apply)(params, *inputs, rngs=rngs)
        return values.reshape(count) if values.size == count else values

    def critic_loss(
        self, loss: TargetLoss, state: LearnerState, params: Params, sample: TargetSample, key: Array | None
    ) -> tuple[Array, Metrics]:
        """The sum of each critic's `loss` on one sample."""
        distribution = self.policy(state.params["actor"], sample.observation)
        values = self.values(params, sample.observation, sample.action, key)
        losses, metrics = jax.vmap(lambda q: loss(distribution, q, sample, state.settings))(values)
        return losses.sum(), jax.tree.map(jnp.mean, metrics)

    def rows(self, batch: Transitions, noise: Array, key: Array) -> tuple[Row, Array]:
        """The rows of a batch, and what is left of the key."""
        if not self.is_own:
            return Row(batch, noise), key
        key, dropout_key = jax.random.split(key)
        return Row(batch, noise, tuple(jax.random.split(dropout_key, (3, *batch.reward.shape)))), key

    def check(self, target: Target, loss: TargetLoss, settings: CriticSettings) -> None:
        """Raise a `ConfigError` unless a user's own critic, target and loss fit together."""

        def outputs() -> tuple[Array, Array]:
            params = self.init(jax.random.key(0))["critic"]
            if others := set(params) - {"params"}:
                raise ValueError(f"variables that are not parameters: {sorted(others)}")
            values = self.values(params, *self._examples(), jax.random.key(1))
            return values[0], jnp.asarray(target(values, settings.traced()))

        if not self.is_own and (target, loss) == (least_value, td_loss):
            return
        try:
            value, joint = jax.eval_shape(outputs)
        except Exception as error:
            raise ConfigError(
                "critic= must be a Flax module from one observation and action to an array, and target= must "
                f"map (all critics' arrays, settings) to one. They gave: {type(error).__name__}: {error}"
            ) from error
        check_loss(
            loss, TargetSample, self.actor, *self.spaces, settings, value=value.shape, target=joint.shape
        )

    def _examples(self) -> tuple[Array, Array]:
        observation = jnp.zeros(encoded_example(self.spaces[0]).shape, jnp.float32)
        return observation, jnp.zeros_like(action_example(self.spaces[1]))


def in_cycles(rows: Any, policy_delay: int) -> Any:
    """`[gradient_steps, ...]` as `[steps of the actor, policy_delay, ...]`."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, policy_delay, *leaf.shape[1:]), rows)
