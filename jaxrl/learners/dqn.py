"""Deep Q-learning (Mnih et al. 2015) with the double estimate (van Hasselt et al. 2016)."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Metrics, Params, Transitions
from jaxrl.envs.spaces import Space
from jaxrl.learners import checks
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.parts import improve, repeat, start_parts, update_target
from jaxrl.learners.q_learning import QFunction, epsilon_at, value_of
from jaxrl.learners.targets import TargetLoss, bootstrap, td_loss
from jaxrl.networks import unused_network_settings
from jaxrl.settings import setting, shared


class DQNSettings(shared.EpsilonSettings):
    double: bool = setting(True, "Let the online network choose the action that the target scores.")
    target_period: int = setting(
        50, "Gradient steps between moves of the target.", at_least=1, at_most=2**31 - 1
    )
    tau: float = setting(1.0, "Share of the network mixed into its target at a move.", above=0, at_most=1)
    gamma: float = 0.99
    huber_delta: float | None = None
    initial_epsilon: float = 1.0
    final_epsilon: float = 0.05
    exploration_fraction: float = 0.2
    learning_rate: float = 2e-3
    max_grad_norm: float | None = None
    decay_steps: float | None = None
    final_rate_fraction: float = 0.05
    torso: shared.Torso = "mlp"
    hidden_sizes: tuple[int, ...] = (64, 64)
    channels: tuple[int, ...] = (16,)
    channel_axis: shared.ChannelAxis = "auto"
    activation: shared.Activation = "relu"
    layer_norm: bool = True
    precision: shared.Precision = "default"


class DQN(DQNSettings, shared.ReplaySettings):
    num_envs: int = 1
    num_steps: int = 4
    gradient_steps: int = 1
    batch_size: int = 64
    buffer_size: int = 100_000
    learning_starts: int = 1000
    n_step: int = 3
    compact_replay: bool | None = None
    normalize_observations: bool = True
    observation_clip: float | None = None
    normalize_rewards: bool = False
    reward_clip: float | None = None


class DQNState(LearnerState):
    """`params` has the network "q", and "target_q"."""

    settings: DQNSettings
    target_age: Array
    """Gradient steps since the target last moved."""


def update(
    state: DQNState, batch: Transitions, *, q: QFunction, optimizer: Optimizer, loss: TargetLoss
) -> tuple[DQNState, Metrics]:
    settings, epsilon = state.settings, epsilon_at(state)

    def q_loss(state: DQNState, params: Params, step: Transitions) -> tuple[Array, Metrics]:
        next_values = q.values(state.params["target_q"], step.next_observation)
        next_value = next_values.max()
        if settings.double:
            next_value = value_of(q.values(state.params["q"], step.next_observation).argmax(), next_values)
        return q.error(loss, settings, params, bootstrap(step, next_value, settings.gamma))

    def gradient_step(state: DQNState, minibatch: Transitions) -> tuple[DQNState, Metrics]:
        state, metrics = improve(optimizer, state, "q", q_loss, minibatch)
        age = (state.target_age + 1) % settings.target_period
        return update_target(
            state.replace(target_age=age), "q", jnp.where(age == 0, settings.tau, 0.0)
        ), metrics

    state, metrics = repeat(gradient_step, state, batch)
    return state.replace(steps=state.steps.add(len(batch.reward))), metrics | {"epsilon": epsilon}


def dqn(
    observation_space: Space,
    action_space: Space,
    settings: DQNSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Transitions`. `network` gives a `distrax.Greedy` over the action values."""
    settings, descent = (settings or DQNSettings()).parsed(**changes), Optimizer(optimizer)
    q = QFunction(observation_space, action_space, settings, network, loss)
    unused = unused_network_settings(settings, q.spaces[1], network, takes_rate=descent.takes_rate)

    def init(key: Array, settings: DQNSettings) -> tuple:
        return *start_parts(descent, {"q": q.init(key)}, settings, targets=("q",)), jnp.zeros((), jnp.int32)

    step = functools.partial(update, q=q, optimizer=descent, loss=loss)
    check = functools.partial(checks.check_transitions, *q.spaces, settings)
    learner = make_learner(
        init, step, q.explorer, settings, state=DQNState, check=check, given=changes, unused=unused
    )
    return learner._replace(policy_params=q.explorer_params)
