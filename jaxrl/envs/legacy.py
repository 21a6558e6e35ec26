"""Environments written for gymnax 0.x, whose one `done` flag also fires at the time limit.

A step is taken a second time, with the same key and a later limit. If it still ends, it terminated.
The compiler drops whatever the two have in common.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.envs.endings import FINAL
from jaxrl.envs.gymnax_import import Environment
from jaxrl.envs.repairs import TIMED_OUT, is_plain, with_hooks_called, with_true_ends
from jaxrl.errors import ConfigError
from jaxrl.jaxprs import operations

LIMIT_NAMES = ("max_steps_in_episode", "max_timesteps", "max_episode_steps", "max_steps")
# A wrapper that repeats an action passes the limit by up to this many steps.
_MOST_REPEATS = 1000
_SHAPE_OF_A_STEP = (
    "step must return (observation, state, reward, terminated, truncated, info) with "
    "info['final_observation'], as in gymnax 1, or (observation, state, reward, done, info)."
)


def time_limit(source: Any, params: Any) -> Any:
    """The most steps in an episode, or None if the environment names no such number."""
    limits = (getattr(holder, name, None) for holder in (params, source) for name in LIMIT_NAMES)
    return next((limit for limit in limits if limit is not None), None)


def modernize(source: Any, params: Any, action: Any) -> Any:
    """`source`, or a wrapper that gives it gymnax 1's `step`. `action` is an example."""
    if type(source).__module__.startswith(("gymnax.environments.", "jaxrl.")):
        return source
    source = with_hooks_called(source)
    state = jax.eval_shape(lambda: source.reset(jax.random.key(0), params)[1])

    def reads_limit(step: Callable[..., Any]) -> bool:
        return _reads_limit(
            lambda params, *inputs: step(jax.random.key(0), *inputs, params)[3], params, state, action
        )

    if is_plain(source):
        return _OldStepEnv(source) if reads_limit(source.step_env) else source

    def outcome(env: Any) -> Any:
        return jax.eval_shape(lambda *inputs: env.step(jax.random.key(0), *inputs, params), state, action)

    result = outcome(source)
    if len(result) not in (5, 6):
        raise ConfigError(_SHAPE_OF_A_STEP)
    has_final = isinstance(result[-1], dict) and FINAL in result[-1]

    def six_values(*inputs: Any) -> Any:
        return _six_values(source.step(*inputs))

    folded, driver = reads_limit(six_values), with_true_ends(source, six_values, state, action, params)
    if len(result) == 6 and not folded:
        if not has_final and FINAL not in outcome(driver)[-1]:
            raise ConfigError(_SHAPE_OF_A_STEP)
        return driver
    counts = not folded and not _has_flags(result[-1])
    if (counts and time_limit(source, params) is None) or not (folded or has_final or _owns_step_env(source)):
        raise ConfigError(
            "step returns one done flag, and its time limit cannot be told from a termination. Make done "
            "include `time >= params.max_steps_in_episode`, or return gymnax 1's six values."
        )
    return _OldStep(source, driver, folded=folded, counts=counts)


def restarts_by_itself(driver: Any) -> bool:
    """False if it is `modernize` that restarts the episodes of its result."""
    return getattr(driver.restarting if isinstance(driver, _OldStep) else driver, "restarts_by_itself", True)


class _OldStepEnv(Environment):
    """A subclass of gymnax's `Environment` whose `step_env` also ends at the time limit."""

    def __init__(self, source: Any):
        self.source = source

    def reset_env(self, key: Array, params: Any) -> Any:
        return self.source.reset_env(key, params)

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        later = self.source.step_env(jax.random.clone(key), state, action, _later(params))
        *transition, done, info = self.source.step_env(key, state, action, params)
        return *transition, jnp.logical_and(done, later[3]), info

    def is_truncated(self, state: Any, params: Any) -> Any:
        return self.source.is_truncated(state, params)


