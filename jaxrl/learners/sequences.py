"""How PPO reads a rollout with a recurrent network: a row is one environment's steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Params, RecurrentRollout, Rollout
from jaxrl.envs.spaces import Space, actor_input, as_input, hidden_names
from jaxrl.learners.advantages import Sample, gae_of
from jaxrl.networks.masks import apply_network, mask_of, masked
from jaxrl.settings.shared import AdvantageSettings


class Sequence(NamedTuple):
    """The fields of a `Sample` for each step, where episodes `ended`, and the first `memory`."""

    observation: Array
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array
    ended: Array
    memory: Array


class Recurrent(NamedTuple):
    """Gradients flow back through a sequence, but not across an episode's end."""

    network: nn.Module
    space: Space

    def estimate_advantages(
        self, params: Params, batch: RecurrentRollout, settings: AdvantageSettings
    ) -> Sequence:
        def score(memory: Array, step: Rollout) -> tuple[Array, Array, Array]:
            distribution, value = self._read(params, memory, step.observation)
            # A final observation is valued with its own episode's memory.
            next_value = apply_network(self.network, params, self.space, step.next_observation, memory)[1]
            return distribution.log_prob(step.action), value, next_value

        steps = jax.tree.map(lambda leaf: jnp.asarray(leaf).swapaxes(0, 1), batch.steps)
        history = steps.observation, steps.terminated | steps.truncated, jnp.asarray(batch.memory)
        log_prob, value, next_value = settings.backend.map_rows(
            lambda row: jax.vmap(score)(self._unroll(params, *row[0]), row[1]), (history, steps)
        )
        advantage = gae_of(batch.steps, value.T, next_value.T, settings).T
        return Sequence(history[0], steps.action, log_prob, value, advantage, advantage + value, *history[1:])

    def row_loss(self, loss: Callable, old_params: Params, params: Params, row: Sequence) -> tuple:
        def step_loss(memory: Array, old_memory: Array, sample: Sample) -> tuple:
            sample = sample._replace(
                old_distribution=lambda: self._read(old_params, old_memory, sample.observation)[0]
            )
            return loss(*self._read(params, memory, sample.observation), sample)

        new, old = (self._unroll(x, row.observation, row.ended, row.memory) for x in (params, old_params))
        return jax.tree.map(jnp.mean, jax.vmap(step_loss)(new, old, Sample(*row[:6])))

    def _unroll(self, params: Params, observations: Array, ended: Array, memory: Array) -> Array:
        """The memory after each observation."""

        def embed(observation: Array) -> Any:
            actor, critic = (
                self.network.apply(params, see(self.space, observation), method="embed")
                for see in (actor_input, as_input)
            )
            return [actor[0], critic[1]] if hidden_names(self.space) else actor

        def remember(memory: Any, step: tuple[Array, Array]) -> tuple[Array, Array]:
            memory = self.network.apply(params, memory, step[0], method="remember")
            return jnp.where(step[1], 0.0, memory), memory

        return jax.lax.scan(remember, memory, (jax.vmap(embed)(observations), ended))[1]

    def _read(self, params: Params, memory: Array, observation: Array) -> tuple[distrax.Distribution, Array]:
        output: Any = self.network.apply(params, memory, method="read")
        return masked(output[0], mask_of(self.space, observation)), output[1]
