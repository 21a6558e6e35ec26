"""What every learner is: a pair of pure functions over one kind of state."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.learners.scales import RunningScale
from jaxrl.settings import Settings, refuse_unused


class LearnerState(NamedTuple):
    params: Any
    optimizer_state: Any
    settings: Any
    key: Array
    steps: ops.Counter
    """Environment steps so far, which is what schedules follow."""
    scale: RunningScale | None = None
    """Of PPO's advantages, or of TRPO's natural gradient."""


Update = Callable[[LearnerState, Any], tuple[LearnerState, Metrics]]


class Learner(NamedTuple):
    """`init(key, **traced_settings) -> state` and `update(state, batch) -> (state, metrics)`.

    `network.apply(policy_params(state), observation)` acts. `unused` names the settings that would
    change nothing, with the reason for each.
    """

    init: Callable[..., LearnerState]
    update: Update
    network: nn.Module
    policy_params: Callable[[LearnerState], Any]
    settings: Settings
    unused: Mapping[str, str]
    acting_params: Callable[[LearnerState], Any] | None = None
    """What the collector acts with, where that is not the policy."""
    minibatches: int = 1
    """Into how many parts most of an update's work cuts its batch."""


def make_learner(
    init: Callable[[Array, Any], tuple[Any, ...]],
    update: Update,
    network: nn.Module,
    settings: Settings,
    *,
    given: Mapping[str, Any] = {},
    unused: Mapping[str, str] = {},
    policy_params: Callable[[LearnerState], Any] = lambda state: state.params,
) -> Learner:
    """A learner from `init(key, settings) -> (params, optimizer_state)` and `update`.

    `given` holds the settings that the caller asked for by name.
    """
    refuse_unused(given, unused)

    def init_state(key: Array, **traced: Any) -> LearnerState:
        refuse_unused(traced, unused)
        values = settings.traced(**traced)
        key, init_key = jax.random.split(key)
        params, optimizer_state, *rest = init(init_key, values)
        return LearnerState(params, optimizer_state, values, key, ops.Counter.of(0), *rest)

    return Learner(init_state, update, network, policy_params, settings, unused)
