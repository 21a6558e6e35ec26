"""Trust region policy optimisation on vine samples (Schulman et al. 2015, sections 5.2 and 6)."""

from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.vine import Branches
from jaxrl.envs.spaces import action_example, as_space, encoded_example
from jaxrl.learners.actors import check_kl, choose_actor
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.checks import check_shapes
from jaxrl.learners.trpo import StepSettings, improve_policy, start_step_scale, unused_step_settings
from jaxrl.networks.actor_critic import init_params


def vine_surrogate(distribution: distrax.Distribution, branches: Branches) -> Array:
    """Equation 16 at one state: sum_k w_k Q_k / sum_k w_k, where w_k = pi(a_k) / q(a_k).

    When every action is tried once, the w_k are the probabilities themselves, and this is equation 15.
    """
    log_weights = jax.vmap(distribution.log_prob)(branches.action) - branches.log_prob
    return jnp.sum(jax.nn.softmax(log_weights) * branches.q_value)


def trpo_vine(
    observation_space: Any,
    action_space: Any,
    settings: StepSettings | None = None,
    *,
    network: nn.Module | None = None,
    **changes: Any,
) -> Learner:
    """A learner on `Branches` whose Q-values are those of its current parameters. It needs no critic."""
    settings = (settings or StepSettings()).parsed(**changes)
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    actor = choose_actor(observation_space, action_space, settings, network)
    if network is not None:
        check_kl(actor, observation_space)

    def init(key: Array, settings: StepSettings) -> tuple[Any, ...]:
        return init_params(actor.network, key, observation_space), None, start_step_scale(settings)

    def update(state: LearnerState, batch: Branches) -> tuple[LearnerState, Metrics]:
        check_shapes(
            batch,
            q_value=("states", "branches"),
            observation=("states", *encoded_example(observation_space).shape),
            action=("states", "branches", *action_example(action_space).shape),
            log_prob=("states", "branches"),
        )

        def loss(distribution: distrax.Distribution, branches: Branches) -> tuple[Array, Metrics]:
            bonus = ops.entropy_bonus(distribution, coefficient=state.settings.entropy_coefficient)
            return -vine_surrogate(distribution, branches) - bonus, {"entropy": distribution.entropy()}

        # The weights add up to 1, so a baseline changes only the rounding: equal values give exactly zero.
        batch = batch._replace(q_value=batch.q_value - batch.q_value[:, :1])
        key, fisher_key = jax.random.split(state.key)
        params, scale, metrics = improve_policy(actor, loss, state.params, batch, fisher_key, state)
        return state._replace(params=params, key=key, scale=scale), metrics

    unused = actor.unused | unused_step_settings(settings)
    return make_learner(init, update, actor.network, settings, given=changes, unused=unused)
