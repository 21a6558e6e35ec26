"""The cross-entropy method on episodes: keep the best, and make the policy imitate their actions."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.batches import Episodes, Metrics, Params
from jaxrl.envs.spaces import Space, action_example, as_space, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.learners import checks
from jaxrl.learners.actors import LoneActor
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.networks import unused_network_settings
from jaxrl.ops.returns import discounted_total
from jaxrl.ops.shuffle import spread_steps
from jaxrl.settings import Need, only_if, setting, shared
from jaxrl.settings.shared import CONTINUOUS, HEAD, RATE

_EPISODES = [only_if("search", "episodes", "with search='parameters'")]
_PARAMETERS = [only_if("search", "parameters", "with search='episodes'")]
_NEVER = [Need("with the cross-entropy method", lambda known: False)]


class EliteSettings(shared.ActorSettings):
    percentile: float = setting(70.0, "Elites score at least this percentile.", at_least=0, at_most=100)
    torso: shared.Torso = "mlp"
    hidden_sizes: tuple[int, ...] = (128,)
    channels: tuple[int, ...] = (16,)
    channel_axis: shared.ChannelAxis = "auto"
    activation: shared.Activation = "relu"
    layer_norm: bool = False
    precision: shared.Precision = "default"
    initial_log_std: float = setting(-0.5, needs=[*_EPISODES, HEAD, CONTINUOUS])


class CEMSettings(EliteSettings, shared.OptimizerSettings):
    gamma: float = setting(1.0, "Discount per step in the score that ranks episodes.", at_least=0, at_most=1)
    memory_size: int = setting(0, "Past elites that compete with each batch.", at_least=0, needs=_EPISODES)
    gradient_steps: int = setting(1, "Gradient steps in each update.", at_least=1, needs=_EPISODES)
    batch_size: int = setting(1024, "Most elite steps in one.", at_least=1, at_most=32768, needs=_EPISODES)
    learning_rate: float = setting(0.01, needs=[*_EPISODES, RATE])
    max_grad_norm: float | None = setting(None, needs=_EPISODES)
    decay_steps: float | None = setting(None, needs=[*_EPISODES, RATE])
    final_rate_fraction: float = setting(0.05, needs=[*_EPISODES, RATE])


class ParameterSettings(EliteSettings):
    initial_std: float = setting(0.5, "First spread of each weight.", at_least=0, needs=_PARAMETERS)
    min_std: float = setting(0.01, "Floor on the spread.", above=0, needs=_PARAMETERS)
    extra_std: float = setting(0.25, "Extra noise on each weight.", at_least=0, needs=_PARAMETERS)
    extra_std_decay: float = setting(
        0.95, "Its share after a refit.", at_least=0, at_most=1, needs=_PARAMETERS
    )


class CEM(CEMSettings, ParameterSettings, shared.SoftBoundsSettings, shared.EpisodeSettings):
    search: Literal["episodes", "parameters"] = setting("episodes", "What the elites are.")
    num_envs: int = setting(16, "Episodes, or candidate weights, in each update.", at_least=2)
    num_steps: int | None = None
    episodes_per_candidate: int = 1
    normalize_observations: bool = False
    observation_clip: float | None = None
    soft_bounds: bool = True
    gsde: bool = setting(False, needs=_NEVER)
    gsde_period: int = setting(4, needs=_NEVER)

    def check(self) -> None:
        if self.search == "episodes" and self.memory_size and self.normalize_observations:
            raise ConfigError(
                "normalize_observations would leave remembered episodes on an old scale. Set memory_size=0."
            )


class CEMState(LearnerState):
    settings: CEMSettings
    elites: Episodes | None
    """The newest `memory_size` of earlier batches."""


class EliteStep(NamedTuple):
    """One step of an elite episode as a loss sees it, with that episode's score."""

    observation: Array
    action: Array
    score: Array


def cem_loss(
    distribution: distrax.Distribution, value: Array, sample: EliteStep, settings: CEMSettings
) -> tuple[Array, Metrics]:
    """The negative log-likelihood of an elite action. There is no critic, so `value` is zero."""
    return -distribution.log_prob(sample.action), {"entropy": distribution.entropy()}


