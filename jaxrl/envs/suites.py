"""Brax and MuJoCo Playground. Their own wrappers replay one start and hide final observations."""

import contextlib
import copy
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl.envs.gymnax_import import Environment, spaces
from jaxrl.envs.hosted import Hosted
from jaxrl.envs.nested_spaces import hiding
from jaxrl.envs.spaces import as_space
from jaxrl.errors import ConfigError, import_extra
from jaxrl.simulators import registries


@struct.dataclass
class SimulationState:
    simulator: Any
    time: Array


@struct.dataclass
class SimulationParams:
    max_steps_in_episode: int
    model: dict[str, Array] | None = None
    """Arrays that replace those of the physics model, by their paths in it."""


class Simulation(Environment):
    """An unwrapped Brax or Playground environment, as a gymnax one. Its actions run from -1 to 1.

    Of a robot's observations, the actor sees "state". With `privileged`, critics see the rest too.
    """

    def __init__(
        self,
        simulator: Any,
        max_steps_in_episode: int = 1000,
        action_repeat: int = 1,
        *,
        privileged: bool = True,
        own_randomizer: Callable[..., Any] | None = None,
    ):
        self.simulator, self.action_repeat, self.privileged = simulator, action_repeat, privileged
        self._limit, self._own_randomizer = max_steps_in_episode, own_randomizer
        self._model_name = "_mjx_model" if hasattr(simulator, "_mjx_model") else "sys"
        # Under jit the physics is traced once, and the dicts that it writes into are copies.
        self._reset = jax.jit(lambda model, key: self._with(model).reset(key))
        self._step = jax.jit(lambda model, state, action: self._with(model).step(state, action))
        self._observation = jax.eval_shape(lambda: self.reset_env(jax.random.key(0), self.default_params)[0])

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
        if not isinstance(boxes, dict):
            return boxes
        return hiding(as_space(spaces.Dict(boxes)), [x for x in boxes if x != "state" and "state" in boxes])

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        # Playground keeps its key in the state, and as raw words it is an array like the rest.
        state = self._reset(params.model, jax.random.bits(key, (2,), jnp.uint32))
        return self._seen(state.obs), SimulationState(state, jnp.zeros((), jnp.int32))

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        simulated, reward, done = state.simulator, jnp.zeros(()), jnp.zeros((), bool)
        for _ in range(self.action_repeat):
            simulated = self._step(params.model, simulated, action)
            reward, done = reward + jnp.where(done, 0.0, simulated.reward), done | (simulated.done != 0)
        info = {**getattr(simulated, "info", {}), **getattr(simulated, "metrics", {})}
        return self._seen(simulated.obs), SimulationState(simulated, state.time + 1), reward, done, info

    def randomizer(self, function: Callable[..., Any] | None) -> Callable[[Array, Any], Any]:
        """From Playground's `function(model, keys) -> (models, in_axes)`, or the task's own."""
        if (randomize := function or self._own_randomizer) is None:
            raise ConfigError(f"{self.name} has no randomiser of its own. Pass one as model=.")

        def draw(key: Array, params: Any) -> Any:
            keys = jax.random.bits(key, (1, 2), jnp.uint32)
            models, axes = randomize(getattr(self.simulator, self._model_name), keys)
            batched = _by_path(axes)
            return params.replace(model={k: x[0] for k, x in _by_path(models).items() if k in batched})

        return draw

    def _with(self, changes: dict[str, Array] | None) -> Any:
        if not changes:
            return self.simulator
        simulator, model = copy.copy(self.simulator), getattr(self.simulator, self._model_name)
        leaves = (_by_path(model) | changes).values()
        setattr(simulator, self._model_name, jax.tree.unflatten(jax.tree.structure(model), leaves))
        return simulator

    def _seen(self, observation: Any) -> Any:
        is_reduced = isinstance(observation, Mapping) and (len(observation) == 1 or not self.privileged)
        return observation.get("state", observation) if is_reduced else observation


def _by_path(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): x
        for path, x in jax.tree.leaves_with_path(tree)
    }


def _brax_tasks(wanted: str) -> Iterable[str]:
    return import_extra("brax.envs", "brax")._envs


def _brax(task: str, kwargs: Mapping[str, Any]) -> Simulation:
    # Brax 0.14's drag, which its swimmer needs, calls clip with a name that JAX has dropped.
    clip = {"clip": lambda array, a_min: jnp.clip(array, a_min)}
    import_extra("brax.fluid", "brax").jp = types.SimpleNamespace(**vars(jnp) | clip)
    return Simulation(import_extra("brax.envs", "brax").get_environment(task, **kwargs))


def _playground_tasks(wanted: str) -> Iterable[str]:
    return import_extra("mujoco_playground", "playground").registry.ALL_ENVS


def _playground(task: str, kwargs: Mapping[str, Any]) -> Simulation:
    registry = import_extra("mujoco_playground", "playground").registry
    config = registry.get_default_config(task).lock()
    changes = {"impl": "jax", **kwargs}
    privileged = changes.pop("privileged", True)
    config.update_from_flattened_dict(changes)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        randomizer = registry.get_domain_randomizer(task)
    lengths = config.episode_length // config.action_repeat, config.action_repeat
    return Simulation(registry.load(task, config), *lengths, privileged=privileged, own_randomizer=randomizer)


class Suite(NamedTuple):
    tasks: Callable[[str], Iterable[str]]
    """Those among which to look for this one."""
    build: Callable[[str, Mapping[str, Any]], Environment]


SUITES = {
    "brax": Suite(_brax_tasks, _brax),
    "playground": Suite(_playground_tasks, _playground),
    "gymnasium": Suite(
        registries.gymnasium_tasks, lambda *given: Hosted(*registries.gymnasium_source(*given))
    ),
    "envpool": Suite(registries.envpool_tasks, lambda *given: Hosted(*registries.envpool_source(*given))),
}
