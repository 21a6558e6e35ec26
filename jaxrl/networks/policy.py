"""A trained policy: everything needed to go from a raw observation to an action."""

import dataclasses
import os
import reprlib
from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.envs.adapter import Env
from jaxrl.envs.bounds import Confined
from jaxrl.envs.spaces import Bounds, Box, Nested, Space, encoded_example, mask_size
from jaxrl.errors import ConfigError
from jaxrl.networks.exploration import draw_noise, sample_with
from jaxrl.networks.masks import apply_network
from jaxrl.networks.recurrent import RecurrentActorCritic


@struct.dataclass
class Policy:
    """A pytree. `policy(observation)` acts greedily; `policy(observation, key)` samples."""

    params: Any
    normalizer: ops.Moments | None
    bounds: Bounds | None
    network: nn.Module = struct.field(pytree_node=False)
    observation_space: Space = struct.field(pytree_node=False)
    action_space: Space = struct.field(pytree_node=False)
    observation_clip: float | None = struct.field(pytree_node=False, default=None)

    def __call__(self, observation: Any, key: Array | None = None) -> Any:
        """The action, as the environment takes it, for one raw observation. `vmap` it for many."""
        return self.step(observation, None, key)[0]

    @property
    def recurrent(self) -> bool:
        return isinstance(self.network, RecurrentActorCritic)

    def initial_memory(self, *batch: int) -> Array | None:
        """What `step` takes at the start of an episode, or of a `batch` of them. None unless recurrent."""
        return jnp.zeros((*batch, *self.network.memory_shape), jnp.float32) if self.recurrent else None

    def step(self, observation: Any, memory: Array | None, key: Array | None = None) -> tuple[Any, Any]:
        """The action for one raw observation, and the memory for the next."""
        _check_key(key)
        self._check_memory(memory)
        return self._step(self.observation_space.parse(observation), memory, key)

    @jax.jit
    def _step(self, observation: Any, memory: Array | None, key: Array | None) -> tuple[Any, Any]:
        action, memory = self.act_from(self.observation_space.encode(observation), memory, key)
        return self.action_space.decode(action, self.bounds), memory

    def act(self, encoded: Array, key: Array | None = None) -> Array:
        """The action on the network's scale for one encoded observation."""
        return self.act_from(encoded, None, key)[0]

    def act_from(self, encoded: Array, memory: Array | None, key: Array | None = None) -> tuple[Array, Any]:
        distribution, memory = self.distribution_from(encoded, memory)
        if key is None:
            return distribution.mode(), memory
        return sample_with(distribution, draw_noise(distribution, key)), memory

    def distribution(self, encoded: Array) -> distrax.Distribution:
        return self.distribution_from(encoded, None)[0]

    def distribution_from(self, encoded: Array, memory: Array | None) -> tuple[distrax.Distribution, Any]:
        self._check_memory(memory)
        inputs = (self.normalize(encoded), memory) if self.recurrent else (self.normalize(encoded),)
        output = apply_network(self.network, self.params, self.observation_space, *inputs)
        return output[0] if isinstance(output, tuple) else output, output[2] if self.recurrent else None

    def normalize(self, encoded: Array) -> Array:
        """Encoded observations, `[..., *shape]`, as a learner gets them. An action mask stays as it is."""
        if self.normalizer is None:
            return encoded
        normalized = ops.normalize(self.normalizer, encoded, limit=self.observation_clip)
        if size := mask_size(self.observation_space):
            return jnp.concatenate([normalized[..., :-size], encoded[..., -size:]], -1, jnp.float32)
        return normalized

    def _check_memory(self, memory: Any) -> None:
        if not self.recurrent:
            if memory is not None:
                raise ConfigError("This policy is not recurrent, so its memory is None.")
        elif getattr(memory, "shape", None) != (shape := self.network.memory_shape):
            raise ConfigError(
                f"This policy is recurrent, and needs a memory of shape {shape}. Start each episode with "
                "memory = policy.initial_memory(), then: action, memory = policy.step(observation, memory)."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `jaxrl.load_policy` opens."""
        from jaxrl.networks.policy_file import save_policy

        save_policy(self, path)


def check_is_policy(policy: Any) -> None:
    if not isinstance(policy, Policy):
        raise ConfigError(f"Expected a Policy, such as run.policy(), but got {type(policy).__name__}.")


def fit_to(policy: Policy, env: Env) -> Policy:
    """The policy, kept within the bounds of `env`; or a `ConfigError` if their spaces differ."""
    seen, given = (policy.observation_space, env.observation_space), (policy.action_space, env.action_space)
    # Entries of the same total size may still mean other things.
    layouts = {space if isinstance(space, Nested) else encoded_example(space).shape for space in seen}
    actions = {space.shape if isinstance(space, Box) else space for space in given}
    if len(layouts) > 1 or len(actions) > 1:
        raise ConfigError(
            f"The policy maps {policy.observation_space} to {policy.action_space}, but {env.name} "
            f"needs {env.observation_space} to {env.action_space}."
        )
    allowed = env.bounds()
    return dataclasses.replace(policy, bounds=allowed and Confined(policy.bounds or allowed, allowed))  # type: ignore[arg-type]


def _check_key(key: Any) -> None:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    is_typed = shape == () and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not (key is None or is_typed or (shape == (2,) and dtype == jnp.uint32)):
        found = f"an array of shape {shape}" if shape else reprlib.repr(key)
        raise ConfigError(f"key must be one JAX key, such as jax.random.key(0), but got {found}.")
