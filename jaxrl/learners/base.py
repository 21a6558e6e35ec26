"""What every learner is: a pair of pure functions over a declared state."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Node, Params
from jaxrl.errors import ConfigError
from jaxrl.settings import Settings, refuse_unused


class LearnerState(Node):
    """What every learner keeps. A subclass declares whatever else one does."""

    params: Params
    optimizer_state: Any
    settings: Any
    key: Array
    steps: ops.Counter
    """Environment steps so far, which is what schedules follow."""


Update = Callable[..., tuple[LearnerState, Metrics]]


class Learner(NamedTuple):
    """`init(key, **traced_settings) -> state` and `update(state, batch) -> (state, metrics)`.

    `network.apply(policy_params(state), observation)` acts. `unused` names the settings that would
    change nothing, with the reason for each.
    """

    init: Callable[..., LearnerState]
    update: Update
    network: nn.Module
    policy_params: Callable[..., Params]
    settings: Settings
    unused: Mapping[str, str]
    acting_params: Callable[..., Params] | None = None
    """What the collector acts with, where that is not the policy."""
    minibatches: int = 1
    """Into how many parts most of an update's work cuts its batch."""
    is_one_descent: bool = False
    """Whether each pass over the batch needs the result of the one before."""


def make_learner(
    init: Callable[..., tuple],
    update: Update,
    network: nn.Module,
    settings: Settings,
    *,
    state: type[LearnerState] = LearnerState,
    check: Callable[..., None] = lambda batch: None,
    given: Iterable[str] = (),
    unused: Mapping[str, str] = {},
    policy_params: Callable[..., Params] = lambda state: state.params,
) -> Learner:
    """A learner from `init(key, settings) -> (params, optimizer_state)` and `update`.

    With your own class of `state`, `init` also gives each field that it adds. `check(batch)` runs before
    each update, and `given` names the settings that the caller asked for.
    """
    refuse_unused(given, unused)

    def init_state(key: Array, **traced: Any) -> LearnerState:
        refuse_unused(traced, unused)
        values = settings.traced(**traced)
        key, init_key = jax.random.split(key)
        params, optimizer_state, *own = init(init_key, values)
        return state(params, optimizer_state, values, key, ops.Counter.of(0), *own)

    def checked_update(state: LearnerState, batch: tuple, **parts: Any) -> tuple[LearnerState, Metrics]:
        check(batch)
        return update(state, batch, **parts)

    return Learner(init_state, checked_update, network, policy_params, settings, unused)


def extend(learner: Learner, update: Update, state: type[LearnerState] | None, init: Callable) -> Learner:
    """`learner` behind `update(learner, state, batch)`, with the fields from `init(key, settings)` too."""

    def init_state(key: Array, **traced: Any) -> LearnerState:
        key, own_key = jax.random.split(key)
        base = learner.init(key, **traced)
        if state and not issubclass(state, type(base)):
            raise ConfigError(f"{state.__name__} must be a subclass of {type(base).__name__}.")
        whole = (state or type(base))(**vars(base), **init(own_key, base.settings))
        # A default such as 1.0 must be an array from the start, or the first update would change its type.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), whole)

    return learner._replace(init=init_state, update=functools.partial(update, learner), is_one_descent=False)
