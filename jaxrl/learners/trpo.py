"""Trust region policy optimisation on single paths (Schulman et al. 2015, sections 5.1 and 6)."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Params, Rollout
from jaxrl.envs.spaces import Space, as_space
from jaxrl.errors import ConfigError
from jaxrl.learners import checks
from jaxrl.learners.actors import LoneActor, LoneCritic, check_kl
from jaxrl.learners.advantages import Loss, Sample, estimate_advantages, standardize
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.minibatches import shuffle
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.scales import RunningScale, start_scale
from jaxrl.networks import init_params, unused_network_settings
from jaxrl.settings import Need, only_if, setting, shared
from jaxrl.settings.shared import CONTINUOUS, HEAD, RATE, SINGLE_PATH

_REGION = only_if("step_rule", "trust_region", "with step_rule='natural'")
_RETRIES = Need("with line_search_steps=1", lambda known: known["line_search_steps"] > 1)
_CRITIC = SINGLE_PATH, only_if("estimator", "gae", "with estimator='monte_carlo'")


class TRPOSettings(shared.ActorSettings, shared.EpochSettings, shared.AdvantageSettings):
    step_rule: Literal["trust_region", "natural"] = setting("trust_region", "How long the policy's step is.")
    max_kl: float = setting(0.01, "Limit on a step's mean KL divergence.", above=0, needs=[_REGION])
    line_search_steps: int = setting(10, "Most step lengths tried.", at_least=1, needs=[_REGION])
    line_search_shrink: float = setting(
        0.8, "Each try's share of the last.", above=0, at_most=1, needs=[_REGION, _RETRIES]
    )
    # Shorter than PPO's: nothing makes up for a shortened step, as Adam does for a scaled advantage.
    scale_steps: float | None = setting(
        1e4, "Steps for which a rare batch's scale holds.", at_least=1, needs=[_REGION]
    )
    step_size: float = setting(
        0.3, "The gradient's multiplier.", at_least=0, needs=[only_if("step_rule", "natural")]
    )
    cg_iterations: int = setting(10, "Conjugate gradient iterations.", at_least=1)
    cg_damping: float = setting(0.1, "Added to the Fisher matrix's diagonal.", at_least=0)
    fisher_fraction: float = setting(
        1.0, "Share of the batch in that matrix.", static=True, above=0, at_most=1
    )
    entropy_coefficient: float = setting(0.0, "Weight of the entropy bonus.", at_least=0)
    estimator: Literal["gae", "monte_carlo"] = setting(
        "gae", "A critic, or returns alone.", needs=[SINGLE_PATH]
    )
    gamma: float = 0.99
    gae_lambda: float = setting(0.95, needs=_CRITIC)
    normalize_advantages: bool = setting(True, needs=[SINGLE_PATH])
    num_epochs: int = setting(10, "The critic's passes over each batch.", needs=_CRITIC)
    num_minibatches: int = setting(4, "The critic's gradient steps in each pass.", needs=_CRITIC)
    learning_rate: float = setting(1e-3, needs=[*_CRITIC, RATE])
    max_grad_norm: float | None = setting(None, needs=_CRITIC)
    decay_steps: float | None = setting(None, needs=[*_CRITIC, RATE])
    final_rate_fraction: float = setting(0.05, needs=[*_CRITIC, RATE])
    torso: shared.Torso = "mlp"
    hidden_sizes: tuple[int, ...] = (64, 64)
    channels: tuple[int, ...] = (16,)
    channel_axis: shared.ChannelAxis = "auto"
    activation: shared.Activation = "tanh"
    layer_norm: bool = False
    precision: shared.Precision = "default"
    initial_log_std: float = -0.5
    gsde: bool = setting(False, needs=[SINGLE_PATH, HEAD, CONTINUOUS])
    gsde_period: int = 4

    def check_batch(self, size: int) -> None:
        if self.estimator == "gae":
            super().check_batch(size)
        if self.normalize_advantages and size < 2:
            raise ConfigError("Advantages cannot be normalised over a batch of one sample.")


class TRPO(TRPOSettings, shared.SoftBoundsSettings, shared.VineSettings):
    sampling: Literal["single_path", "vine"] = setting("single_path", "How Q-values are sampled.")
    num_envs: int = 16
    num_steps: int = 128
    num_states: int = 128
    num_branches: int | None = None
    branch_steps: int = 64
    proposal: Literal["policy", "uniform"] = "policy"
    common_random_numbers: bool = True
    normalize_observations: bool = True
    observation_clip: float | None = None
    normalize_rewards: bool = True
    reward_clip: float | None = None
    soft_bounds: bool = True

    def check(self) -> None:
        if self.sampling == "single_path":
            self.check_batch(self.num_envs * self.num_steps)


class TRPOState(LearnerState):
    """On single paths, `params` has the "actor" and any "critic". The optimiser is the critic's."""

    settings: TRPOSettings
    scale: RunningScale | None
    """Of the natural gradient."""


