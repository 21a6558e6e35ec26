"""A trained policy: everything needed to go from a raw observation to an action."""

import reprlib
from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl import files, ops
from jaxrl.batches import Params
from jaxrl.envs.adapter import Env
from jaxrl.envs.bounds import Confined, SoftBounds
from jaxrl.envs.fitting import fitted
from jaxrl.envs.spaces import Bounds, Space, mask_size
from jaxrl.errors import ConfigError
from jaxrl.jaxprs import is_key
from jaxrl.networks.actor_critic import init_params
from jaxrl.networks.descriptions import build, build_network, describe
from jaxrl.networks.exploration import choose_action
from jaxrl.networks.masks import apply_network
from jaxrl.networks.recurrent import RecurrentActorCritic
from jaxrl.storage import policies

_DESCRIBED = "observation_space", "action_space", "observation_clip"


class Policy(struct.PyTreeNode):
    """A pytree. `policy(observation)` acts greedily; `policy(observation, key)` samples."""

    params: Params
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
        distribution, memory = self.forward(self.observation_space.encode(observation), memory)
        return self.action_space.decode(choose_action(distribution, key), self.bounds), memory

    def act(self, encoded: Array, key: Array | None = None) -> Array:
        """The action on the network's scale, for one observation as a batch holds it."""
        return choose_action(self.forward(encoded)[0], key)

    def forward(self, encoded: Array, memory: Array | None = None) -> tuple[distrax.Distribution, Any]:
        """The distribution of that action, and the next memory."""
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

    def save(self, path: files.PathLike) -> None:
        """Write a file that `jaxrl.load_policy` opens."""
        with files.replacing(path) as file:
            file.write(policy_bytes(self))


def policy_parts(policy: Policy) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays of its file."""
    header = {name: describe(getattr(policy, name)) for name in (*_DESCRIBED, "network")}
    parts = {name: x._asdict() for name in ("normalizer", "bounds") if (x := getattr(policy, name))}
    return header | {"soft_bounds": isinstance(policy.bounds, SoftBounds)}, parts | {"params": policy.params}


def policy_bytes(policy: Policy) -> bytes:
    return policies.to_bytes(*policy_parts(policy))


def load_policy(path: files.PathLike, network: nn.Module | None = None) -> Policy:
    """Open a file from `policy.save`. A policy trained on your own `network` needs it again."""
    return jax.tree.map(jnp.asarray, read_policies(path, network, stacked=False))


def read_policies(path: files.PathLike, network: nn.Module | None = None, *, stacked: bool = True) -> Policy:
    """One policy, or several `stacked`, with NumPy leaves."""
    with policies.opened(path) as (header, arrays):
        bounds = SoftBounds if header["soft_bounds"] else Bounds
        policy = Policy(
            params=arrays["params"],
            normalizer=ops.Moments(**arrays["normalizer"]) if "normalizer" in arrays else None,
            bounds=bounds(**arrays["bounds"]) if "bounds" in arrays else None,
            network=build_network(header["network"], network),
            **{name: build(header[name]) for name in _DESCRIBED},
        )
        wanted = jax.eval_shape(
            lambda: init_params(policy.network, jax.random.key(0), policy.observation_space)
        )
        if policies.member_axes(policy.params, wanted, path) and not stacked:
            raise ConfigError(f"{path} holds the policies of many members. Use jaxrl.load on its run.")
    return policy


def check_is_policy(policy: Any) -> None:
    if not isinstance(policy, Policy):
        raise ConfigError(f"Expected a Policy, such as run.policy(), but got {type(policy).__name__}.")


def fit_to(policy: Policy, env: Env, env_params: Any = None) -> tuple[Policy, Env]:
    """The policy, kept within the bounds of `env`, and `env` as the policy sees it; or a `ConfigError`."""
    env = fitted(env, policy.observation_space, policy.action_space)
    allowed = env.bounds(env_params)
    return policy.replace(bounds=allowed and Confined(policy.bounds or allowed, allowed)), env


def _check_key(key: Any) -> None:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if not (key is None or (shape == () and is_key(key)) or (shape == (2,) and dtype == jnp.uint32)):
        found = f"an array of shape {shape}" if shape else reprlib.repr(key)
        raise ConfigError(f"key must be one JAX key, such as jax.random.key(0), but got {found}.")
