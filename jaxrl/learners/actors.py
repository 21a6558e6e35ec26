"""The networks of the on-policy learners: the default ones, or a user's own, checked."""

from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Params
from jaxrl.envs.spaces import Space, as_input, check_spaces, encoded_example, hidden_names
from jaxrl.errors import ConfigError
from jaxrl.networks import Actor, RecurrentActorCritic, apply_network, init_params, make_actor_critic
from jaxrl.networks.actor_critic import check_network, make_head, make_torso
from jaxrl.networks.torsos import dense
from jaxrl.settings.shared import ActorSettings, PolicyGradientSettings


def choose_actor_critic(
    observation_space: Space, action_space: Space, settings: PolicyGradientSettings, own: nn.Module | None
) -> nn.Module:
    shares = (
        not own.critic_torso
        if isinstance(own, RecurrentActorCritic)
        else settings.recurrent and settings.shared_torso
    )
    if shares and hidden_names(observation_space):
        raise ConfigError("A memory that actor and critic share would pass on what only the critic may see.")
    if own is None:
        plain = make_actor_critic(observation_space, action_space, settings)
        if not settings.recurrent:
            return plain
        return RecurrentActorCritic(plain.torso, plain.head, plain.critic_torso, settings.gru_size)
    recurrent = isinstance(own, RecurrentActorCritic)
    if settings.recurrent and not recurrent:
        raise ConfigError("With recurrent=True, network= must be a jaxrl.networks.RecurrentActorCritic.")
    check_network(own, observation_space, action_space, with_value=True, with_memory=recurrent)
    return own


class LoneActor:
    """The network of a learner that moves the actor on its own. A user's may also give a value."""

    def __init__(
        self, observation_space: Space, action_space: Space, settings: ActorSettings, own: nn.Module | None
    ):
        check_spaces(observation_space, action_space)
        self.space, self.has_value = observation_space, False
        self.network = own or Actor(
            make_torso(observation_space, settings), make_head(action_space, settings)
        )
        if own is not None:
            try:
                check_network(own, observation_space, action_space, with_value=True)
                self.has_value = True
            except ConfigError:
                check_network(own, observation_space, action_space, with_value=False)

    def init(self, key: Array) -> Params:
        return init_params(self.network, key, self.space)

    def distribution(self, params: Params, observation: Array) -> distrax.Distribution:
        output = apply_network(self.network, params, self.space, observation)
        return output[0] if self.has_value else output


class LoneCritic:
    """It shares no weights with the actor, as fitting those would move the policy out of its trust region."""

    def __init__(self, actor: LoneActor, settings: ActorSettings):
        self.space, self.is_copy = actor.space, actor.has_value
        self.network = (
            actor.network
            if self.is_copy
            else nn.Sequential([make_torso(self.space, settings), dense(1, 1.0)])
        )

    def value(self, params: Params, observation: Array) -> Array:
        output: Any = self.network.apply(params["critic"], as_input(self.space, observation))
        return jnp.reshape(output[1] if self.is_copy else output, ())


def check_kl(actor: LoneActor) -> None:
    """Raise a `ConfigError` unless the actor's distribution has a KL divergence and an entropy."""

    def check(observation: Array) -> tuple:
        distribution = actor.distribution(actor.init(jax.random.key(0)), observation)
        return distribution.kl_divergence(distribution), distribution.entropy()

    try:
        jax.eval_shape(check, encoded_example(actor.space))
    except Exception as error:
        raise ConfigError(
            f"TRPO needs a distribution with an exact KL and entropy. It gave: {error}"
        ) from error
