"""Flax torsos, distrax heads and the `Policy` that wraps them."""

from jaxrl.networks.actor_critic import (
    Actor,
    ActorCritic,
    QCritic,
    init_params,
    make_actor_critic,
    unused_network_settings,
)
from jaxrl.networks.distributions import MultiCategorical, SquashedGaussian, StateDependentGaussian
from jaxrl.networks.heads import (
    CategoricalHead,
    ConditionalGaussianHead,
    DeterministicHead,
    GaussianHead,
    MultiCategoricalHead,
    QHead,
    SquashedHead,
    StateDependentHead,
)
from jaxrl.networks.masks import apply_network
from jaxrl.networks.policy import Policy
from jaxrl.networks.recurrent import RecurrentActorCritic
from jaxrl.networks.torsos import CNN, MLP, NestedCNN
from jaxrl.settings.shared import ActorCriticSettings

__all__ = [
    "CNN",
    "MLP",
    "Actor",
    "ActorCritic",
    "ActorCriticSettings",
    "CategoricalHead",
    "ConditionalGaussianHead",
    "DeterministicHead",
    "GaussianHead",
    "MultiCategorical",
    "MultiCategoricalHead",
    "NestedCNN",
    "Policy",
    "QCritic",
    "QHead",
    "RecurrentActorCritic",
    "SquashedGaussian",
    "SquashedHead",
    "StateDependentGaussian",
    "StateDependentHead",
    "apply_network",
    "init_params",
    "make_actor_critic",
    "unused_network_settings",
]
