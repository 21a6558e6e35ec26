"""Soft actor-critic with a learned entropy coefficient (Haarnoja et al. 2018, algorithm 1)."""

import functools
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Metrics, Params, Transitions
from jaxrl.envs.spaces import Space, as_space
from jaxrl.errors import ConfigError
from jaxrl.learners import checks
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.critics import ActorAndCritics, Row, Target, in_cycles, least_value
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.parts import improve, repeat, start_parts, take_step, update_target
from jaxrl.learners.targets import TargetLoss, bootstrap, td_loss
from jaxrl.networks import ConditionalGaussianHead, SquashedGaussian, SquashedHead, unused_network_settings
from jaxrl.networks.actor_critic import Actor, check_network, make_head, make_torso
from jaxrl.settings import only_if, setting, shared


class SACSettings(shared.CriticSettings, shared.ActorSettings):
    """Entropies are in nats, on the scale where the action's bounds are -1 and 1."""

    entropy_coefficient: float = setting(
        1.0, "Weight of the entropy; the first, if it is learned.", at_least=0
    )
    learn_entropy_coefficient: bool = setting(True, "Adjust the weight to hold `target_entropy`.")
    target_entropy: float | None = setting(
        None, "By default, -1 for each action dimension.", needs=[only_if("learn_entropy_coefficient")]
    )
    actor_objective: Literal["min", "mean"] = setting("min", "What the actor climbs of the critics' values.")
    num_critics: int = 2
    policy_delay: int = 1
    gamma: float = 0.99
    tau: float = 0.005
    huber_delta: float | None = None
    learning_rate: float = 1e-3
    max_grad_norm: float | None = None
    decay_steps: float | None = None
    final_rate_fraction: float = 0.05
    torso: shared.Torso = "mlp"
    hidden_sizes: tuple[int, ...] = (256, 256)
    channels: tuple[int, ...] = (16,)
    channel_axis: shared.ChannelAxis = "auto"
    activation: shared.Activation = "relu"
    layer_norm: bool = True
    precision: shared.Precision = "default"
    initial_log_std: float = 0.0
    gsde: bool = False
    gsde_period: int = 4

    def check(self) -> None:
        is_zero = isinstance(self.entropy_coefficient, float) and self.entropy_coefficient == 0
        if is_zero and self.learn_entropy_coefficient:
            raise ConfigError(
                "A learned entropy_coefficient stays 0. Set learn_entropy_coefficient=False too."
            )


class SAC(SACSettings, shared.ReplaySettings):
    num_envs: int = 1
    num_steps: int = 1
    gradient_steps: int = 1
    batch_size: int = 256
    buffer_size: int = 100_000
    learning_starts: int = 1000
    n_step: int = 1
    compact_replay: bool | None = None
    normalize_observations: bool = False
    observation_clip: float | None = None
    normalize_rewards: bool = False
    reward_clip: float | None = None


class SACState(LearnerState):
    """`params` has the "actor", "critic", "target_critic" and, if it is learned, "temperature"."""

    settings: SACSettings

    @property
    def alpha(self) -> Array:
        """The temperature is the log of its ratio to the first value."""
        return self.settings.entropy_coefficient * jnp.exp(self.params.get("temperature", 0.0))


def update(
    state: SACState,
    batch: Transitions,
    *,
    networks: ActorAndCritics,
    optimizer: Optimizer,
    target: Target,
    loss: TargetLoss,
) -> tuple[SACState, Metrics]:
    """Algorithm 1's gradient steps."""
    settings = state.settings

    def critic_loss(state: SACState, params: Params, row: Row) -> tuple[Array, Metrics]:
        """Equation 5, with the soft value of equation 3."""
        observation = row.step.next_observation
        action, log_prob = networks.policy(state.params["actor"], observation).reparameterize(row.noise)
        values = networks.values(state.params["target_critic"], observation, action, row.dropout[0])
        sample = bootstrap(row.step, target(values, settings) - state.alpha * log_prob, settings.gamma)
        return networks.critic_loss(loss, state, params, sample, row.dropout[1])

    def actor_loss(state: SACState, params: Params, row: Row) -> tuple[Array, Metrics]:
        """Equation 9."""
        action, log_prob = networks.policy(params, row.step.observation).reparameterize(row.noise)
        values = networks.values(state.params["critic"], row.step.observation, action, row.dropout[2])
        value = values.mean() if settings.actor_objective == "mean" else values.min(0).mean()
        return state.alpha * log_prob - value, {"entropy": -log_prob}

    def critic_step(state: SACState, rows: Row) -> tuple[SACState, Metrics]:
        state, metrics = improve(optimizer, state, "critic", critic_loss, rows)
        return update_target(state, "critic", settings.tau), metrics

    def cycle(state: SACState, inputs: tuple[Row, Array]) -> tuple[SACState, Metrics]:
        state, critic_metrics = repeat(critic_step, state, inputs[0])
        last = jax.tree.map(lambda leaf: leaf[-1], inputs[0]._replace(noise=inputs[1]))
        state, metrics = improve(optimizer, state, "actor", actor_loss, last)
        metrics["entropy_coefficient"] = state.alpha
        if settings.learn_entropy_coefficient:
            # The gradient of equation 18, in log(alpha).
            goal = -batch.action.shape[-1] if settings.target_entropy is None else settings.target_entropy
            state = take_step(optimizer, state, "temperature", metrics["entropy"] - goal)
        return state, critic_metrics | metrics

    key, noise_key = jax.random.split(state.key)
    next_noise, noise = jax.random.normal(noise_key, (2, *batch.action.shape), jnp.float32)
    rows, key = networks.rows(batch, next_noise, key)
    state, metrics = repeat(cycle, state, in_cycles((rows, noise), settings.policy_delay))
    return state.replace(key=key, steps=state.steps.add(len(batch.reward))), metrics


def sac(
    observation_space: Space,
    action_space: Space,
    settings: SACSettings | None = None,
    *,
    network: nn.Module | None = None,
    critic: nn.Module | None = None,
    target: Target = least_value,
    optimizer: OptimizerLike = adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Transitions`. `network` replaces the actor, and gives a `SquashedGaussian`."""
    settings, descent = (settings or SACSettings()).parsed(**changes), Optimizer(optimizer)
    settings.check()
    spaces = as_space(observation_space), as_space(action_space)
    checks.check_actions(spaces[1], continuous=True)
    facts = {"takes_rate": descent.takes_rate, "builds_torso": None in (network, critic)}
    unused = unused_network_settings(settings, spaces[1], network, **facts)
    if network is None:
        head = SquashedHead(make_head(spaces[1], settings, ConditionalGaussianHead))
        network = Actor(make_torso(spaces[0], settings), head)
    else:
        check_network(network, *spaces, with_value=False, kind=SquashedGaussian)
    networks = ActorAndCritics(network, critic, spaces, settings)
    networks.check(target, loss, settings)

    def init(key: Array, settings: SACSettings) -> tuple:
        learned = {"temperature": jnp.zeros((), jnp.float32)} if settings.learn_entropy_coefficient else {}
        return start_parts(descent, networks.init(key) | learned, settings, targets=("critic",))

    step = functools.partial(update, networks=networks, optimizer=descent, target=target, loss=loss)
    check = functools.partial(checks.check_transitions, *spaces, settings)
    learner = make_learner(
        init, step, network, settings, state=SACState, check=check, given=changes, unused=unused
    )
    return learner._replace(policy_params=lambda state: state.params["actor"])
