"""Steps on a learner whose parameters are a dict of named parts, each with its own optimiser state.

The slow-moving copy of the part "critic" is "target_critic".
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Params
from jaxrl.learners.base import LearnerState
from jaxrl.learners.optimizers import Optimizer
from jaxrl.settings.shared import OptimizerSettings

S = TypeVar("S", bound=LearnerState)


def start_parts(
    optimizer: Optimizer, params: Params, settings: OptimizerSettings, *, targets: tuple[str, ...]
) -> tuple[Params, dict[str, optax.OptState]]:
    """(params, optimizer_state) for these named parts, with a target copy of each of `targets`."""
    copies = {f"target_{part}": jax.tree.map(jnp.copy, params[part]) for part in targets}
    return params | copies, {part: optimizer.init(params[part], settings) for part in params}


def improve(
    optimizer: Optimizer,
    state: S,
    part: str,
    loss: Callable[[S, Params, Any], tuple[Array, Metrics]],
    rows: ArrayTree,
) -> tuple[S, Metrics]:
    """One step of `state.params[part]` down the mean of `loss(state, params, row)`."""
    gradient, metrics = ops.mean_gradient(functools.partial(loss, state), state.params[part], rows)
    metrics[f"{part}_loss"] = metrics.pop("loss")
    return take_step(optimizer, state, part, gradient), metrics


def take_step(optimizer: Optimizer, state: S, part: str, gradient: ArrayTree) -> S:
    params, optimizer_state = optimizer.step(
        gradient, state.params[part], state.optimizer_state[part], state.settings, state.steps
    )
    return state.replace(
        params=state.params | {part: params}, optimizer_state=state.optimizer_state | {part: optimizer_state}
    )


def update_target(state: S, part: str, tau: Array | float) -> S:
    """Polyak averaging: the target of `part` <- tau * `part` + (1 - tau) * the target."""
    name = f"target_{part}"
    target = optax.incremental_update(state.params[part], state.params[name], tau)
    return state.replace(params=state.params | {name: target})


def repeat(step: Callable[..., tuple[S, Metrics]], state: S, inputs: ArrayTree) -> tuple[S, Metrics]:
    """`step(state, one of inputs) -> (state, metrics)` for each of `inputs` in turn; the mean metrics."""
    state, metrics = jax.lax.scan(step, state, inputs)
    return state, jax.tree.map(jnp.mean, metrics)
