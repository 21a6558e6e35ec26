"""What collectors give and learners take, and the base of the states that they keep."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

Metrics = dict[str, Array]
Params = dict[str, Any]
"""A network's Flax variables, or several networks' by name."""


class Node(struct.PyTreeNode):
    """A frozen dataclass that is a pytree. A subclass declares more fields."""

    def _replace(self, **changes: Any) -> Self:
        """`replace`, as named tuples spell it."""
        return self.replace(**changes)


class Rollout(NamedTuple):
    """Transitions, `[num_steps, num_envs, ...]`.

    Observations are encoded and normalised, and actions are on the network's scale, unclipped.
    At an episode's end, `next_observation` is its final one.
    """

    observation: Array
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array

    def flatten(self) -> "Rollout":
        """With one row for each step, `[num_steps * num_envs, ...]`."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf).reshape(self.reward.size, *leaf.shape[2:]), self)


class RecurrentRollout(NamedTuple):
    """A recurrent policy's rollout, and each environment's memory before its first step."""

    steps: Rollout
    memory: Array


class Transitions(NamedTuple):
    """Minibatches, `[gradient_steps, batch_size, ...]`, on the same scales as a `Rollout`.

    A transition spans `length` steps of one episode (None means 1), and `reward` is their
    discounted sum. A time limit is not `terminated`: its final observation is worth bootstrapping.
    """

    observation: Array
    action: Array
    reward: Array
    terminated: Array
    next_observation: Array
    length: Array | None = None


class Episodes(NamedTuple):
    """Whole episodes, `[episodes, num_steps, ...]`. Only the first `length` steps of each are real."""

    observation: Array
    action: Array
    reward: Array
    length: Array


class Scored(NamedTuple):
    """Candidate parameters, stacked along a first axis, and one score for each."""

    candidates: Params
    score: Array


class Branches(NamedTuple):
    """Observations, `[states, ...]`, and the actions tried at each, `[states, branches, ...]`.

    `log_prob` is that of the distribution that proposed the action, up to a constant for each state.
    """

    observation: Array
    action: Array
    log_prob: Array
    q_value: Array