def trpo_loss(
    distribution: distrax.Distribution, value: Array, sample: Sample, settings: TRPOSettings
) -> tuple[Array, Metrics]:
    """Equation 14, negated, for one sample. The critic is fitted apart, so `value` is a constant."""
    ratio = jnp.exp(distribution.log_prob(sample.action) - sample.log_prob)
    bonus = ops.entropy_bonus(distribution, coefficient=settings.entropy_coefficient)
    return -ratio * sample.advantage - bonus, {"entropy": distribution.entropy()}


def improve_policy(
    state: TRPOState, actor: LoneActor, loss: Callable, params: Params, rows: Any, key: Array, unit: Any = 1.0
) -> tuple[Params, RunningScale | None, Metrics]:
    """The step of section 6 on `rows`, each of which has an `observation`, and the new scale.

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
    norm = jnp.nan_to_num(metrics.pop("natural_norm", 0.0) * unit, posinf=0.0)
    return params, scale and scale.add(norm, state.steps, settings.scale_steps), metrics


def update(
    state: TRPOState,
    rollout: Rollout,
    *,
    actor: LoneActor,
    critic: LoneCritic | None,
    optimizer: Optimizer,
    loss: Loss,
) -> tuple[TRPOState, Metrics]:
    """Estimate advantages, take the policy's step, and fit the critic."""
    settings, old = state.settings, state.params
    key, fisher_key, shuffle_key = jax.random.split(state.key, 3)

    def forward(params: Params, observation: Array) -> tuple[distrax.Distribution, Array]:
        value = critic.value(params, observation) if critic else jnp.zeros(())
        return actor.distribution(params["actor"], observation), value

    def policy_loss(distribution: distrax.Distribution, sample: Sample) -> tuple[Array, Metrics]:
        sample = sample._replace(
            old_distribution=lambda: actor.distribution(old["actor"], sample.observation)
        )
        return loss(distribution, sample.value, sample, settings)

    # With values of zero and a lambda of one, GAE is the paper's Monte Carlo estimate of Q.
    samples = estimate_advantages(
        forward, old, rollout, settings if critic else settings.replace(gae_lambda=1.0)
    )
    unit = samples.advantage.std() + 1e-8 if settings.normalize_advantages else 1.0
    if settings.normalize_advantages:
        samples = samples._replace(advantage=standardize(samples.advantage))
    moved, scale, metrics = improve_policy(state, actor, policy_loss, old["actor"], samples, fisher_key, unit)

    fitted: Params = {}
    if critic:
        fitted, optimizer_state, fit = optimizer.descend(
            lambda params, row: (ops.value_loss(critic.value(params, row[0]), row[1]), {}),
            {"critic": old["critic"]},
            state.optimizer_state,
            shuffle(shuffle_key, (samples.observation, samples.target), settings),
            settings,
            state.steps,
        )
        metrics |= {
            "value_loss": fit["loss"],
            "explained_variance": ops.explained_variance(samples.value, samples.target),
        }
        state = state.replace(optimizer_state=optimizer_state)
    steps = state.steps.add(samples.value.size)
    return state.replace(params={"actor": moved, **fitted}, scale=scale, key=key, steps=steps), metrics


def start_step_scale(settings: TRPOSettings) -> RunningScale | None:
    return start_scale(settings.scale_steps) if settings.step_rule == "trust_region" else None


def trpo(
    observation_space: Space,
    action_space: Space,
    settings: TRPOSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: Loss = trpo_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches that were collected with its current parameters.

    `optimizer` fits the critic. If `network` also gives a value, the critic is a second copy of it.
    """
    settings, descent = (settings or TRPOSettings()).parsed(**changes), Optimizer(optimizer or adam)
    spaces = as_space(observation_space), as_space(action_space)
    actor = LoneActor(*spaces, settings, network)
    if network is not None or loss is not trpo_loss:
        check_kl(actor)
        checks.check_loss(loss, Sample, actor.network, *spaces, settings)
    critic = LoneCritic(actor, settings) if settings.estimator == "gae" else None
    if critic is None and optimizer not in (adam, None):
        raise ConfigError("optimizer= fits the critic, and estimator='monte_carlo' has none.")
    builds = network is None or bool(critic and not critic.is_copy)
    unused = unused_network_settings(
        settings, spaces[1], network, takes_rate=descent.takes_rate, builds_torso=builds
    )

    def init(key: Array, settings: TRPOSettings) -> tuple:
        actor_key, critic_key = jax.random.split(key)
        fitted = {"critic": init_params(critic.network, critic_key, spaces[0])} if critic else {}
        optimizer_state = descent.init(fitted, settings) if critic else None
        return {"actor": actor.init(actor_key), **fitted}, optimizer_state, start_step_scale(settings)

    step = functools.partial(update, actor=actor, critic=critic, optimizer=descent, loss=loss)
    check = functools.partial(checks.check_rollout, *spaces, settings, actor.network)
    learner = make_learner(
        init, step, actor.network, settings, state=TRPOState, check=check, given=changes, unused=unused
    )
    return learner._replace(policy_params=lambda state: state.params["actor"])