def update(
    state: CEMState, batch: Episodes, *, actor: LoneActor, optimizer: Optimizer, loss: Callable
) -> tuple[CEMState, Metrics]:
    settings, pool = state.settings, jax.tree.map(jnp.asarray, batch)
    keys = jax.random.split(state.key, settings.gradient_steps + 1)
    if state.elites is not None:
        pool = jax.tree.map(lambda new, old: jnp.concatenate([new, old], dtype=old.dtype), pool, state.elites)
    score = score_episodes(pool, settings.gamma)
    elite = ops.select_elites(score, percentile=settings.percentile)

    def draw(key: Array) -> tuple[EliteStep, Array]:
        episode, time, counts = spread_steps(key, jnp.where(elite, pool.length, 0), settings.batch_size)
        sample = EliteStep(pool.observation[episode, time], pool.action[episode, time], score[episode])
        return sample, counts / counts.mean()

    def weighted_loss(params: Params, row: tuple[EliteStep, Array]) -> tuple[Array, Metrics]:
        sample, weight = row
        terms = loss(actor.distribution(params, sample.observation), jnp.zeros(()), sample, settings)
        return jax.tree.map(lambda term: weight * term, terms)

    *fitted, metrics = optimizer.descend(
        weighted_loss, state.params, state.optimizer_state, jax.vmap(draw)(keys[1:]), settings, state.steps
    )
    # With no elites there is nothing to learn, and even the optimiser's momentum must not act.
    new = [*fitted, state.elites and newest_elites(pool, elite, settings.memory_size)]
    params, optimizer_state, elites = optax.tree.where(
        elite.any(), new, [state.params, state.optimizer_state, state.elites]
    )
    metrics = {name: jnp.where(elite.any(), value, 0.0) for name, value in metrics.items()}
    state = state.replace(params=params, optimizer_state=optimizer_state, elites=elites, key=keys[0])
    return state.replace(steps=state.steps.add(batch.length.sum())), metrics | elite_metrics(score, elite)


def score_episodes(episodes: Episodes, gamma: float) -> Array:
    """Each episode's discounted return, or NaN for an empty slot."""
    real = jnp.arange(episodes.reward.shape[1])[None] < episodes.length[:, None]
    score = discounted_total(jnp.where(real, episodes.reward, 0.0), gamma)
    return jnp.where(episodes.length > 0, score, jnp.nan)


def newest_elites(pool: Episodes, elite: Array, size: int) -> Episodes:
    """The first `size` elites of `pool`, which is ordered from new to old. Spare slots have no length."""
    (rows,) = jnp.nonzero(elite, size=size)
    kept = ops.take_rows(pool, rows)
    return kept._replace(length=jnp.where(jnp.arange(size) < elite.sum(), kept.length, 0))


def elite_metrics(score: Array, elite: Array) -> Metrics:
    count = elite.sum(dtype=jnp.float32)
    return {"elites": count, "elite_score": jnp.sum(score, where=elite) / jnp.maximum(count, 1)}


def cem(
    observation_space: Space,
    action_space: Space,
    settings: CEMSettings | None = None,
    *,
    network: nn.Module | None = None,
    max_steps: int | None = None,
    optimizer: OptimizerLike = adam,
    loss: Callable = cem_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Episodes`. To have a memory, it needs the `max_steps` that they are padded to."""
    settings, descent = (settings or CEMSettings()).parsed(**changes), Optimizer(optimizer)
    spaces = as_space(observation_space), as_space(action_space)
    actor = LoneActor(*spaces, settings, network)
    if settings.memory_size and max_steps is None:
        raise ConfigError("memory_size needs max_steps, the length that episodes are padded to.")
    if network is not None or loss is not cem_loss:
        checks.check_loss(loss, EliteStep, actor.network, *spaces, settings)
    unused = unused_network_settings(settings, spaces[1], network, takes_rate=descent.takes_rate)
    row = encoded_example(spaces[0]), action_example(spaces[1]), jax.ShapeDtypeStruct((), "float32")

    def init(key: Array, settings: CEMSettings) -> tuple:
        params, elites, size = actor.init(key), None, settings.memory_size
        if size:
            observation, action, reward = (jnp.zeros((size, max_steps, *x.shape), x.dtype) for x in row)
            elites = Episodes(observation, action, reward, jnp.zeros(size, jnp.int32))
        return params, descent.init(params, settings), elites

    axes = "episodes", max_steps or "num_steps"
    shapes = {"observation": (*axes, *row[0].shape), "action": (*axes, *row[1].shape)}
    check = functools.partial(checks.check_shapes, reward=axes, length=axes[:1], **shapes)
    step = functools.partial(update, actor=actor, optimizer=descent, loss=loss)
    return make_learner(
        init, step, actor.network, settings, state=CEMState, check=check, given=changes, unused=unused
    )
