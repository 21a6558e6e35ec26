"""The cross-entropy method on episodes: keep the best, and make the policy imitate their actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.episodes import Episodes, discounted_total, spread_steps
from jaxrl.envs.spaces import action_example, as_space, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.learners.actors import choose_actor
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.checks import check_loss, check_shapes
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, OptimizerSettings, adam
from jaxrl.networks.actor_critic import ActorSettings, init_params
from jaxrl.networks.torsos import Activation
from jaxrl.settings import setting


class EliteSettings(ActorSettings):
    hidden_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu"
    percentile: float = setting(70.0, "Elites score at least this percentile.", at_least=0, at_most=100)


class CEMSettings(EliteSettings, OptimizerSettings):
    learning_rate: float = 0.01
    max_grad_norm: float | None = None
    gamma: float = setting(1.0, "Discount per step in the score that ranks episodes.", at_least=0, at_most=1)
    memory_size: int = setting(0, "Past elite episodes that compete with each batch.", at_least=0)
    gradient_steps: int = setting(1, "Gradient steps in each update.", at_least=1)
    batch_size: int = setting(1024, "Most elite steps in a gradient step.", at_least=1, at_most=32768)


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


def cem(
    observation_space: Any,
    action_space: Any,
    settings: CEMSettings | None = None,
    *,
    max_steps: int | None = None,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: Callable[[distrax.Distribution, Array, EliteStep, Any], tuple[Array, Metrics]] = cem_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Episodes`. To have a memory, it needs the `max_steps` that they are padded to.

    Its `optimizer_state` is a pair: the optimiser's own state, and the remembered `Episodes`.
    """
    settings = (settings or CEMSettings()).parsed(**changes)
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    actor = choose_actor(observation_space, action_space, settings, network)
    descent = Optimizer(optimizer)
    step = (
        encoded_example(observation_space),
        action_example(action_space),
        jax.ShapeDtypeStruct((), "float32"),
    )
    if settings.memory_size and max_steps is None:
        raise ConfigError("memory_size needs max_steps, the length that episodes are padded to.")
    if network is not None or loss is not cem_loss:
        check_loss(loss, EliteStep, actor.network, observation_space, action_space, settings)

    def init(key: Array, settings: CEMSettings) -> tuple[Any, Any]:
        params, memory, size = init_params(actor.network, key, observation_space), None, settings.memory_size
        if size:
            observation, action, reward = (jnp.zeros((size, max_steps, *x.shape), x.dtype) for x in step)
            memory = Episodes(observation, action, reward, jnp.zeros(size, jnp.int32))
        return params, (descent.init(params, settings), memory)

    def update(state: LearnerState, batch: Episodes) -> tuple[LearnerState, Metrics]:
        settings, (optimizer_state, memory) = state.settings, state.optimizer_state
        axes = "episodes", max_steps or "num_steps"
        shapes = {"observation": (*axes, *step[0].shape), "action": (*axes, *step[1].shape)}
        check_shapes(batch, reward=axes, length=axes[:1], **shapes)
        keys = jax.random.split(state.key, settings.gradient_steps + 1)

        pool = jax.tree.map(jnp.asarray, batch)
        if memory is not None:
            pool = jax.tree.map(lambda new, old: jnp.concatenate([new, old], dtype=old.dtype), pool, memory)
        score = score_episodes(pool, settings.gamma)
        elite = ops.select_elites(score, percentile=settings.percentile)

        def draw(key: Array) -> tuple[EliteStep, Array]:
            episode, time, counts = spread_steps(key, jnp.where(elite, pool.length, 0), settings.batch_size)
            sample = EliteStep(pool.observation[episode, time], pool.action[episode, time], score[episode])
            return sample, counts / counts.mean()

        def weighted_loss(params: Any, row: tuple[EliteStep, Array]) -> tuple[Array, Metrics]:
            sample, weight = row
            terms = loss(actor.distribution(params, sample.observation), jnp.zeros(()), sample, settings)
            return jax.tree.map(lambda term: weight * term, terms)

        *fitted, metrics = descent.descend(
            weighted_loss, state.params, optimizer_state, jax.vmap(draw)(keys[1:]), settings, state.steps
        )
        # With no elites there is nothing to learn, and even the optimiser's momentum must not act.
        params, optimizer_state = optax.tree.where(elite.any(), fitted, [state.params, optimizer_state])
        metrics = {name: jnp.where(elite.any(), value, 0.0) for name, value in metrics.items()}
        if memory is not None:
            memory = optax.tree.where(elite.any(), newest_elites(pool, elite, settings.memory_size), memory)
        steps = state.steps.add(batch.length.sum())
        state = LearnerState(params, (optimizer_state, memory), settings, keys[0], steps)
        return state, metrics | elite_metrics(score, elite)

    unused = actor.unused | descent.unused
    return make_learner(init, update, actor.network, settings, given=changes, unused=unused)


def score_episodes(episodes: Episodes, gamma: Array) -> Array:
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
