"""How PPO cuts up a batch: into single steps or, for a recurrent network, into whole sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.rollout import RecurrentRollout, Rollout
from jaxrl.envs.spaces import Space, as_input
from jaxrl.errors import ConfigError
from jaxrl.learners.advantages import Sample, estimate_advantages, gae_of, make_forward, standardize
from jaxrl.learners.base import LearnerState
from jaxrl.learners.scales import RunningScale
from jaxrl.networks.masks import apply_network, mask_of, masked

StepLoss = Callable[[distrax.Distribution, Array, Sample], tuple[Array, Metrics]]


class Minibatches(NamedTuple):
    samples: Sample
    rows: Any
    """`[gradient steps, rows, ...]`"""
    loss: Callable[[Any, Any], tuple[Array, Metrics]]
    """(params, one row) -> (loss, metrics)"""


def of_steps(
    network: nn.Module, space: Space, loss: StepLoss, params: Any, batch: Rollout, key: Array, settings: Any
) -> Minibatches:
    forward = make_forward(network, space)
    samples = estimate_advantages(forward, params, batch, settings)

    def row_loss(params: Any, row: tuple[Array, Sample]) -> tuple[Array, Metrics]:
        # Observations can be large, so each is fetched only as it is used.
        sample = row[1]._replace(observation=ops.take_rows(samples.observation, row[0]))
        return loss(*forward(params, sample.observation), sample)

    return Minibatches(samples, _shuffled(samples, key, settings), row_loss)


def of_sequences(
    network: nn.Module,
    space: Space,
    loss: StepLoss,
    params: Any,
    batch: RecurrentRollout,
    key: Array,
    settings: Any,
) -> Minibatches:
    """A row is one environment's steps. Gradients flow back through them, but not across an episode's end."""
    check_sequences(len(batch.memory), settings)
    steps = jax.tree.map(lambda leaf: jnp.asarray(leaf).swapaxes(0, 1), batch.steps)
    histories = jnp.asarray(batch.memory), steps.observation, steps.terminated | steps.truncated

    def unroll(params: Any, memory: Array, observations: Array, ended: Array) -> Array:
        """The memory after each observation."""

        def embed(observation: Array) -> Any:
            return network.apply(params, as_input(space, observation), method="embed")

        def remember(memory: Any, step: tuple[Any, Array]) -> tuple[Array, Array]:
            memory = network.apply(params, memory, step[0], method="remember")
            return jnp.where(step[1], 0.0, memory), memory

        return jax.lax.scan(remember, memory, (jax.vmap(embed)(observations), ended))[1]

    def read(params: Any, memory: Array, observation: Array) -> tuple[distrax.Distribution, Array]:
        output: Any = network.apply(params, memory, method="read")
        return masked(output[0], mask_of(space, observation)), output[1]

    def score(memory: Array, step: Rollout) -> tuple[Array, Array, Array]:
        distribution, value = read(params, memory, step.observation)
        # A final observation is valued with its own episode's memory.
        next_value = apply_network(network, params, space, step.next_observation, memory)[1]
        return distribution.log_prob(step.action), value, next_value

    log_prob, value, next_value = ops.map_rows(
        lambda row: jax.vmap(score)(unroll(params, *row[0]), row[1]), (histories, steps)
    )
    advantage = gae_of(batch.steps, value.T, next_value.T, settings).T
    samples = Sample(steps.observation, steps.action, log_prob, value, advantage, advantage + value)

    def row_loss(params: Any, row: tuple[Array, Sample]) -> tuple[Array, Metrics]:
        def step_loss(memory: Array, sample: Sample) -> tuple[Array, Metrics]:
            return loss(*read(params, memory, sample.observation), sample)

        history = ops.take_rows(histories, row[0])
        terms = jax.vmap(step_loss)(unroll(params, *history), row[1]._replace(observation=history[1]))
        return jax.tree.map(jnp.mean, terms)

    return Minibatches(samples, _shuffled(samples, key, settings), row_loss)


def check_sequences(num_envs: int, settings: Any) -> None:
    if num_envs % settings.num_minibatches:
        raise ConfigError(
            f"A GRU learns from whole sequences, so num_minibatches ({settings.num_minibatches}) "
            f"must divide num_envs ({num_envs})."
        )


def _shuffled(samples: Sample, key: Array, settings: Any) -> tuple[Array, Sample]:
    """The indices of each minibatch, and its samples without their observations."""
    indices = ops.minibatch_indices(
        key, len(samples.value), num_epochs=settings.num_epochs, num_minibatches=settings.num_minibatches
    )
    return indices, ops.take_rows(samples._replace(observation=None), indices)  # type: ignore[arg-type]


def scale_advantages(batches: Minibatches, state: LearnerState) -> tuple[Minibatches, RunningScale | None]:
    """Advantages centred over the batch and divided by their running spread, and that spread."""
    if not state.settings.normalize_advantages:
        return batches, None
    (indices, rows), everything, scale = batches.rows, batches.samples.advantage, state.scale
    if scale is None:
        advantage = standardize(rows.advantage.reshape(len(indices), -1)).reshape(rows.advantage.shape)
    else:
        scale = scale.add(everything.std(), state.steps, state.settings.scale_steps)
        advantage = (rows.advantage - everything.mean()) / (jnp.maximum(scale.last, scale.remembered) + 1e-8)
    return batches._replace(rows=(indices, rows._replace(advantage=advantage))), scale
