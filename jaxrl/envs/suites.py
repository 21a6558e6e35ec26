"""Brax and MuJoCo Playground. Their own wrappers replay one start and hide final observations."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.envs.gymnax_import import Environment, spaces
from jaxrl.errors import ConfigError


@struct.dataclass
class SimulationState:
    simulator: Any
    time: Array


@struct.dataclass
class SimulationParams:
    max_steps_in_episode: int


class Simulation(Environment):
    """An unwrapped Brax or Playground environment, as a gymnax one. Its actions run from -1 to 1."""

    def __init__(self, simulator: Any, max_steps_in_episode: int = 1000, action_repeat: int = 1):
        self.simulator, self.action_repeat = simulator, action_repeat
        self._limit = max_steps_in_episode
        # Under jit the physics is traced once, and the dicts that it writes into are copies.
        self._reset, self._step = jax.jit(simulator.reset), jax.jit(simulator.step)
        self._observation = jax.eval_shape(lambda: self.reset_env(jax.random.key(0), None)[0])

    @property
    def default_params(self) -> Any:
        return SimulationParams(self._limit)

    @property
    def name(self) -> str:
        return type(self.simulator).__name__

    def action_space(self, params: Any = None) -> Any:
        return spaces.Box(-1.0, 1.0, (self.simulator.action_size,))

    def observation_space(self, params: Any = None) -> Any:
        boxes = jax.tree.map(lambda part: spaces.Box(-jnp.inf, jnp.inf, part.shape), self._observation)
        return spaces.Dict(boxes) if isinstance(boxes, dict) else boxes

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        # Playground keeps its key in the state, and as raw words it is an array like the rest.
        state = self._reset(jax.random.bits(key, (2,), jnp.uint32))
        return _seen(state.obs), SimulationState(state, jnp.zeros((), jnp.int32))

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        simulated, reward, done = state.simulator, jnp.zeros(()), jnp.zeros((), bool)
        for _ in range(self.action_repeat):
            simulated = self._step(simulated, action)
            reward, done = reward + jnp.where(done, 0.0, simulated.reward), done | (simulated.done != 0)
        return _seen(simulated.obs), SimulationState(simulated, state.time + 1), reward, done, {}


def _seen(observation: Any) -> Any:
    """Beside "state", Playground's robots give privileged numbers that a policy must not see."""
    return observation.get("state", observation) if isinstance(observation, Mapping) else observation


def _brax_tasks() -> Iterable[str]:
    return _import_extra("brax.envs", "brax")._envs


def _brax(task: str, kwargs: Mapping[str, Any]) -> Simulation:
    return Simulation(_import_extra("brax.envs", "brax").get_environment(task, **kwargs))


def _playground_tasks() -> Iterable[str]:
    return _import_extra("mujoco_playground", "playground").registry.ALL_ENVS


def _playground(task: str, kwargs: Mapping[str, Any]) -> Simulation:
    registry = _import_extra("mujoco_playground", "playground").registry
    config = registry.get_default_config(task).lock()
    config.update_from_flattened_dict({"impl": "jax", **kwargs})
    simulator = registry.load(task, config)
    return Simulation(simulator, config.episode_length // config.action_repeat, config.action_repeat)


class Suite(NamedTuple):
    tasks: Callable[[], Iterable[str]]
    build: Callable[[str, Mapping[str, Any]], Simulation]


SUITES = {"brax": Suite(_brax_tasks, _brax), "playground": Suite(_playground_tasks, _playground)}


def _import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f'This needs jaxrl[{extra}] ({error}). In a clone of jaxrl, run: pip install ".[{extra}]"'
        ) from error
