"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017, algorithm 1)."""

from collections.abc import Callable
from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.rollout import RecurrentRollout
from jaxrl.envs.spaces import Space, as_space
from jaxrl.errors import ConfigError
from jaxrl.learners.advantages import AdvantageSettings, Sample
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.checks import check_loss, check_minibatches, check_rollout
from jaxrl.learners.minibatches import of_sequences, of_steps, scale_advantages
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, OptimizerSettings, adam
from jaxrl.learners.scales import ScaleSettings, start_scale
from jaxrl.networks.actor_critic import (
    ActorCriticSettings,
    check_network,
    init_params,
    make_actor_critic,
    unused_network_settings,
)
from jaxrl.networks.recurrent import RecurrentActorCritic
from jaxrl.settings import setting

Loss = Callable[[distrax.Distribution, Array, Sample, Any], tuple[Array, Metrics]]


class EpochSettings(ActorCriticSettings, OptimizerSettings, ScaleSettings, AdvantageSettings):
    num_epochs: int = setting(4, "Passes over each batch.", at_least=1)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", at_least=1)
    value_coefficient: float = setting(0.5, "Weight of the value loss.", at_least=0)
    entropy_coefficient: float = setting(0.01, "Weight of the entropy bonus.", at_least=0)
    target_kl: float | None = setting(None, "End an update once KL passes 1.5 times this.", above=0)
    recurrent: bool = setting(False, "Remember the episode in a GRU after each torso.")
    gru_size: int = setting(64, "Units in each GRU.", at_least=1)

    def check_batch(self, size: int) -> None:
        check_minibatches(size, self.num_minibatches)
        if self.normalize_advantages and size // self.num_minibatches < 2:
            raise ConfigError(
                "Advantages cannot be normalised over a minibatch of one sample. Lower "
                "num_minibatches or set normalize_advantages=False."
            )


class PPOSettings(EpochSettings):
    learning_rate: float = 1e-3
    clip_range: float = setting(0.2, "How far the probability ratio may move.", above=0)
    value_clip_range: float | None = setting(None, "How far a value may move.", above=0)


def ppo_loss(
    distribution: distrax.Distribution, value: Array, sample: Sample, settings: PPOSettings
) -> tuple[Array, Metrics]:
    """Equation 9, negated, for one sample."""
    ratio = jnp.exp(distribution.log_prob(sample.action) - sample.log_prob)
    policy_loss = -ops.clipped_surrogate(ratio, sample.advantage, clip_range=settings.clip_range)
    value_loss = ops.value_loss(
        value, sample.target, old_value=sample.value, clip_range=settings.value_clip_range
    )
    bonus = ops.entropy_bonus(distribution, coefficient=settings.entropy_coefficient)
    return policy_loss + settings.value_coefficient * value_loss - bonus, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": distribution.entropy(),
        "clip_fraction": jnp.abs(ratio - 1) > settings.clip_range,
    }


def ppo(
    observation_space: Any,
    action_space: Any,
    settings: EpochSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: Loss = ppo_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches that were collected with its current parameters.

    With `recurrent=True`, or a `RecurrentActorCritic` as the network, it takes a `RecurrentRollout`.
    """
    settings = (settings or PPOSettings()).parsed(**changes)
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    descent = Optimizer(optimizer)
    unused = unused_network_settings(settings, action_space, network) | descent.unused
    if settings.num_epochs == settings.num_minibatches == 1:
        limits = ["target_kl", "clip_range", "value_clip_range"] if loss is ppo_loss else ["target_kl"]
        unused |= dict.fromkeys(limits, "with one gradient step per update")
    if not settings.normalize_advantages:
        unused["scale_steps"] = "unless normalize_advantages=True"
    is_stock = network is None and loss is ppo_loss
    if network is not None or not settings.recurrent:
        unused["gru_size"] = "unless recurrent=True" if network is None else "with your own network="
    network = _choose_network(observation_space, action_space, settings, network)
    recurrent = isinstance(network, RecurrentActorCritic)
    if not is_stock:
        check_loss(loss, Sample, network, observation_space, action_space, settings)

    def init(key: Array, settings: EpochSettings) -> tuple[Any, ...]:
        params = init_params(network, key, observation_space)
        scale = start_scale(settings) if settings.normalize_advantages else None
        return params, descent.init(params, settings), scale

    def update(state: LearnerState, batch: Any) -> tuple[LearnerState, Metrics]:
        settings, steps = state.settings, _steps_of(batch, network)
        check_rollout(steps, observation_space, action_space)
        settings.check_batch(size := steps.reward.size)
        key, shuffle_key = jax.random.split(state.key)

        def step_loss(distribution: Any, value: Array, sample: Sample) -> tuple[Array, Metrics]:
            total, metrics = loss(distribution, value, sample, settings)
            kl = ops.approximate_kl(distribution.log_prob(sample.action) - sample.log_prob)
            return total, {**metrics, "kl": kl}

        batches = (of_sequences if recurrent else of_steps)(
            network, observation_space, step_loss, state.params, batch, shuffle_key, settings
        )
        (samples, minibatches, row_loss), scale = scale_advantages(batches, state)

        def too_far(metrics: Metrics) -> Array:
            return metrics["kl"] > 1.5 * settings.target_kl

        params, optimizer_state, metrics = descent.descend(
            row_loss,
            state.params,
            state.optimizer_state,
            minibatches,
            settings,
            state.steps,
            stop=None if settings.target_kl is None else too_far,
        )
        metrics["explained_variance"] = ops.explained_variance(samples.value, samples.target)
        return LearnerState(params, optimizer_state, settings, key, state.steps.add(size), scale), metrics

    learner = make_learner(init, update, network, settings, given=changes, unused=unused)
    return learner._replace(minibatches=settings.num_minibatches)


def _choose_network(
    observation_space: Space, action_space: Space, settings: EpochSettings, own: nn.Module | None
) -> nn.Module:
    if own is None:
        plain = make_actor_critic(observation_space, action_space, settings)
        if not settings.recurrent:
            return plain
        return RecurrentActorCritic(plain.torso, plain.head, plain.critic_torso, settings.gru_size)
    recurrent = isinstance(own, RecurrentActorCritic)
    if settings.recurrent and not recurrent:
        raise ConfigError("With recurrent=True, network= must be a jaxrl.networks.RecurrentActorCritic.")
    check_network(own, observation_space, action_space, with_value=True, with_memory=recurrent)
    return own


def _steps_of(batch: Any, network: nn.Module) -> Any:
    recurrent = isinstance(network, RecurrentActorCritic)
    if recurrent != isinstance(batch, RecurrentRollout):
        wanted = "RecurrentRollout" if recurrent else "Rollout"
        raise ConfigError(f"This network learns from a {wanted}, but the batch is a {type(batch).__name__}.")
    if not recurrent:
        return batch
    if jnp.shape(batch.memory) != (shape := jnp.shape(batch.steps.reward)[1:] + network.memory_shape):
        raise ConfigError(f"batch.memory must have shape {shape}, but has {jnp.shape(batch.memory)}.")
    return batch.steps
