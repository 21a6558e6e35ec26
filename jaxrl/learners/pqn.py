"""Parallelised Q-network (Gallici et al. 2024): Q(lambda) with layer norm, and no replay or target."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.rollout import Rollout
from jaxrl.learners.base import Learner, LearnerState
from jaxrl.learners.checks import check_minibatches, check_rollout
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.q_learning import QFunction, QSettings
from jaxrl.learners.targets import TargetLoss, TargetSample, td_loss
from jaxrl.settings import setting


class PQNSettings(QSettings):
    layer_norm: bool = True
    num_epochs: int = setting(4, "Passes over each batch.", at_least=1)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", at_least=1)
    q_lambda: float = setting(0.9, "0 is one-step Q-learning, 1 is Monte Carlo.", at_least=0, at_most=1)

    def check_batch(self, size: int) -> None:
        check_minibatches(size, self.num_minibatches)


def q_lambda_returns(batch: Rollout, next_values: Array, gamma: Array, q_lambda: Array) -> Array:
    """G[t] = r[t] + gamma * ((1 - lambda) * V[t + 1] + lambda * G[t + 1]), where V = max Q.

    V stands in for G where an episode or the data is cut, and both are 0 after a termination.
    """
    rewards = batch.reward + gamma * (1 - q_lambda) * jnp.where(batch.terminated, 0.0, next_values)
    return ops.discounted_returns(
        rewards, batch.terminated, batch.truncated, gamma=gamma * q_lambda, next_values=next_values
    )


def pqn(
    observation_space: Any,
    action_space: Any,
    settings: PQNSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches. `network` gives a `distrax.Greedy` over the action values."""
    settings = (settings or PQNSettings()).parsed(**changes)
    q, descent = QFunction(observation_space, action_space, settings, network, loss), Optimizer(optimizer)

    def init(key: Array, settings: PQNSettings) -> tuple[Any, Any]:
        params = q.init(key)
        return {"q": params}, descent.init(params, settings)

    def update(state: LearnerState, batch: Rollout) -> tuple[LearnerState, Metrics]:
        settings, params, size = state.settings, state.params["q"], batch.reward.size
        check_rollout(batch, q.observation_space, q.action_space)
        settings.check_batch(size)
        rows = jax.tree.map(lambda leaf: jnp.asarray(leaf).reshape(size, *leaf.shape[2:]), batch)
        next_values = ops.map_rows(
            lambda observation: q.values(params, observation).max(), rows.next_observation
        )
        targets = q_lambda_returns(
            batch, next_values.reshape(batch.reward.shape), settings.gamma, settings.q_lambda
        )
        samples = TargetSample(rows.observation, rows.action, targets.ravel())

        def q_loss(params: Any, index: Array) -> tuple[Array, Metrics]:
            return q.error(params, ops.take_rows(samples, index), settings)

        key, shuffle_key = jax.random.split(state.key)
        indices = ops.minibatch_indices(
            shuffle_key, size, num_epochs=settings.num_epochs, num_minibatches=settings.num_minibatches
        )
        params, optimizer_state, metrics = descent.descend(
            q_loss, params, state.optimizer_state, indices, settings, state.steps
        )
        metrics["q_loss"] = metrics.pop("loss")
        return LearnerState({"q": params}, optimizer_state, settings, key, state.steps.add(size)), metrics

    return q.learner(init, update, descent, settings, changes)._replace(minibatches=settings.num_minibatches)
