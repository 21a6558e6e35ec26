"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017, algorithm 1)."""

import functools
from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics
from jaxrl.envs.spaces import Space, as_space
from jaxrl.learners import checks
from jaxrl.learners.actors import choose_actor_critic
from jaxrl.learners.advantages import Loss, Sample, Stepwise, make_forward
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.minibatches import shuffle
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.scales import RunningScale, scale_advantages, start_scale
from jaxrl.learners.sequences import Recurrent
from jaxrl.networks import RecurrentActorCritic, init_params, unused_network_settings
from jaxrl.settings import Need, setting, shared
from jaxrl.settings.shared import PolicyGradientSettings

_CLIPS = Need(shared.STEPS.reason, lambda known: shared.STEPS.is_met(known) or known.get("own_loss", True))


class PPOSettings(PolicyGradientSettings):
    clip_range: float = setting(0.2, "How far the probability ratio may move.", above=0, needs=[_CLIPS])
    value_clip_range: float | None = setting(None, "How far a value may move.", above=0, needs=[_CLIPS])
    value_coefficient: float = 0.5
    entropy_coefficient: float = 0.01
    gamma: float = 0.99
    gae_lambda: float = 0.95
    normalize_advantages: bool = True
    scale_steps: float | None = 50_000.0
    num_epochs: int = 4
    num_minibatches: int = 4
    target_kl: float | None = None
    learning_rate: float = 3e-3
    max_grad_norm: float | None = 0.5
    decay_steps: float | None = None
    final_rate_fraction: float = 0.05
    torso: shared.Torso = "mlp"
    hidden_sizes: tuple[int, ...] = (64, 64)
    channels: tuple[int, ...] = (16,)
    channel_axis: shared.ChannelAxis = "auto"
    activation: shared.Activation = "tanh"
    layer_norm: bool = False
    precision: shared.Precision = "default"
    shared_torso: bool = False
    initial_log_std: float = -0.5
    gsde: bool = False
    gsde_period: int = 4
    recurrent: bool = False
    gru_size: int = 64


class PPO(PPOSettings, shared.SoftBoundsSettings, shared.RolloutSettings):
    num_envs: int = 16
    num_steps: int = 128
    normalize_observations: bool = True
    observation_clip: float | None = None
    normalize_rewards: bool = True
    reward_clip: float | None = None
    soft_bounds: bool = True

    def check(self) -> None:
        self.check_batch(self.num_envs * self.num_steps)


class PPOState(LearnerState):
    settings: PolicyGradientSettings
    scale: RunningScale | None
    """Of the advantages."""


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


def update(
    state: PPOState, rollout: Any, *, model: Stepwise | Recurrent, optimizer: Optimizer, loss: Loss
) -> tuple[PPOState, Metrics]:
    """Algorithm 1, after the rollout."""
    settings, (key, shuffle_key) = state.settings, jax.random.split(state.key)

    def step_loss(distribution: distrax.Distribution, value: Array, sample: Sample) -> tuple[Array, Metrics]:
        total, metrics = loss(distribution, value, sample, settings)
        kl = ops.approximate_kl(distribution.log_prob(sample.action) - sample.log_prob)
        return total, {**metrics, "kl": kl}

    samples = model.estimate_advantages(state.params, rollout, settings)
    minibatches = shuffle(shuffle_key, samples, settings)
    minibatches, scale = scale_advantages(minibatches, samples.advantage, state.scale, settings, state.steps)
    row_loss, limit = functools.partial(model.row_loss, step_loss, state.params), settings.target_kl
    too_far = None if limit is None else lambda metrics: metrics["kl"] > 1.5 * limit
    params, optimizer_state, metrics = optimizer.descend(
        row_loss, state.params, state.optimizer_state, minibatches, settings, state.steps, stop=too_far
    )

    metrics["explained_variance"] = ops.explained_variance(samples.value, samples.target)
    state = state.replace(params=params, optimizer_state=optimizer_state, scale=scale, key=key)
    return state.replace(steps=state.steps.add(samples.value.size)), metrics


def ppo(
    observation_space: Space,
    action_space: Space,
    settings: PolicyGradientSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: Loss = ppo_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches that were collected with its current parameters.

    With `recurrent=True`, or a `RecurrentActorCritic` as the network, it takes a `RecurrentRollout`.
    """
    settings, descent = (settings or PPOSettings()).parsed(**changes), Optimizer(optimizer)
    spaces = as_space(observation_space), as_space(action_space)
    facts = {"takes_rate": descent.takes_rate, "own_loss": loss is not ppo_loss}
    unused = unused_network_settings(settings, spaces[1], network, **facts)
    module = choose_actor_critic(*spaces, settings, network)
    if network is not None or loss is not ppo_loss:
        checks.check_loss(loss, Sample, module, *spaces, settings)
    recurrent = isinstance(module, RecurrentActorCritic)
    model = Recurrent(module, spaces[0]) if recurrent else Stepwise(make_forward(module, spaces[0]))

    def init(key: Array, settings: PolicyGradientSettings) -> tuple:
        params = init_params(module, key, spaces[0])
        scale = start_scale(settings.scale_steps) if settings.normalize_advantages else None
        return params, descent.init(params, settings), scale

    step = functools.partial(update, model=model, optimizer=descent, loss=loss)
    check = functools.partial(checks.check_rollout, *spaces, settings, module)
    learner = make_learner(
        init, step, module, settings, state=PPOState, check=check, given=changes, unused=unused
    )
    return learner._replace(minibatches=settings.num_minibatches, is_one_descent=True)
