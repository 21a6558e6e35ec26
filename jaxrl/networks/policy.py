"""A trained policy: everything needed to go from a raw observation to an action."""

import os
from typing import Any

import distrax
import flax.linen as nn
import jax
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.envs.spaces import Bounds, Space, as_input
from jaxrl.networks.exploration import draw_noise, sample_with


@struct.dataclass
class Policy:
    """A pytree. `policy(observation)` acts greedily; `policy(observation, key)` samples."""

    params: Any
    normalizer: ops.Moments | None
    bounds: Bounds | None
    network: nn.Module = struct.field(pytree_node=False)
    observation_space: Space = struct.field(pytree_node=False)
    action_space: Space = struct.field(pytree_node=False)

    @jax.jit
    def __call__(self, observation: Any, key: Array | None = None) -> Array:
        """The action, as the environment takes it, for one raw observation. `vmap` it for many."""
        action = self.act(self.observation_space.encode(observation), key)
        return self.action_space.decode(action, self.bounds)

    def act(self, encoded: Array, key: Array | None = None) -> Array:
        """The action on the network's scale for one encoded observation."""
        distribution = self.distribution(encoded)
        if key is None:
            return distribution.mode()
        return sample_with(distribution, draw_noise(distribution, key))

    def distribution(self, encoded: Array) -> distrax.Distribution:
        inputs = as_input(self.observation_space, self.normalize(encoded))
        output: Any = self.network.apply(self.params, inputs)
        return output[0] if isinstance(output, tuple) else output

    def normalize(self, encoded: Array) -> Array:
        """Encoded observations, `[..., *shape]`, as a learner gets them."""
        return encoded if self.normalizer is None else ops.normalize(self.normalizer, encoded)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `jaxrl.load_policy` opens."""
        from jaxrl.networks.policy_file import save_policy

        save_policy(self, path)
