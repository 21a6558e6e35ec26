"""Flax torsos, distrax heads and the `Policy` that wraps them."""

from jaxrl.networks.actor_critic import Actor, ActorCritic
from jaxrl.networks.heads import CategoricalHead, GaussianHead
from jaxrl.networks.policy import Policy
from jaxrl.networks.torsos import CNN, MLP

__all__ = ["CNN", "MLP", "Actor", "ActorCritic", "CategoricalHead", "GaussianHead", "Policy"]
