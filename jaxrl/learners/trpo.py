"""Trust region policy optimisation on single paths (Schulman et al. 2015, sections 5.1 and 6)."""

import math
from collections.abc import Callable
from typing import Any, Literal

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.rollout import Rollout
from jaxrl.envs.spaces import as_input, as_space
from jaxrl.errors import ConfigError
from jaxrl.learners.actors import ChosenActor, check_kl, choose_actor
from jaxrl.learners.advantages import AdvantageSettings, Sample, estimate_advantages, standardize
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.checks import check_loss, check_minibatches, check_rollout
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, OptimizerSettings, adam
from jaxrl.learners.ppo import Loss
from jaxrl.learners.scales import RunningScale, ScaleSettings, start_scale
from jaxrl.networks.actor_critic import CNN_SETTINGS, ActorSettings, TorsoSettings, init_params, make_torso
from jaxrl.networks.torsos import dense
from jaxrl.settings import setting


class StepSettings(ScaleSettings, ActorSettings):
    # Nothing makes up for a shortened step, as Adam does for a scaled advantage.
    scale_steps: float | None = 10_000.0
    step_rule: Literal["trust_region", "natural"] = setting("trust_region", "How long the policy's step is.")
    max_kl: float = setting(0.01, "Limit on a step's mean KL divergence.", above=0)
    line_search_steps: int = setting(10, "Most step lengths tried.", at_least=1)
    line_search_shrink: float = setting(0.8, "Each try's share of the last.", above=0, at_most=1)
    step_size: float = setting(0.3, "The natural gradient's fixed multiplier.", at_least=0)
    cg_iterations: int = setting(10, "Conjugate gradient iterations.", at_least=1)
    cg_damping: float = setting(0.1, "Added to the Fisher matrix's diagonal.", at_least=0)
    fisher_fraction: float = setting(
        1.0, "Share of the batch in the Fisher matrix.", static=True, above=0, at_most=1
    )
    entropy_coefficient: float = setting(0.0, "Weight of the entropy bonus.", at_least=0)


class CriticSettings(OptimizerSettings):
    learning_rate: float = 1e-3
    max_grad_norm: float | None = None
    num_epochs: int = setting(10, "The critic's passes over each batch.", at_least=1)
    num_minibatches: int = setting(4, "The critic's gradient steps in each pass.", at_least=1)


class TRPOSettings(StepSettings, CriticSettings, AdvantageSettings):
    estimator: Literal["gae", "monte_carlo"] = setting("gae", "A critic with GAE, or sampled returns alone.")
    normalize_advantages: bool = setting(True, "Standardise advantages over the batch.")

    def check_batch(self, size: int) -> None:
        if self.estimator == "gae":
            check_minibatches(size, self.num_minibatches)
        if self.normalize_advantages and size < 2:
            raise ConfigError("Advantages cannot be normalised over a batch of one sample.")


def trpo_loss(
    distribution: distrax.Distribution, value: Array, sample: Sample, settings: StepSettings
) -> tuple[Array, Metrics]:
    """Equation 14, negated, for one sample. The critic is fitted apart, so `value` is a constant."""
    ratio = jnp.exp(distribution.log_prob(sample.action) - sample.log_prob)
    bonus = ops.entropy_bonus(distribution, coefficient=settings.entropy_coefficient)
    return -ratio * sample.advantage - bonus, {"entropy": distribution.entropy()}


def improve_policy(
    actor: ChosenActor,
    loss: Callable[[distrax.Distribution, Any], tuple[Array, Metrics]],
    params: Any,
    rows: Any,
    key: Array,
    state: LearnerState,
    unit: Any = 1.0,
) -> tuple[Any, RunningScale | None, Metrics]:
    """The trust-region or natural step on `rows`, each of which has an `observation`, and the new scale.

    After a rare batch, weaker gradients take shorter steps. `unit` is what `loss` was divided by.
    """
    settings, scale, size, fisher_rows = state.settings, state.scale, len(rows.observation), None
    if settings.fisher_fraction < 1:
        picks = ops.permutation(key, size)[: math.ceil(settings.fisher_fraction * size)]
        fisher_rows = ops.take_rows(rows, picks)
    params, metrics = ops.trust_region_step(
        lambda params, row: actor.distribution(params, row.observation),
        loss,
        params,
        rows,
        max_kl=settings.max_kl,
        damping=settings.cg_damping,
        cg_iterations=settings.cg_iterations,
        line_search_steps=settings.line_search_steps,
        line_search_shrink=settings.line_search_shrink,
        step_size=settings.step_size if settings.step_rule == "natural" else None,
        fisher_batch=fisher_rows,
        least_norm=0.0 if scale is None else scale.remembered / unit,
    )
    norm = metrics.pop("natural_norm", 0.0) * unit
    return (
        params,
        scale and scale.add(jnp.nan_to_num(norm, posinf=0.0), state.steps, settings.scale_steps),
        metrics,
    )


def start_step_scale(settings: StepSettings) -> RunningScale | None:
    return start_scale(settings) if settings.step_rule == "trust_region" else None


