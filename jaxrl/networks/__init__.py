"""Flax torsos, distrax heads and the `Policy` that wraps them."""

from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.heads import CategoricalHead, GaussianHead
from jaxrl.networks.policy import Policy
from jaxrl.networks.torsos import CNN, MLP

__all__ = ["CNN", "MLP", "ActorCritic", "CategoricalHead", "GaussianHead", "Policy"]
