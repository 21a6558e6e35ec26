"""Action masks and hidden entries. They are applied around a network, so none needs to know of them."""

from typing import Any

import distrax
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Params
from jaxrl.envs.spaces import Space, actor_input, as_input, hidden_names, mask_size
from jaxrl.networks.distributions import EpsilonGreedy, MultiCategorical


def apply_network(
    network: nn.Module, params: Params, observation_space: Space, observation: Array, *more: Any
) -> Any:
    """The network's output for one stored observation, with the forbidden actions ruled out."""
    output: Any = network.apply(params, actor_input(observation_space, observation), *more)
    if isinstance(output, tuple) and hidden_names(observation_space):
        # The value comes from a pass over all entries. The compiler drops the unused half of each pass.
        _, value, *memory = network.apply(params, as_input(observation_space, observation), *more)
        memory = [jnp.concatenate([jnp.split(output[2], 2)[0], jnp.split(x, 2)[1]]) for x in memory]
        output = output[0], value, *memory
    mask = mask_of(observation_space, observation)
    if isinstance(output, tuple):
        return masked(output[0], mask), *output[1:]
    return masked(output, mask)


def mask_of(observation_space: Space, observation: Array) -> Array | None:
    """Which actions one stored observation allows, or None if its space has no mask."""
    size = mask_size(observation_space)
    return observation[-size:] != 0 if size else None


def masked(distribution: Any, mask: Array | None) -> Any:
    """`distribution` over only the actions that `mask` allows."""
    if mask is None:
        return distribution
    if isinstance(distribution, MultiCategorical):
        rows = distribution.by_entry(mask, False)
        logits = distribution.by_entry(distribution.flat_logits, -jnp.inf)
        return MultiCategorical(distribution.flatten(_rule_out(logits, rows)), distribution.sizes)
    if isinstance(distribution, EpsilonGreedy):
        return EpsilonGreedy(_rule_out(distribution.preferences, mask), distribution.epsilon)
    if isinstance(distribution, distrax.Greedy):
        return distrax.Greedy(_rule_out(distribution.preferences, mask))
    return distrax.Categorical(logits=_rule_out(distribution.logits, mask))


def _rule_out(scores: Any, mask: Array) -> Array:
    # A final observation often allows nothing. Ignoring such a mask keeps its values finite.
    return jnp.where(mask | ~mask.any(-1, keepdims=True), scores, -jnp.inf)
