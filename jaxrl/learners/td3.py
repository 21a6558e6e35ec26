"""Twin delayed DDPG (Fujimoto et al. 2018, algorithm 1), and DDPG as the case without its additions."""

import functools
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.batches import Metrics, Params, Transitions
from jaxrl.envs.spaces import Space, action_example, as_space
from jaxrl.learners import checks
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.critics import ActorAndCritics, Row, Target, in_cycles, least_value
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, adam
from jaxrl.learners.parts import improve, repeat, start_parts, update_target
from jaxrl.learners.targets import TargetLoss, bootstrap, td_loss
from jaxrl.networks.actor_critic import Actor, check_network, make_torso
from jaxrl.networks.explorers import GaussianExplorer, OrnsteinUhlenbeckExplorer, explorer_params
from jaxrl.networks.heads import DeterministicHead
from jaxrl.settings import only_if, setting, shared

_SMOOTHS = [only_if("target_smoothing")]


class TD3Settings(shared.CriticSettings):
    """Noise is on the scale where the action's bounds are -1 and 1."""

    target_smoothing: bool = setting(True, "Add clipped noise to the target's action.")
    target_noise: float = setting(
        0.2, "Standard deviation of the target's noise.", at_least=0, needs=_SMOOTHS
    )
    target_noise_clip: float = setting(0.5, "Limit on the target's noise.", at_least=0, needs=_SMOOTHS)
    noise: Literal["gaussian", "ou"] = setting("gaussian", "Independent or Ornstein-Uhlenbeck exploration.")
    noise_scale: float = setting(0.1, "Standard deviation of the exploration noise.", at_least=0)
    noise_reversion: float = setting(
        0.15, "Share of OU noise lost at each step.", at_least=0, at_most=1, needs=[only_if("noise", "ou")]
    )
    num_critics: int = 2
    policy_delay: int = 2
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


class TD3(TD3Settings, shared.ReplaySettings):
    num_envs: int = 1
    num_steps: int = 2
    gradient_steps: int = 2
    batch_size: int = 256
    buffer_size: int = 100_000
    learning_starts: int = 1000
    n_step: int = 1
    compact_replay: bool | None = None
    normalize_observations: bool = False
    observation_clip: float | None = None
    normalize_rewards: bool = False
    reward_clip: float | None = None


class DDPGSettings(TD3Settings):
    target_smoothing: bool = False
    num_critics: int = 1
    policy_delay: int = 1


class DDPG(DDPGSettings, TD3):
    num_steps: int = 1
    gradient_steps: int = 1


class TD3State(LearnerState):
    """`params` has the "actor", the "critic", the "target_actor" and the "target_critic"."""

    settings: TD3Settings


def update(
    state: TD3State,
    batch: Transitions,
    *,
    networks: ActorAndCritics,
    optimizer: Optimizer,
    target: Target,
    loss: TargetLoss,
) -> tuple[TD3State, Metrics]:
    """Algorithm 1, after the transitions are sampled."""
    settings = state.settings

    def critic_loss(state: TD3State, params: Params, row: Row) -> tuple[Array, Metrics]:
        observation, limit = row.step.next_observation, settings.target_noise_clip
        action = networks.policy(state.params["target_actor"], observation).mode()
        if settings.target_smoothing:
            action += jnp.clip(settings.target_noise * row.noise, -limit, limit)
        values = networks.values(
            state.params["target_critic"], observation, action.clip(-1, 1), row.dropout[0]
        )
        sample = bootstrap(row.step, target(values, settings), settings.gamma)
        return networks.critic_loss(loss, state, params, sample, row.dropout[1])

    def actor_loss(state: TD3State, params: Params, row: Row) -> tuple[Array, Metrics]:
        action = networks.policy(params, row.step.observation).mode()
        first_critic = jax.tree.map(lambda leaf: leaf[:1], state.params["critic"])
        return -networks.values(first_critic, row.step.observation, action, row.dropout[2]).mean(), {}

    def critic_step(state: TD3State, rows: Row) -> tuple[TD3State, Metrics]:
        return improve(optimizer, state, "critic", critic_loss, rows)

    def cycle(state: TD3State, rows: Row) -> tuple[TD3State, Metrics]:
        state, critic_metrics = repeat(critic_step, state, rows)
        state, metrics = improve(optimizer, state, "actor", actor_loss, jax.tree.map(lambda x: x[-1], rows))
        for part in ("actor", "critic"):
            state = update_target(state, part, settings.tau)
        return state, critic_metrics | metrics

    key, noise_key = jax.random.split(state.key)
    rows, key = networks.rows(batch, jax.random.normal(noise_key, batch.action.shape, jnp.float32), key)
    state, metrics = repeat(cycle, state, in_cycles(rows, settings.policy_delay))
    return state.replace(key=key, steps=state.steps.add(len(batch.reward))), metrics


def td3(
    observation_space: Space,
    action_space: Space,
    settings: TD3Settings | None = None,
    *,
    network: nn.Module | None = None,
    critic: nn.Module | None = None,
    target: Target = least_value,
    optimizer: OptimizerLike = adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Transitions`. `network` replaces the actor, whose action is its distribution's mode."""
    settings, descent = (settings or TD3Settings()).parsed(**changes), Optimizer(optimizer)
    spaces = as_space(observation_space), as_space(action_space)
    checks.check_actions(spaces[1], continuous=True)
    unused = settings.without_effect(takes_rate=descent.takes_rate, builds_torso=None in (network, critic))
    if network is None:
        network = Actor(make_torso(spaces[0], settings), DeterministicHead(action_example(spaces[1]).size))
    else:
        check_network(network, *spaces, with_value=False)
    networks = ActorAndCritics(network, critic, spaces, settings)
    networks.check(target, loss, settings)

    def init(key: Array, settings: TD3Settings) -> tuple:
        return start_parts(descent, networks.init(key), settings, targets=("actor", "critic"))

    def policy_params(state: TD3State) -> Params:
        noise = {x: getattr(state.settings, x) for x in ("noise_scale", "noise_reversion") if x not in unused}
        return explorer_params(state.params["actor"], **noise)

    explorer = (OrnsteinUhlenbeckExplorer if settings.noise == "ou" else GaussianExplorer)(network)
    step = functools.partial(update, networks=networks, optimizer=descent, target=target, loss=loss)
    check = functools.partial(checks.check_transitions, *spaces, settings)
    learner = make_learner(
        init, step, explorer, settings, state=TD3State, check=check, given=changes, unused=unused
    )
    return learner._replace(policy_params=policy_params)


def ddpg(
    observation_space: Space, action_space: Space, settings: TD3Settings | None = None, **options: Any
) -> Learner:
    """`td3` with one critic, no delay and no smoothing (Lillicrap et al. 2016)."""
    return td3(observation_space, action_space, settings or DDPGSettings(), **options)
