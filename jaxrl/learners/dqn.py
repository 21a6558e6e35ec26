"""Deep Q-learning (Mnih et al. 2015) with the double estimate (van Hasselt et al. 2016)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.collectors.base import Metrics
from jaxrl.collectors.replay import Transitions
from jaxrl.learners.base import Learner, LearnerState
from jaxrl.learners.checks import check_transitions
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, layerwise_adam
from jaxrl.learners.parts import follow, improve, repeat, start_parts
from jaxrl.learners.q_learning import QFunction, QSettings, value_of
from jaxrl.learners.targets import TargetLoss, TargetSample, bootstrap, td_loss
from jaxrl.settings import setting


class DQNSettings(QSettings):
    learning_rate: float = 2e-3
    double: bool = setting(True, "Let the online network choose the action that the target scores.")
    target_period: int = setting(
        100, "Gradient steps between moves of the target network.", at_least=1, at_most=2**31 - 1
    )
    tau: float = setting(1.0, "Share of the network mixed into its target at a move.", above=0, at_most=1)


def dqn(
    observation_space: Any,
    action_space: Any,
    settings: DQNSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = layerwise_adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Transitions`. `network` gives a `distrax.Greedy` over the action values."""
    settings = (settings or DQNSettings()).parsed(**changes)
    q, descent = QFunction(observation_space, action_space, settings, network, loss), Optimizer(optimizer)

    def init(key: Array, settings: DQNSettings) -> tuple[Any, Any]:
        params, optimizer_state = start_parts(descent, {"q": q.init(key)}, settings, targets=("q",))
        return params, optimizer_state | {"target_age": jnp.zeros((), jnp.int32)}

    def gradient_step(state: LearnerState, minibatch: Transitions) -> tuple[LearnerState, Metrics]:
        settings, online, target = state.settings, state.params["q"], state.params["target_q"]

        def q_loss(params: Any, row: Transitions) -> tuple[Array, Metrics]:
            next_values = q.values(target, row.next_observation)
            next_value = next_values.max()
            if settings.double:
                next_value = value_of(q.values(online, row.next_observation).argmax(), next_values)
            sample = TargetSample(row.observation, row.action, bootstrap(row, next_value, settings.gamma))
            return q.error(params, sample, settings)

        state, metrics = improve(descent, state, "q", q_loss, minibatch)
        age = (state.optimizer_state["target_age"] + 1) % settings.target_period
        state = state._replace(optimizer_state=state.optimizer_state | {"target_age": age})
        return follow(state, "q", jnp.where(age == 0, settings.tau, 0.0)), metrics

    def update(state: LearnerState, batch: Transitions) -> tuple[LearnerState, Metrics]:
        check_transitions(batch, q.observation_space, q.action_space)
        state, metrics = repeat(gradient_step, state, batch)
        return state._replace(steps=state.steps.add(len(batch.reward))), metrics

    return q.learner(init, update, descent, settings, changes)
