"""Trust region policy optimisation on vine samples (Schulman et al. 2015, sections 5.2 and 6)."""

import functools
from typing import Any

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Branches, Metrics
from jaxrl.envs.spaces import Space, action_example, as_space, encoded_example
from jaxrl.learners import checks
from jaxrl.learners.actors import LoneActor, check_kl
from jaxrl.learners.base import Learner, make_learner
from jaxrl.learners.trpo import TRPOSettings, TRPOState, improve_policy, start_step_scale
from jaxrl.networks import unused_network_settings


def vine_surrogate(distribution: distrax.Distribution, branches: Branches) -> Array:
    """Equation 16 at one state: sum_k w_k Q_k / sum_k w_k, where w_k = pi(a_k) / q(a_k).

    When every action is tried once, the w_k are the probabilities themselves, and this is equation 15.
    """
    log_weights = jax.vmap(distribution.log_prob)(branches.action) - branches.log_prob
    return jnp.sum(jax.nn.softmax(log_weights) * branches.q_value)


def update(state: TRPOState, batch: Branches, *, actor: LoneActor) -> tuple[TRPOState, Metrics]:
    def loss(distribution: distrax.Distribution, branches: Branches) -> tuple[Array, Metrics]:
        bonus = ops.entropy_bonus(distribution, coefficient=state.settings.entropy_coefficient)
        return -vine_surrogate(distribution, branches) - bonus, {"entropy": distribution.entropy()}

    # The weights add up to 1, so a baseline changes only the rounding: equal values give exactly zero.
    batch = batch._replace(q_value=batch.q_value - batch.q_value[:, :1])
    key, fisher_key = jax.random.split(state.key)
    params, scale, metrics = improve_policy(state, actor, loss, state.params, batch, fisher_key)
    return state.replace(params=params, key=key, scale=scale), metrics


def trpo_vine(
    observation_space: Space,
    action_space: Space,
    settings: TRPOSettings | None = None,
    *,
    network: nn.Module | None = None,
    **changes: Any,
) -> Learner:
    """A learner on `Branches` whose Q-values are those of its current parameters. It needs no critic."""
    settings = (settings or TRPOSettings()).parsed(**changes)
    spaces = as_space(observation_space), as_space(action_space)
    actor = LoneActor(*spaces, settings, network)
    if network is not None:
        check_kl(actor)
    unused = unused_network_settings(settings, spaces[1], network, sampling="vine")

    def init(key: Array, settings: TRPOSettings) -> tuple:
        return actor.init(key), None, start_step_scale(settings)

    axes = "states", "branches"
    shapes = {
        "observation": ("states", *encoded_example(spaces[0]).shape),
        "action": (*axes, *action_example(spaces[1]).shape),
    }
    check = functools.partial(checks.check_shapes, q_value=axes, **shapes, log_prob=axes)
    step = functools.partial(update, actor=actor)
    return make_learner(
        init, step, actor.network, settings, state=TRPOState, check=check, given=changes, unused=unused
    )
