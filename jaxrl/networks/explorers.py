"""Modules that add exploration to a greedy network, be it built in or a user's own.

Their parameters are the network's, with the amount of exploration beside them. So a `Policy` that
holds one explores when it samples, and collectors need to know nothing more.
"""

from typing import Any

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Params
from jaxrl.envs.spaces import Box, Discrete, Space
from jaxrl.networks.distributions import CorrelatedGaussian, EpsilonGreedy, MultiCategorical


class Explorer(nn.Module):
    greedy: nn.Module

    def amount(self, name: str) -> Array:
        return self.param(name, nn.initializers.zeros, (), jnp.float32)


def explorer_params(greedy_params: Params, **amounts: Array) -> Any:
    return {"params": {"greedy": greedy_params["params"], **amounts}}


class GaussianExplorer(Explorer):
    """Adds noise of standard deviation `noise_scale`, drawn anew at each step."""

    @nn.compact
    def __call__(self, observation: Array) -> distrax.Distribution:
        action = self.greedy(observation).mode()
        return distrax.Independent(distrax.Normal(action, self.amount("noise_scale")), 1)


class OrnsteinUhlenbeckExplorer(Explorer):
    """Adds noise of standard deviation `noise_scale` that loses `noise_reversion` of itself each step."""

    @nn.compact
    def __call__(self, observation: Array) -> distrax.Distribution:
        action = self.greedy(observation).mode()
        return CorrelatedGaussian(action, self.amount("noise_scale"), 1 - self.amount("noise_reversion"))


class EpsilonExplorer(Explorer):
    """Takes a uniformly random action with probability `epsilon`."""

    @nn.compact
    def __call__(self, observation: Array) -> distrax.Distribution:
        epsilon: Any = self.amount("epsilon")
        return EpsilonGreedy(self.greedy(observation).preferences, epsilon)


class UniformActor(nn.Module):
    """Ignores the observation, and has no parameters."""

    action_space: Space

    def __call__(self, observation: Array) -> distrax.Distribution:
        return uniform_actions(self.action_space)


def uniform_actions(space: Space) -> distrax.Distribution:
    if isinstance(space, Box):
        high = jnp.ones(space.size, jnp.float32)
        return distrax.Independent(distrax.Uniform(-high, high), 1)
    logits = jnp.zeros(sum(space.sizes), jnp.float32)
    return (
        distrax.Categorical(logits) if isinstance(space, Discrete) else MultiCategorical(logits, space.sizes)
    )
