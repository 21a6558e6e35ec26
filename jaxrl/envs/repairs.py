"""Environments and wrappers that bend the step contract, made to keep it."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.endings import FINAL, Ending
from jaxrl.envs.gymnax_import import Environment
from jaxrl.envs.names import is_environment
from jaxrl.errors import ConfigError

# What gymnax's `step` calls, and what those call in turn.
_HOOKS = ("step_env", "reset_env", "is_truncated", "reset")
_INNER_HOOKS = ("get_obs", "observe", "is_terminal", "is_terminated")
_TRIED_EPISODES, _TRIED_STEPS = 8, 16
TIMED_OUT = "_timed_out"


def is_plain(source: Any) -> bool:
    """Whether `step` and `reset` are gymnax's own, so that `step_env` can stand in for them."""
    return all(
        getattr(getattr(source, method), "__func__", None) is getattr(Environment, method)
        and getattr(source, method).__self__ is source
        for method in ("step", "reset")
    )


def with_hooks_called(source: Any) -> Any:
    """`source`, or a copy in which no layer's methods are passed by, as when a wrapper borrows `step`."""
    inner = {name: x for name, x in getattr(source, "__dict__", {}).items() if is_environment(x)}
    changes = {name: new for name, old in inner.items() if (new := with_hooks_called(old)) is not old}
    source = _copy(source, changes) if changes else source
    stepper, label = getattr(source.step, "__self__", source), type(source).__name__
    is_gymnaxs = getattr(source.step, "__func__", None) is Environment.step
    own = [name for name in _HOOKS + _INNER_HOOKS if name in dir(source)]
    if is_plain(source) or not own or (stepper is source and not is_gymnaxs):
        return source
    if own == ["reset"] and not is_gymnaxs:
        return source
    unheard = own if not is_gymnaxs else [] if "step_env" in own else [x for x in own if x in _INNER_HOOKS]
    if unheard:
        raise ConfigError(
            f"{label}.{unheard[0]} is never called, as the wrapper borrows the step of the environment "
            "inside it. Override step and reset in the wrapper, or subclass the environment."
        )
    has_own_reset = "reset" in own and getattr(source.reset, "__func__", None) is not Environment.reset
    copy = _copy(source, {"reset_env": source.reset} if has_own_reset else {})
    vars(copy).update(
        {name: types.MethodType(getattr(Environment, name), copy) for name in ("step", "reset")}
    )
    return copy


def _copy(source: Any, changes: dict[str, Any]) -> Any:
    # `copy.copy` would send a wrapper's `__getattr__` round in circles.
    copy = object.__new__(type(source))
    vars(copy).update(vars(source) | changes)
    return copy


@dataclasses.dataclass(frozen=True)
class TrueEnds:
    """A six-value step that always restarts. `info` has the final observation, unless that cannot be had."""

    reset: Callable[..., Any]
    own_step: Callable[..., Any]
    restarts_by_itself: bool

    def step(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        ending = Ending(self.own_step, jax.random.clone(key), state, action, params)
        heeded = [cause for cause in ending.causes if ending.restarts_after(cause)]
        clocks = [cause for cause in ending.causes if ending.is_clock(cause)]
        is_known = ending.shows_restart or ending.claimed is not None
        final = ending.claimed if ending.claim_is_right else ending.final
        result, final, info, *causes = ending.flow.values(
            (ending.flow.outputs[:5], final, ending.info, heeded, clocks)
        )
        restarted, timed_out = (
            functools.reduce(jnp.logical_or, x, jnp.array(False)).reshape(()) for x in causes
        )
        start, outcome = result[:2], result[2:]
        if len(heeded) < len(ending.causes):
            is_due = jnp.logical_or(*outcome[1:]).reshape(()) & ~restarted
            fresh = self.reset(jax.random.fold_in(key, 2), params)
            start = jax.tree.map(lambda new, old: jnp.where(is_due, new, old), tuple(fresh), start)
        return *start, *outcome, info | {TIMED_OUT: timed_out} | ({FINAL: final} if is_known else {})


def with_true_ends(source: Any, step: Any, state: Any, action: Any, params: Any) -> Any:
    """`source` if its six-value `step` is right, or else `TrueEnds`, or else a `ConfigError`."""
    ending = Ending(step, jax.eval_shape(jax.random.key, 0), state, action, params)
    restarts = all(map(ending.restarts_after, ending.causes))
    if ending.claim_is_right and restarts:
        return source
    if ending.claimed is None or ending.claim_is_right or ending.claim_is_of_a_layer:
        return TrueEnds(source.reset, step, restarts)
    shapes = (jax.tree.map(lambda x: x.aval.shape, seen) for seen in (ending.claimed, ending.observation))
    if next(shapes) == next(shapes) and _claim_holds(source.reset, step, action, params):
        return source
    if not (ending.shows_restart and restarts):
        raise ConfigError(
            f"info[{FINAL!r}] differs from the observation while an episode goes on, and the true one cannot "
            "be recovered. Wherever a wrapper changes the observation, change that entry in the same way."
        )
    return TrueEnds(source.reset, step, restarts)


def _claim_holds(reset: Any, step: Any, action: Any, params: Any) -> bool:
    """What the dataflow leaves open, some steps decide."""
    known = jax.tree.map(lambda x: np.ones(x.shape, x.dtype) if isinstance(x, jax.core.Tracer) else x, params)

    def advance(state: Any, key: Array) -> tuple[Any, Array]:
        observation, after, _, *flags, info = step(key, state, jax.tree.map(jnp.zeros_like, action), known)
        pairs = zip(*map(jax.tree.leaves, (observation, info[FINAL])), strict=True)
        same = jnp.stack([jnp.allclose(a, b, atol=1e-6, equal_nan=True) for a, b in pairs]).all()
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)
        return after, same | jnp.logical_or(*flags)

    def play(seed: Array) -> Array:
        reset_key, key = jax.random.split(jax.random.key(seed))
        start = jax.tree.map(jnp.asarray, reset(reset_key, known)[1])
        return jax.lax.scan(advance, start, jax.random.split(key, _TRIED_STEPS))[1]

    with jax.core.eval_context(), jax.debug_key_reuse(False):
        return bool(np.all(jax.jit(jax.vmap(play))(np.arange(_TRIED_EPISODES))))
