"""Twin delayed DDPG (Fujimoto et al. 2018, algorithm 1), and DDPG as the case without its additions."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.collectors.base import Metrics
from jaxrl.collectors.replay import Transitions
from jaxrl.envs.spaces import as_space
from jaxrl.errors import ConfigError
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.checks import check_actions, check_loss, check_transitions
from jaxrl.learners.critics import ActorAndCritics, CriticSettings
from jaxrl.learners.optimizers import Optimizer, OptimizerLike, layerwise_adam
from jaxrl.learners.parts import follow, improve, repeat, start_parts
from jaxrl.learners.targets import TargetLoss, TargetSample, td_loss
from jaxrl.networks.actor_critic import Actor, check_network, make_torso, unused_network_settings
from jaxrl.networks.explorers import GaussianExplorer, OrnsteinUhlenbeckExplorer, explorer_params
from jaxrl.networks.heads import DeterministicHead
from jaxrl.settings import setting


class TD3Settings(CriticSettings):
    """Noise is on the scale where the action's bounds are -1 and 1."""

    policy_delay: int = setting(2, "Critic steps for each step of the actor and targets.", at_least=1)
    target_smoothing: bool = setting(True, "Add clipped noise to the target's action.")
    target_noise: float = setting(0.2, "Standard deviation of the target's noise.", at_least=0)
    target_noise_clip: float = setting(0.5, "Limit on the target's noise.", at_least=0)
    noise: Literal["gaussian", "ou"] = setting("gaussian", "Independent or Ornstein-Uhlenbeck exploration.")
    noise_scale: float = setting(0.1, "Standard deviation of the exploration noise.", at_least=0)
    noise_reversion: float = setting(0.15, "Share of OU noise lost at each step.", at_least=0, at_most=1)

    def check_cycles(self, gradient_steps: int) -> None:
        if gradient_steps % self.policy_delay:
            raise ConfigError(
                f"gradient_steps ({gradient_steps}) must be a multiple of policy_delay "
                f"({self.policy_delay}). To keep its ratio to environment steps, raise num_steps with it."
            )

    def unused_noise(self) -> dict[str, str]:
        unused = {} if self.noise == "ou" else {"noise_reversion": "unless noise='ou'"}
        if not self.target_smoothing:
            unused |= dict.fromkeys(("target_noise", "target_noise_clip"), "unless target_smoothing=True")
        return unused


class DDPGSettings(TD3Settings):
    num_critics: int = 1
    policy_delay: int = 1
    target_smoothing: bool = False


def td3(
    observation_space: Any,
    action_space: Any,
    settings: TD3Settings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = layerwise_adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Transitions`. `network` replaces the actor, whose action is its distribution's mode."""
    settings = (settings or TD3Settings()).parsed(**changes)
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    check_actions(action_space, continuous=True)
    descent = Optimizer(optimizer)
    # The network settings still shape the critics when the actor is a user's own.
    unused = unused_network_settings(settings, action_space, None) | descent.unused | settings.unused_noise()
    if network is None:
        network = Actor(make_torso(observation_space, settings), DeterministicHead(action_space.size))
    else:
        check_network(network, observation_space, action_space, with_value=False)
    if loss is not td_loss:
        check_loss(loss, TargetSample, network, observation_space, action_space, settings)
    networks = ActorAndCritics(network, observation_space, action_space, settings)

    def init(key: Array, settings: TD3Settings) -> tuple[Any, Any]:
        return start_parts(descent, networks.init(key), settings, targets=("actor", "critic"))

    def critic_step(state: LearnerState, inputs: tuple[Transitions, Array]) -> tuple[LearnerState, Metrics]:
        settings = state.settings

        def smoothed_action(observation: Array, noise: Array) -> tuple[Array, float]:
            action = networks.policy(state.params["target_actor"], observation).mode()
            if settings.target_smoothing:
                limit = settings.target_noise_clip
                action += jnp.clip(settings.target_noise * noise, -limit, limit)
            return jnp.clip(action, -1.0, 1.0), 0.0

        return networks.fit_critics(descent, loss, state, smoothed_action, *inputs)

    def cycle(state: LearnerState, inputs: tuple[Transitions, Array]) -> tuple[LearnerState, Metrics]:
        state, critic_metrics = repeat(critic_step, state, inputs)
        first_critic = jax.tree.map(lambda leaf: leaf[:1], state.params["critic"])

        def actor_loss(params: Any, observation: Array) -> tuple[Array, Metrics]:
            action = networks.policy(params, observation).mode()
            return -networks.values(first_critic, observation, action)[0], {}

        state, actor_metrics = improve(descent, state, "actor", actor_loss, inputs[0].observation[-1])
        for part in ("actor", "critic"):
            state = follow(state, part, state.settings.tau)
        return state, critic_metrics | actor_metrics

    def update(state: LearnerState, batch: Transitions) -> tuple[LearnerState, Metrics]:
        check_transitions(batch, observation_space, action_space)
        settings.check_cycles(len(batch.reward))
        key, noise_key = jax.random.split(state.key)
        inputs = batch, jax.random.normal(noise_key, batch.action.shape, jnp.float32)
        cycles = jax.tree.map(lambda leaf: leaf.reshape(-1, settings.policy_delay, *leaf.shape[1:]), inputs)
        state, metrics = repeat(cycle, state._replace(key=key), cycles)
        return state._replace(steps=state.steps.add(len(batch.reward))), metrics

    explorer = OrnsteinUhlenbeckExplorer if settings.noise == "ou" else GaussianExplorer

    def policy_params(state: LearnerState) -> Any:
        names = [name for name in ("noise_scale", "noise_reversion") if name not in unused]
        return explorer_params(
            state.params["actor"], **{name: getattr(state.settings, name) for name in names}
        )

    return make_learner(
        init, update, explorer(network), settings, given=changes, unused=unused, policy_params=policy_params
    )


def ddpg(
    observation_space: Any, action_space: Any, settings: TD3Settings | None = None, **options: Any
) -> Learner:
    """`td3` with one critic, no delay and no smoothing (Lillicrap et al. 2016)."""
    return td3(observation_space, action_space, settings or DDPGSettings(), **options)
