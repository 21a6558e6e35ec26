"""Parallelised Q-network (Gallici et al. 2024): Q(lambda) with layer norm, and no replay or target."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Rollout
from jaxrl.envs.spaces import Space
from jaxrl.learners import checks
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.minibatches import shuffle
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.q_learning import QFunction, epsilon_at
from jaxrl.learners.targets import TargetLoss, TargetSample, td_loss
from jaxrl.networks import unused_network_settings
from jaxrl.settings import setting, shared


class PQNSettings(shared.EpsilonSettings, shared.EpochSettings):
    q_lambda: float = setting(0.9, "0 is one-step Q-learning, 1 is Monte Carlo.", at_least=0, at_most=1)
    gamma: float = 0.99
    huber_delta: float | None = None
    initial_epsilon: float = 1.0
    final_epsilon: float = 0.05
    exploration_fraction: float = 0.2
    num_epochs: int = 4
    num_minibatches: int = 4
    learning_rate: float = 1e-3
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


class PQN(PQNSettings, shared.RolloutSettings):
    num_envs: int = 16
    num_steps: int = 32
    normalize_observations: bool = False
    observation_clip: float | None = None
    normalize_rewards: bool = False
    reward_clip: float | None = None

    def check(self) -> None:
        self.check_batch(self.num_envs * self.num_steps)


class PQNState(LearnerState):
    """`params` has the network "q"."""

    settings: PQNSettings


def q_lambda_returns(
    batch: Rollout, next_values: Array, gamma: float, q_lambda: float, scan: Callable = jax.lax.scan
) -> Array:
    """G[t] = r[t] + gamma * ((1 - lambda) * V[t + 1] + lambda * G[t + 1]), where V = max Q.

    V stands in for G where an episode or the data is cut, and both are 0 after a termination.
    """
    next_values, ends = next_values.reshape(batch.reward.shape), (batch.terminated, batch.truncated)
    rewards = batch.reward + gamma * (1 - q_lambda) * jnp.where(batch.terminated, 0.0, next_values)
    return ops.discounted_returns(rewards, *ends, gamma=gamma * q_lambda, next_values=next_values, scan=scan)


def update(
    state: PQNState, rollout: Rollout, *, q: QFunction, optimizer: Optimizer, loss: TargetLoss
) -> tuple[PQNState, Metrics]:
    settings, params, steps = state.settings, state.params["q"], rollout.flatten()
    key, shuffle_key = jax.random.split(state.key)

    next_values = settings.backend.map_rows(lambda x: q.values(params, x).max(), steps.next_observation)
    targets = q_lambda_returns(
        rollout, next_values, settings.gamma, settings.q_lambda, settings.backend.scan_sums
    )
    minibatches = shuffle(
        shuffle_key, TargetSample(steps.observation, steps.action, targets.ravel()), settings
    )
    params, optimizer_state, metrics = optimizer.descend(
        functools.partial(q.error, loss, settings),
        params,
        state.optimizer_state,
        minibatches,
        settings,
        state.steps,
    )

    metrics |= {"q_loss": metrics.pop("loss"), "epsilon": epsilon_at(state)}
    state = state.replace(params={"q": params}, optimizer_state=optimizer_state, key=key)
    return state.replace(steps=state.steps.add(targets.size)), metrics


def pqn(
    observation_space: Space,
    action_space: Space,
    settings: PQNSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Rollout` batches. `network` gives a `distrax.Greedy` over the action values."""
    settings, descent = (settings or PQNSettings()).parsed(**changes), Optimizer(optimizer)
    q = QFunction(observation_space, action_space, settings, network, loss)
    unused = unused_network_settings(settings, q.spaces[1], network, takes_rate=descent.takes_rate)

    def init(key: Array, settings: PQNSettings) -> tuple:
        params = q.init(key)
        return {"q": params}, descent.init(params, settings)

    step = functools.partial(update, q=q, optimizer=descent, loss=loss)
    check = functools.partial(checks.check_rollout, *q.spaces, settings, q.network)
    learner = make_learner(
        init, step, q.explorer, settings, state=PQNState, check=check, given=changes, unused=unused
    )
    return learner._replace(
        policy_params=q.explorer_params, minibatches=settings.num_minibatches, is_one_descent=True
    )