def unused_step_settings(settings: StepSettings) -> dict[str, str]:
    if settings.step_rule == "natural":
        return dict.fromkeys(
            ("max_kl", "line_search_steps", "line_search_shrink", "scale_steps"), "with step_rule='natural'"
        )
    one_try = {"line_search_shrink": "with line_search_steps=1"} if settings.line_search_steps == 1 else {}
    return {"step_size": "unless step_rule='natural'", **one_try}


def trpo(
    observation_space: Any,
    action_space: Any,
    settings: TRPOSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike | None = None,
    loss: Loss = trpo_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches that were collected with its current parameters.

    `optimizer` fits the critic. If `network` also gives a value, the critic is a second copy of it:
    with shared weights, fitting the critic would move the policy out of its trust region.
    """
    settings = (settings or TRPOSettings()).parsed(**changes)
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    actor = choose_actor(observation_space, action_space, settings, network)
    if network is not None or loss is not trpo_loss:
        check_kl(actor, observation_space)
        check_loss(loss, Sample, actor.network, observation_space, action_space, settings)
    descent = Optimizer(adam if optimizer is None else optimizer)
    unused = actor.unused | descent.unused | unused_step_settings(settings)
    critic: nn.Module | None = actor.network
    if settings.estimator == "monte_carlo":
        if optimizer is not None:
            raise ConfigError("optimizer= fits the critic, and estimator='monte_carlo' has none.")
        critic = None
        unused |= dict.fromkeys((*CriticSettings.rules(), "gae_lambda"), "with estimator='monte_carlo'")
    elif not actor.has_value:
        critic = nn.Sequential([make_torso(observation_space, settings), dense(1, gain=1.0)])
        for name in TorsoSettings.rules().keys() - (CNN_SETTINGS if settings.torso != "cnn" else set()):
            unused.pop(name, None)

    def value(params: Any, observation: Array) -> Array:
        if critic is None:
            return jnp.zeros(())
        output: Any = critic.apply(params["critic"], as_input(observation_space, observation))
        return jnp.reshape(output[1] if actor.has_value else output, ())

    def forward(params: Any, observation: Array) -> tuple[distrax.Distribution, Array]:
        return actor.distribution(params["actor"], observation), value(params, observation)

    def init(key: Array, settings: TRPOSettings) -> tuple[Any, ...]:
        actor_key, critic_key = jax.random.split(key)
        params = {"actor": init_params(actor.network, actor_key, observation_space)}
        if critic is None:
            return params, None, start_step_scale(settings)
        params["critic"] = init_params(critic, critic_key, observation_space)
        return params, descent.init({"critic": params["critic"]}, settings), start_step_scale(settings)

    def fit_critic(state: LearnerState, samples: Sample, key: Array) -> tuple[Any, Any, Metrics]:
        def critic_loss(params: Any, index: Array) -> tuple[Array, Metrics]:
            sample = ops.take_rows(samples, index)
            return ops.value_loss(value(params, sample.observation), sample.target), {}

        settings, start = state.settings, {"critic": state.params["critic"]}
        indices = ops.minibatch_indices(
            key, len(samples.target), num_epochs=settings.num_epochs, num_minibatches=settings.num_minibatches
        )
        params, optimizer_state, metrics = descent.descend(
            critic_loss, start, state.optimizer_state, indices, settings, state.steps
        )
        explained = ops.explained_variance(samples.value, samples.target)
        return params, optimizer_state, {"value_loss": metrics["loss"], "explained_variance": explained}

    def update(state: LearnerState, batch: Rollout) -> tuple[LearnerState, Metrics]:
        settings, size = state.settings, batch.reward.size
        check_rollout(batch, observation_space, action_space)
        settings.check_batch(size)
        key, fisher_key, shuffle_key = jax.random.split(state.key, 3)

        # With values of zero and a lambda of one, GAE is the paper's Monte Carlo estimate of Q.
        estimating = settings.replace(gae_lambda=1.0) if critic is None else settings
        samples = estimate_advantages(forward, state.params, batch, estimating)
        unit = samples.advantage.std() + 1e-8 if settings.normalize_advantages else 1.0
        if settings.normalize_advantages:
            samples = samples._replace(advantage=standardize(samples.advantage))

        def sample_loss(distribution: distrax.Distribution, sample: Sample) -> tuple[Array, Metrics]:
            return loss(distribution, sample.value, sample, settings)

        moved, scale, metrics = improve_policy(
            actor, sample_loss, state.params["actor"], samples, fisher_key, state, unit
        )
        fitted, optimizer_state, fit = (
            ({}, None, {}) if critic is None else fit_critic(state, samples, shuffle_key)
        )
        params = {"actor": moved, **fitted}
        return LearnerState(
            params, optimizer_state, settings, key, state.steps.add(size), scale
        ), metrics | fit

    return make_learner(
        init,
        update,
        actor.network,
        settings,
        given=changes,
        unused=unused,
        policy_params=lambda state: state.params["actor"],
    )
