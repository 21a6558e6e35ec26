"""Wrappers of `step_env`, which never restarts. So a final observation passes through them as any other."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.adapter import Env, is_minatar, observation_space_of
from jaxrl.envs.array_spaces import has_channels_first
from jaxrl.envs.gymnax_import import Environment
from jaxrl.envs.hosted import paused
from jaxrl.envs.info import REPEATS
from jaxrl.envs.nested_spaces import MASK, hidden_names, leaf_spaces
from jaxrl.envs.parameters import differences, param_names, replace_params
from jaxrl.envs.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Space,
    Tuple,
    as_space,
    mask_size,
)
from jaxrl.envs.suites import Simulation
from jaxrl.envs.tracing import explain
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Rule

_LIMIT = "max_steps_in_episode"


class Wrapper(Environment):
    """A gymnax environment that changes nothing. `call` spells it, and `is_data` if that can rebuild it."""

    def __init__(self, env: Env, call: str, *, is_data: bool = False):
        self.env, self.call, self._params = env, call, env.params
        self.kwargs = env.kwargs if is_data and not differences(env.params, env.defaults) else None
        self.unwrapped = env.unwrapped
        self.repeats: int = env.source.repeats if isinstance(env.source, Wrapper) else 1
        """Steps of the innermost environment in one of these."""

    @property
    def name(self) -> str:
        return f"{self.env.name} | {self.call}"

    @property
    def default_params(self) -> Any:
        return self._params

    @property
    def max_steps_in_episode(self) -> int | None:
        """A limit that is not among the parameters."""
        return getattr(self.env.source, _LIMIT, None)

    def action_space(self, params: Any = None) -> Any:
        return self.env.source.action_space(self._params if params is None else params)

    def observation_space(self, params: Any = None) -> Any:
        return observation_space_of(self.env.source, self._params if params is None else params)

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        observation, state = self.env.driver.reset(key, params)
        return _typed(self.env.observation_space, observation), (self.env.typed(state), jnp.array(False))

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        observation, state, reward, terminated, truncated, info = self.env.go_on(
            key, state[0], action, params
        )
        return _typed(self.env.observation_space, observation), (state, truncated), reward, terminated, info

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state[1]


class MapObservation(Wrapper):
    def __init__(self, env: Env, function: Callable[[Any], Any], space: Any = None):
        super().__init__(env, "map_observation(...)")
        # MinAtar's frames are stored as bytes, which would wrap around in a user's arithmetic.
        is_stored = is_minatar(self.unwrapped) and getattr(env.observation_space, "dtype", "") == "uint8"
        self.function = (lambda frame: function(frame.astype(jnp.float32))) if is_stored else function
        self.space = _space_of(self.function, env.observation_space) if space is None else as_space(space)

    def observation_space(self, params: Any = None) -> Any:
        return self.space

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        observation, state = super().reset_env(key, params)
        return self.function(observation), state

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        observation, *rest = super().step_env(key, state, action, params)
        return self.function(observation), *rest


class MapReward(Wrapper):
    def __init__(self, env: Env, function: Callable[[Array], Any]):
        super().__init__(env, "map_reward(...)")
        self.function = function
        if getattr(found := _tried(function, "a function of one reward", 0.0), "shape", None) != ():
            raise ConfigError(f"map_reward's function must give one number, but it gave {found}.")

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        observation, state, reward, *rest = super().step_env(key, state, action, params)
        return observation, state, self.function(reward), *rest


class FrameStack(Wrapper):
    def __init__(self, env: Env, count: int):
        self.count = _count("frame_stack", count, 1024)
        super().__init__(env, f"frame_stack({self.count})", is_data=True)

    def observation_space(self, params: Any = None) -> Any:
        return _stacked_space(super().observation_space(params), self.count)

    def frame(self) -> Any:
        """The type of one frame of a Box, with as many axes as the stack."""
        return _stacked_space(self.env.observation_space, 1).example()

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        first, state = super().reset_env(key, params)
        frames = (first,) * self.count
        return _stack(self.env.observation_space, frames), (*state, frames[1:])

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        newest, inner, *rest = super().step_env(key, state, action, params)
        frames = *state[2], newest
        return _stack(self.env.observation_space, frames), (*inner, frames[1:]), *rest


class ActionRepeat(Wrapper):
    def __init__(self, env: Env, count: int):
        self.count = _count("action_repeat", count, 10_000)
        super().__init__(env, f"action_repeat({self.count})", is_data=True)
        self.repeats *= self.count
        if mask_size(env.observation_space):
            raise ConfigError(f"action_repeat could repeat an action that the next {MASK!r} forbids.")

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        step = functools.partial(super().step_env, action=action, params=params)

        def repeat(last: tuple, key: Array) -> tuple[tuple, tuple]:
            _, state, total, terminated, _ = last
            is_live = ~(terminated | state[1])
            observation, state, reward, terminated, info = step(key, paused(state, ~is_live))
            new = observation, state, total + reward, terminated, info
            return jax.tree.map(lambda a, b: jnp.where(is_live, a, b), new, last), (info, is_live)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, key, state))
        start = zeros[0], (state[0], jnp.array(False)), *zeros[2:]
        (*last, info), repeats = jax.lax.scan(repeat, start, jax.random.split(key, self.count))
        return *last, info | {REPEATS: repeats}


class TimeLimit(Wrapper):
    def __init__(self, env: Env, steps: int):
        self.steps = _count("time_limit", steps, 2**31 - 1)
        super().__init__(env, f"time_limit({self.steps})", is_data=True)
        self._is_parameter = _LIMIT in param_names(env.params)
        if self._is_parameter:
            self._params = replace_params(env.params, {_LIMIT: self.steps * self.repeats})

    @property
    def max_steps_in_episode(self) -> int | None:
        return None if self._is_parameter else self.steps * self.repeats

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        observation, state = super().reset_env(key, params)
        return observation, (*state, jnp.zeros((), jnp.int32))

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        observation, (inner, truncated), *rest = super().step_env(key, state, action, params)
        time = state[2] + self.repeats
        limit = self.max_steps_in_episode or params.max_steps_in_episode
        return observation, (inner, truncated | (time >= limit), time), *rest


class Randomize(Wrapper):
    """A state holds its episode's own values of the parameters that are drawn."""

    def __init__(self, env: Env, function: Callable[[Array, Any], Any] | None = None, /, **ranges: Any):
        if env.host:
            raise ConfigError(f"{env.name} has no parameters to randomise. Draw them in its own reset.")
        if isinstance(env.unwrapped, Simulation) and function is None and ranges.keys() <= {"model"}:
            self.draw = env.unwrapped.randomizer(ranges.get("model"))
            call = "..." if ranges else ""
        elif (function is None) == (not ranges):
            raise ConfigError("randomize takes NAME=(LOW, HIGH), or a function: (key, params) -> params.")
        elif function is None:
            ends = {name: _ends(env, name, limits) for name, limits in ranges.items()}
            call = ", ".join(f"{name}={limits}" for name, limits in ends.items())
            self.draw = functools.partial(_draw_uniformly, ends)
        else:
            self.draw, call = function, "..."
        super().__init__(env, f"randomize({call})", is_data=call != "...")
        self.drawn = _changed_by(self.draw, env.traced_params())
        env.refuse_unread(self.drawn)

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        key, own_key = jax.random.split(key)
        new = self.draw(own_key, params)
        own = self.env.traced_params({name: getattr(new, name) for name in self.drawn})
        observation, state = super().reset_env(key, dataclasses.replace(params, **own))
        return observation, (*state, own)

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        own = dataclasses.replace(params, **state[2])
        observation, inner, *rest = super().step_env(key, state, action, own)
        return observation, (*inner, state[2]), *rest


