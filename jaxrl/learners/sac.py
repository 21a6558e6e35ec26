"""Soft actor-critic with a learned entropy coefficient (Haarnoja et al. 2018, algorithm 1)."""

from typing import Any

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
from jaxrl.learners.parts import follow, improve, repeat, start_parts, take_step
from jaxrl.learners.targets import TargetLoss, TargetSample, td_loss
from jaxrl.networks.actor_critic import (
    Actor,
    ActorSettings,
    check_network,
    make_head,
    make_torso,
    unused_network_settings,
)
from jaxrl.networks.distributions import SquashedGaussian
from jaxrl.networks.heads import ConditionalGaussianHead, SquashedHead
from jaxrl.settings import setting


class SACSettings(CriticSettings, ActorSettings):
    """Entropies are in nats, on the scale where the action's bounds are -1 and 1."""

    initial_log_std: float = 0.0
    entropy_coefficient: float = setting(
        1.0, "Weight of the entropy; the first, if it is learned.", at_least=0
    )
    learn_entropy_coefficient: bool = setting(True, "Adjust the weight to hold `target_entropy`.")
    target_entropy: float | None = setting(None, "The entropy to hold; by default, -1 per action dimension.")

    def check(self) -> None:
        is_zero = isinstance(self.entropy_coefficient, float) and self.entropy_coefficient == 0
        if is_zero and self.learn_entropy_coefficient:
            raise ConfigError(
                "A learned entropy_coefficient stays 0. Set learn_entropy_coefficient=False too."
            )


def entropy_coefficient(state: LearnerState) -> Array:
    """alpha. What is learned is the log of its ratio to the first value."""
    return state.settings.entropy_coefficient * jnp.exp(state.params.get("temperature", 0.0))


def sac(
    observation_space: Any,
    action_space: Any,
    settings: SACSettings | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: OptimizerLike = layerwise_adam,
    loss: TargetLoss = td_loss,
    **changes: Any,
) -> Learner:
    """A learner on `Transitions`. `network` replaces the actor, and gives a `SquashedGaussian`."""
    settings = (settings or SACSettings()).parsed(**changes)
    settings.check()
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    check_actions(action_space, continuous=True)
    descent = Optimizer(optimizer)
    unused = unused_network_settings(settings, action_space, None) | descent.unused
    if not settings.learn_entropy_coefficient:
        unused["target_entropy"] = "unless learn_entropy_coefficient=True"
    if network is None:
        head = SquashedHead(make_head(action_space, settings, ConditionalGaussianHead))
        network = Actor(make_torso(observation_space, settings), head)
    else:
        check_network(network, observation_space, action_space, with_value=False, kind=SquashedGaussian)
        # The other network settings still shape the critics.
        unused |= dict.fromkeys(("initial_log_std", "gsde", "gsde_period"), "with your own network=")
    if loss is not td_loss:
        check_loss(loss, TargetSample, network, observation_space, action_space, settings)
    networks = ActorAndCritics(network, observation_space, action_space, settings)

    def init(key: Array, settings: SACSettings) -> tuple[Any, Any]:
        params = networks.init(key)
        if settings.learn_entropy_coefficient:
            params["temperature"] = jnp.zeros((), jnp.float32)
        return start_parts(descent, params, settings, targets=("critic",))

    def gradient_step(state: LearnerState, inputs: tuple[Transitions, Array]) -> tuple[LearnerState, Metrics]:
        (minibatch, (next_noise, noise)), settings = inputs, state.settings
        alpha, actor = entropy_coefficient(state), state.params["actor"]

        def soft_action(observation: Array, noise: Array) -> tuple[Array, Array]:
            action, log_prob = networks.policy(actor, observation).reparameterize(noise)
            return action, -alpha * log_prob

        state, metrics = networks.fit_critics(descent, loss, state, soft_action, minibatch, next_noise)
        critics = state.params["critic"]

        def actor_loss(params: Any, row: tuple[Array, Array]) -> tuple[Array, Metrics]:
            action, log_prob = networks.policy(params, row[0]).reparameterize(row[1])
            return alpha * log_prob - networks.values(critics, row[0], action).min(), {"entropy": -log_prob}

        state, actor_metrics = improve(descent, state, "actor", actor_loss, (minibatch.observation, noise))
        if settings.learn_entropy_coefficient:
            # The gradient of log(alpha) * (entropy - target).
            target = -action_space.size if settings.target_entropy is None else settings.target_entropy
            state = take_step(descent, state, "temperature", actor_metrics["entropy"] - target)
        return follow(state, "critic", settings.tau), metrics | actor_metrics | {"entropy_coefficient": alpha}

    def update(state: LearnerState, batch: Transitions) -> tuple[LearnerState, Metrics]:
        check_transitions(batch, observation_space, action_space)
        key, noise_key = jax.random.split(state.key)
        noise = jax.random.normal(noise_key, (2, *batch.action.shape), jnp.float32)
        state, metrics = repeat(gradient_step, state._replace(key=key), (batch, tuple(noise)))
        return state._replace(steps=state.steps.add(len(batch.reward))), metrics

    def policy_params(state: LearnerState) -> Any:
        return state.params["actor"]

    return make_learner(
        init, update, network, settings, given=changes, unused=unused, policy_params=policy_params
    )
