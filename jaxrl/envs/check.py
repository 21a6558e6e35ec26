"""`check_env`: the usual mistakes in an environment, and how to mend each."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.check_episodes import check_episodes, members
from jaxrl.envs.hosted import Hosted
from jaxrl.envs.make import make_env, resolve
from jaxrl.envs.repairs import is_plain
from jaxrl.envs.spaces import action_example, as_action_space, as_space, bounds_of, check_spaces
from jaxrl.envs.tracing import explain
from jaxrl.errors import ConfigError
from jaxrl.jaxprs import is_key
from jaxrl.settings import Rule


def check_env(
    env: Any,
    env_params: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    *,
    episodes: int = 16,
    max_steps: int = 10_000,
    seed: int = 0,
) -> None:
    """Trace an environment, then play `episodes` with random actions for at most `max_steps` each.

    Raises one `ConfigError` that lists the mistakes. What is odd but may be meant is a warning.
    """
    episodes, max_steps, seed = (
        Rule(name, int, limits={"at_least": least, "at_most": 2**31 - 1}).parse(value)
        for name, value, least in (("episodes", episodes, 1), ("max_steps", max_steps, 1), ("seed", seed, 0))
    )
    source, _, params, name, _ = resolve(env, env_params, env_kwargs)
    mistakes: list[str] = []
    try:
        is_hosted = isinstance(getattr(source, "unwrapped", source), Hosted)
        for mistake in () if is_hosted else _traced_mistakes(source, params):
            mistakes.append(mistake)
        if not mistakes:
            mistakes, doubts = check_episodes(make_env(source, params, saved=True), episodes, max_steps, seed)
            for doubt in doubts:
                warnings.warn(f"{name}: {doubt}", stacklevel=2)
    except ConfigError as error:
        mistakes.append(str(error))
    if mistakes:
        lines = "".join(f"\n- {mistake}" for mistake in dict.fromkeys(mistakes))
        raise ConfigError(f"{name} is not ready to train on:{lines}")


def _traced_mistakes(source: Any, params: Any) -> Iterator[str]:
    """What the shapes and dtypes show. A mistake that stops the search is raised."""
    try:
        declared, actions = source.observation_space(params), source.action_space(params)
    except Exception as error:
        raise ConfigError(f"The spaces cannot be built from the parameters: {explain(error)}") from error
    action_space = as_action_space(actions)
    check_spaces(as_space(declared), action_space)
    # gymnax's `step` and `reset` would fail on these mistakes before they could be named.
    names = ("reset_env", "step_env") if is_plain(source) else ("reset", "step")
    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(
        lambda a: action_space.decode(a, bounds_of(actions)), action_example(action_space)
    )

    first, is_pure = _trace(source, names[0], key, params)
    if not isinstance(first, tuple) or len(first) != 2:
        raise ConfigError(f"{names[0]} must return (observation, state).")
    yield from _observation_mistakes(declared, first[0], names[0])
    result, is_step_pure = _trace(source, names[1], key, first[1], action, params)
    if not isinstance(result, tuple) or len(result) not in ((5,) if is_plain(source) else (5, 6)):
        flags = "terminated" if is_plain(source) else "terminated, truncated"
        raise ConfigError(f"{names[1]} must return (observation, state, reward, {flags}, info).")
    yield from _observation_mistakes(declared, result[0], names[1])
    yield from _state_mistakes(first[1], result[1], *names)
    for label, value in zip(("reward", "terminated", "truncated"), result[2:-1], strict=False):
        if getattr(value, "size", None) != 1:
            yield f"{label} must be one number, but it is {_describe(value)}. Sum or reduce it."
    for name, pure in zip(names, (is_pure, is_step_pure), strict=True):
        if not pure:
            yield (
                f"{name} differs from one call to the next, but a compiled run calls it only once. Draw "
                "random numbers from the key with jax.random, and keep whatever changes in the state."
            )


def _trace(source: Any, method: str, *arguments: Any) -> tuple[Any, bool]:
    """The shapes that a method returns, and whether tracing it twice gives the same numbers."""
    try:
        (first, shapes), (second, _) = (
            jax.make_jaxpr(lambda *inputs: getattr(source, method)(*inputs), return_shape=True)(*arguments)
            for _ in range(2)
        )
    except Exception as error:
        raise ConfigError(f"{method} cannot be traced: {explain(error)}") from error
    numbers = _constants(first), _constants(second)
    return shapes, numbers[0] == numbers[1]


def _constants(traced: Any) -> list[bytes]:
    operands = [*(atom for equation in traced.eqns for atom in equation.invars), *traced.jaxpr.outvars]
    values = [*traced.consts, *(atom.val for atom in operands if hasattr(atom, "val"))]
    numbers = (value for value in values if not is_key(jnp.result_type(value)))
    return [np.asarray(value).tobytes() for value in numbers]


def _observation_mistakes(declared: Any, observation: Any, method: str) -> Iterator[str]:
    try:
        leaves = list(members(declared, observation))
    except ConfigError as error:
        yield f"The observation from {method} does not match observation_space. {error}"
        return
    for label, space, value in leaves:
        wanted = as_space(space).example()
        dtype = jax.dtypes.canonicalize_dtype(getattr(space, "dtype", wanted.dtype))
        if getattr(value, "shape", None) != wanted.shape:
            yield (
                f"{label} from {method} is {_describe(value)}, but its space has shape {wanted.shape}. "
                "Reshape it, or change observation_space."
            )
        elif value.dtype != dtype and (hasattr(space, "low") or jnp.issubdtype(value.dtype, jnp.inexact)):
            yield (
                f"{label} from {method} has dtype {value.dtype}, but its space has {dtype}. Use "
                f".astype(jnp.{dtype}), or change the space's dtype."
            )


def _state_mistakes(before: Any, after: Any, reset: str, step: str) -> Iterator[str]:
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        yield (
            f"The state's structure is {jax.tree.structure(before)} from {reset}, but "
            f"{jax.tree.structure(after)} from {step}. Give it every field from the start."
        )
        return
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            changed = "shape" if old.shape != new.shape else "dtype"
            yield (
                f"state{jax.tree_util.keystr(path)} changes {changed}: it is {_describe(old)} from {reset}, "
                f"but {_describe(new)} from {step}. Give it one {changed} in both."
            )


def _describe(value: Any) -> str:
    return f"{value.dtype} of shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
