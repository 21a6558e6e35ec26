"""Flax torsos, distrax heads and the `Policy` that wraps them."""

from jaxrl.networks.actor_critic import Actor, ActorCritic, QCritic
from jaxrl.networks.distributions import SquashedGaussian, StateDependentGaussian
from jaxrl.networks.heads import (
    CategoricalHead,
    ConditionalGaussianHead,
    DeterministicHead,
    GaussianHead,
    QHead,
    SquashedHead,
    StateDependentHead,
)
from jaxrl.networks.policy import Policy
from jaxrl.networks.torsos import CNN, MLP

__all__ = [
    "CNN",
    "MLP",
    "Actor",
    "ActorCritic",
    "CategoricalHead",
    "ConditionalGaussianHead",
    "DeterministicHead",
    "GaussianHead",
    "Policy",
    "QCritic",
    "QHead",
    "SquashedGaussian",
    "SquashedHead",
    "StateDependentGaussian",
    "StateDependentHead",
]