@dataclasses.dataclass(frozen=True)
class _OldStep:
    """Anything with a `step` of its own. A state is the source's, and the episode's step count."""

    source: Any
    restarting: Any
    """`source`, or `TrueEnds` around it."""
    folded: bool
    """Whether the flag reads the limit from the parameters."""
    counts: bool
    """Whether only the step count shows the limit."""

    def reset(self, key: Array, params: Any) -> Any:
        observation, state = self.source.reset(key, params)
        return observation, (state, jnp.zeros((), jnp.int32))

    def step(self, key: Array, counted: Any, action: Any, params: Any) -> Any:
        def step(params: Any, env: Any = self.source) -> Any:
            return _six_values(env.step(jax.random.clone(key), counted[0], action, params))

        observation, state, reward, terminated, truncated, info = step(params, self.restarting)
        done, count, final = jnp.logical_or(terminated, truncated), counted[1] + 1, observation
        if self.folded:
            # Under a later limit nothing was reset, so that observation is the final one.
            final, still_terminated = step(_later(params))[0], step(_later(params, _MOST_REPEATS))[3]
            terminated = jnp.logical_and(terminated, still_terminated)
            if self.restarting is not self.source:
                terminated &= ~info[TIMED_OUT]
        elif self.counts:
            terminated = jnp.logical_and(terminated, count != time_limit(self.source, params))
        if FINAL in info:
            final = info[FINAL]
        elif _owns_step_env(self.source):
            # gymnax 0.x's `step` gives `step_env` the first half of its key.
            final = self.source.step_env(jax.random.split(key)[0], counted[0], action, params)[0]
        ended = jnp.reshape(done, ())
        final = jax.tree.map(lambda last, usual: jnp.where(ended, last, usual), final, observation)
        flags = terminated, jnp.logical_or(truncated, done & jnp.logical_not(terminated))
        return observation, (state, jnp.where(ended, 0, count)), reward, *flags, {**info, FINAL: final}


def _six_values(result: Any) -> Any:
    if len(result) == 6:
        return result
    *transition, done, info = result
    flags = (info["terminated"], info["truncated"]) if _has_flags(info) else (done, False)
    return *transition, *flags, info or {}


def _has_flags(info: Any) -> bool:
    return isinstance(info, dict) and {"terminated", "truncated"} <= info.keys()


def _owns_step_env(source: Any) -> bool:
    """Whether one class defines both `step` and `step_env`. Otherwise `step` may change observations."""
    return next(("step_env" in vars(cls) for cls in type(source).__mro__ if "step" in vars(cls)), False)


def _limit_field(params: Any) -> str | None:
    fields = getattr(params, "__dataclass_fields__", ())
    return next((name for name in LIMIT_NAMES if name in fields and getattr(params, name) is not None), None)


def _later(params: Any, steps: int = 1) -> Any:
    name: Any = _limit_field(params)
    limit = getattr(params, name)
    # Without overflow, and a Python number stays one.
    return dataclasses.replace(params, **{name: limit + steps * (limit < 2**31 - steps)})


def _reads_limit(flag: Callable[..., Any], params: Any, *inputs: Any) -> bool:
    """Whether the program that computes `flag(params, *inputs)` changes with the time limit."""
    if (name := _limit_field(params)) is None:
        return False
    limit = getattr(params, name)
    params = dataclasses.replace(params, **{name: 1 if isinstance(limit, jax.core.Tracer) else int(limit)})

    def program(params: Any) -> list:
        traced = jax.make_jaxpr(lambda *inputs: jnp.asarray(flag(params, *inputs)))(*inputs)
        return list(operations(dce_jaxpr(traced.jaxpr, [True])[0], traced.consts))

    now = program(params)
    try:
        return now != program(_later(params))
    except (TypeError, ValueError):
        # The limit fixes a shape of the state, so no step can be taken under another.
        return False
