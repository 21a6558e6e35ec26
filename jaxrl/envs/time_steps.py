"""Suites whose `reset` and `step` give a time step: Jumanji, Navix, XLand-MiniGrid and one-player Pgx."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.gymnax_import import Environment, spaces
from jaxrl.envs.nested_spaces import MASK
from jaxrl.envs.spaces import MultiDiscrete
from jaxrl.errors import ConfigError

_LAST = 2


class TimeStepState(NamedTuple):
    own: Any
    truncated: Array


def gives_time_steps(env: Any) -> bool:
    # Navix has gymnax's names, but its spaces are not functions.
    if isinstance(env, type) or not hasattr(env, "step") or callable(getattr(env, "action_space", None)):
        return False
    is_gyms = hasattr(env, "render_mode")
    return not is_gyms and any(hasattr(env, x) for x in ("action_spec", "num_actions", "action_space"))


class TimeSteps(Environment):
    """As a gymnax environment. Its methods get a `key` or `params` wherever they name one."""

    def __init__(self, env: Any):
        if getattr(env, "num_players", 1) != 1:
            raise ConfigError(f"Only games for one player can be trained on, but this has {env.num_players}.")
        self.env = env
        self._params = env.default_params() if hasattr(env, "default_params") else None

    @property
    def name(self) -> str:
        return type(self.env).__name__

    @property
    def default_params(self) -> Any:
        return self._params

    @jax.ensure_compile_time_eval()
    def action_space(self, params: Any) -> Any:
        if (
            spec := getattr(self.env, "action_spec", None) or getattr(self.env, "action_space", None)
        ) is None:
            count = self.env.num_actions
            return spaces.Discrete(int(count(params) if callable(count) else count))
        if (counts := getattr(spec, "num_values", getattr(spec, "n", None))) is None:
            return spaces.Box(spec.minimum, spec.maximum, spec.shape, spec.dtype)
        return MultiDiscrete(counts) if np.ndim(counts) else spaces.Discrete(int(counts))

    def observation_space(self, params: Any) -> Any:
        def space(part: Any) -> Any:
            if isinstance(part, dict):
                return spaces.Dict({name: space(entry) for name, entry in part.items()})
            # Small grids of bytes hold symbols, and larger ones pixels.
            is_image = part.dtype == jnp.uint8 and part.ndim == 3 and min(part.shape[:2]) > 16
            return (
                spaces.Box(0, 255, part.shape, jnp.uint8)
                if is_image
                else spaces.Box(-np.inf, np.inf, part.shape)
            )

        return space(jax.eval_shape(lambda: self.reset_env(jax.random.key(0), params)[0]))

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        start = _call(getattr(self.env, "reset", None) or self.env.init, key, params)
        return self._observe(start, params), TimeStepState(start, jnp.array(False))

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        after = _call(self.env.step, key, params, _split(state.own)[0], action)
        step = _split(after)[1]
        if hasattr(step, "terminated"):
            reward, terminated, truncated = step.rewards, step.terminated, step.truncated
        elif hasattr(step, "discount"):
            reward, terminated = step.reward, (step.step_type == _LAST) & (step.discount == 0)
            truncated = (step.step_type == _LAST) & ~terminated
        else:
            reward, terminated, truncated = step.reward, step.is_termination(), step.is_truncation()
        if jnp.size(reward) != 1:
            raise ConfigError(f"Only one agent can be trained, but the reward has shape {reward.shape}.")
        info = getattr(step, "extras", None) or getattr(step, "info", {})
        return self._observe(after, params), TimeStepState(after, truncated), reward, terminated, info

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state.truncated

    def _observe(self, result: Any, params: Any) -> Any:
        step = _split(result)[1]
        seen = _as_dicts(step.observation)
        if hasattr(step, "legal_action_mask"):
            return {"observation": seen, MASK: step.legal_action_mask}
        if isinstance(seen, dict) and MASK in seen:
            actions = self.action_space(params)
            if seen[MASK].size != sum(getattr(actions, "sizes", None) or [getattr(actions, "n", 0)]):
                # It is over combinations of choices, which are drawn apart. The network still sees it.
                seen[f"joint_{MASK}"] = seen.pop(MASK)
        return seen


def _call(method: Any, key: Array, params: Any, *inputs: Any) -> Any:
    own = {"params": params} | dict.fromkeys(("key", "rng"), jax.random.bits(key, (2,), jnp.uint32))
    rest, names = iter(inputs), list(inspect.signature(method).parameters)
    count = len(inputs) + len(own.keys() & set(names))
    return method(*(own[name] if name in own else next(rest) for name in names[:count]))


def _split(result: Any) -> tuple[Any, Any]:
    """What the next `step` takes, and the time step. Some suites keep the first inside the second."""
    return result if type(result) is tuple else (result, result)


def _as_dicts(observation: Any) -> Any:
    if hasattr(observation, "_asdict"):
        observation = observation._asdict()
    elif dataclasses.is_dataclass(observation):
        observation = vars(observation)
    if isinstance(observation, Mapping):
        return {name: _as_dicts(entry) for name, entry in observation.items()}
    return observation