def pinned(env: Env, names: Collection[str]) -> Env:
    """`env`, with these parameters as they are given, and no longer drawn."""
    if not isinstance(env.source, Wrapper):
        return env
    source = copy.copy(env.source)
    source.env = pinned(source.env, names)
    if isinstance(source, Randomize):
        source.drawn = [name for name in source.drawn if name not in names]
    return Env(source, env.params, env.name, None, env.defaults)


def _count(wrapper: str, value: Any, most: int) -> int:
    return Rule(f"The count of {wrapper}", int, limits={"at_least": 1, "at_most": most}).parse(value)


def _tried(function: Callable[..., Any], kind: str, *inputs: Any) -> Any:
    try:
        return jax.eval_shape(function, *inputs)
    except Exception as error:
        raise ConfigError(f"Expected {kind}, written in JAX: {explain(error)}") from error


def _ends(env: Env, name: str, limits: Any) -> tuple[Any, Any]:
    if name not in param_names(env.params):
        raise unknown_name("environment parameter", name, param_names(env.params))
    if isinstance(limits, list | tuple) and len(limits) == 2:
        shape = np.shape(getattr(env.params, name))
        given = (np.full(shape, x) if shape and np.ndim(x) == 0 else x for x in limits)
        low, high = (np.asarray(getattr(replace_params(env.params, {name: x}), name)) for x in given)
        if low.dtype.kind in "iuf" and np.all(low <= high):
            return low.tolist(), high.tolist()
    raise ConfigError(f"The range of {name} must be two numbers, (LOW, HIGH), but got {limits!r}.")


