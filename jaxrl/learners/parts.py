"""Steps on a learner whose parameters are a dict of named parts, each with its own optimiser state.

The slow-moving copy of the part "critic" is "target_critic".
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.learners.base import LearnerState
from jaxrl.learners.optimizers import Optimizer


def start_parts(
    descent: Optimizer, params: dict[str, Any], settings: Any, *, targets: tuple[str, ...]
) -> Any:
    """(params, optimizer_state) for these named parts, with a target copy of each of `targets`."""
    copies = {f"target_{part}": jax.tree.map(jnp.copy, params[part]) for part in targets}
    return params | copies, {part: descent.init(params[part], settings) for part in params}


def improve(
    descent: Optimizer,
    state: LearnerState,
    part: str,
    loss: Callable[[Any, Any], tuple[Array, Metrics]],
    rows: Any,
) -> tuple[LearnerState, Metrics]:
    """One step of `state.params[part]` down the mean of `loss(params, row)`."""
    gradient, metrics = ops.mean_gradient(loss, state.params[part], rows)
    metrics[f"{part}_loss"] = metrics.pop("loss")
    return take_step(descent, state, part, gradient), metrics


def take_step(descent: Optimizer, state: LearnerState, part: str, gradient: Any) -> LearnerState:
    params, optimizer_state = descent.step(
        gradient, state.params[part], state.optimizer_state[part], state.settings, state.steps
    )
    return state._replace(
        params=state.params | {part: params}, optimizer_state=state.optimizer_state | {part: optimizer_state}
    )


def follow(state: LearnerState, part: str, tau: Array) -> LearnerState:
    """Polyak averaging: the target of `part` <- tau * `part` + (1 - tau) * the target."""
    name = f"target_{part}"
    target = optax.incremental_update(state.params[part], state.params[name], tau)
    return state._replace(params=state.params | {name: target})


def repeat(step: Callable[[LearnerState, Any], Any], state: LearnerState, inputs: Any) -> Any:
    """`step(state, one of inputs) -> (state, metrics)` for each of `inputs` in turn; the mean metrics."""
    state, metrics = jax.lax.scan(step, state, inputs)
    return state, jax.tree.map(jnp.mean, metrics)
