"""An actor-critic that remembers its episode in a GRU."""

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.networks.initializers import orthogonal
from jaxrl.networks.torsos import dense


class GRU(nn.Module):
    """A gated recurrent unit (Cho et al. 2014), with the reset gate after the product.

    It comes in two halves, so that a learner can run the first on all steps at once.
    """

    size: int

    def setup(self) -> None:
        self.from_input = nn.Dense(3 * self.size, kernel_init=orthogonal(1.0))
        self.from_memory = nn.Dense(3 * self.size, use_bias=False, kernel_init=orthogonal(1.0))

    def project(self, features: Array) -> Array:
        return self.from_input(features)

    def __call__(self, memory: Array, projected: Array) -> Array:
        new, old = jnp.split(projected, 3), jnp.split(self.from_memory(memory), 3)
        reset = jax.nn.sigmoid(new[0] + old[0])
        # The offsets start the units with time scales from 2 steps to about 150.
        keep = jax.nn.sigmoid(new[1] + old[1] + jnp.linspace(0.0, 5.0, self.size))
        return keep * memory + (1 - keep) * jnp.tanh(new[2] + reset * old[2])


class RecurrentActorCritic(nn.Module):
    """(observation, memory) to (distribution, value, memory). Each torso feeds a GRU of its own.

    A step is `embed`, `remember` and then `read`. Only `remember` has to run in order. An episode starts
    with a memory of zeros.
    """

    torso: nn.Module
    head: nn.Module
    critic_torso: nn.Module | None = None
    gru_size: int = 64

    def setup(self) -> None:
        self.cells = [GRU(self.gru_size) for _ in range(2 if self.critic_torso else 1)]
        self.value = dense(1, gain=1.0)

    @property
    def memory_shape(self) -> tuple[int]:
        return ((2 if self.critic_torso else 1) * self.gru_size,)

    def embed(self, observation: Array) -> list[Array]:
        torsos = [self.torso, self.critic_torso] if self.critic_torso else [self.torso]
        return [cell.project(torso(observation)) for cell, torso in zip(self.cells, torsos, strict=True)]

    def remember(self, memory: Array, embedded: list[Array]) -> Array:
        parts = zip(self.cells, jnp.split(memory, len(self.cells)), embedded, strict=True)
        return jnp.concatenate([cell(part, projected) for cell, part, projected in parts])

    def read(self, memory: Array) -> tuple[distrax.Distribution, Array]:
        return self.head(memory[: self.gru_size]), self.value(memory[-self.gru_size :])[0]

    def __call__(
        self, observation: Array, memory: Array | None = None
    ) -> tuple[distrax.Distribution, Array, Array]:
        memory = jnp.zeros(self.memory_shape, jnp.float32) if memory is None else memory
        memory = self.remember(memory, self.embed(observation))
        return *self.read(memory), memory