def _draw_uniformly(ends: Mapping[str, tuple], key: Array, params: Any) -> Any:
    def draw(key: Array, low: Array, high: Array) -> Array:
        if jnp.issubdtype(low.dtype, jnp.integer):
            return jax.random.randint(key, low.shape, low, high + 1)
        return jax.random.uniform(key, low.shape, low.dtype, low, high)

    keys = zip(ends, jax.random.split(key, len(ends)), strict=True)
    return dataclasses.replace(params, **{x: draw(key, *map(jnp.asarray, ends[x])) for x, key in keys})


def _changed_by(draw: Callable[[Array, Any], Any], params: Any) -> list[str]:
    names: list[str] = []

    def look(key: Array, params: Any) -> None:
        if type(new := draw(key, params)) is not type(params):
            raise TypeError(f"It gave a {type(new).__name__}, not params.replace(...)")
        for name in param_names(params):
            if jax.tree.map(id, getattr(new, name)) != jax.tree.map(id, getattr(params, name)):
                names.append(name)

    _tried(look, "a function from (key, params) to params", jax.eval_shape(jax.random.key, 0), params)
    if not names:
        raise ConfigError("randomize's function changes no field of the parameters.")
    return names


def _typed(space: Space, observation: Any) -> Any:
    """In plain dicts and tuples, and with the dtypes of the space."""
    if isinstance(space, Dict | Tuple):
        return space.join(list(map(_typed, space.spaces, space.entries(observation).values())))
    return jnp.asarray(observation).astype(space.example().dtype)


def _space_of(function: Callable[[Any], Any], source: Space) -> Space:
    """An array that is passed on keeps its space. An entry that is, or that keeps its name, stays hidden."""
    found, scales = [], [x.scale for x in leaf_spaces(source) if getattr(x, "dtype", "") == "uint8"]

    def arrays(space: Space, member: Any) -> Iterator[tuple[int, Space]]:
        if isinstance(space, Dict | Tuple):
            yield from itertools.chain(*map(arrays, space.spaces, space.entries(member).values()))
        else:
            yield id(member), space

    def look(observation: Any) -> None:
        known = dict(arrays(source, observation))
        secret = {id(x) for name in hidden_names(source) for x in jax.tree.leaves(observation[name])}

        def space(part: Any, name: Any = None) -> Space:
            if isinstance(part, Mapping):
                names = tuple(sorted(part, key=lambda name: (name == MASK, name)))
                hidden = (x for x in names if x in hidden_names(source) or id(part[x]) in secret)
                return Dict(names, tuple(space(part[x], x) for x in names), tuple(hidden))
            if isinstance(part, tuple):
                return Tuple(tuple(map(space, part)))
            if name == MASK or id(part) in known:
                return MultiBinary(part.shape) if name == MASK else known[id(part)]
            is_bytes = (part := jnp.asarray(part)).dtype == jnp.uint8
            return Box(part.shape, "uint8", max(scales, default=255.0)) if is_bytes else Box(part.shape)

        found.append(space(function(observation)))

    _tried(look, "a function of one observation", source.example())
    return found[0]


def _stack(space: Space, frames: tuple) -> Any:
    if isinstance(space, Dict | Tuple):
        parts = [space.entries(frame) for frame in frames]
        return space.join(
            [
                parts[-1][name] if name == MASK else _stack(inner, tuple(part[name] for part in parts))
                for name, inner in zip(parts[0], space.spaces, strict=True)
            ]
        )
    shape = space.example().shape
    if len(shape) in (0, 2):
        return jnp.stack(frames, -1)
    # Along an image's channels, so that it stays an image.
    return jnp.concatenate(frames, 0 if len(shape) == 3 and has_channels_first(shape) else -1)


def _stacked_space(space: Space, count: int) -> Space:
    if isinstance(space, Dict | Tuple):
        entries = zip(space.entries(space.example()), space.spaces, strict=True)
        inner = tuple(x if name == MASK else _stacked_space(x, count) for name, x in entries)
        return dataclasses.replace(space, spaces=inner)
    shape = jax.eval_shape(functools.partial(_stack, space), (space.example(),) * count).shape
    if isinstance(space, Discrete | MultiDiscrete):
        with jax.ensure_compile_time_eval():
            return MultiDiscrete(_stack(space, (np.reshape(space.sizes, space.example().shape),) * count))
    return MultiBinary(shape) if isinstance(space, MultiBinary) else dataclasses.replace(space, shape=shape)
