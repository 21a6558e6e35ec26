"""The one place that calls an environment."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.caches import Recent
from jaxrl.envs.hosted import Hosted, Request, paused, ticket_of
from jaxrl.envs.info import as_arrays, parse_kinds, read
from jaxrl.envs.legacy import LIMIT_NAMES, modernize
from jaxrl.envs.nested_spaces import hiding
from jaxrl.envs.parameters import differences, fields_read_by, fields_unused_by, param_names
from jaxrl.envs.repairs import is_plain
from jaxrl.envs.spaces import (
    Bounds,
    Box,
    Space,
    action_example,
    as_action_space,
    as_space,
    bounds_of,
    check_spaces,
)
from jaxrl.envs.suites import Simulation
from jaxrl.errors import ConfigError
from jaxrl.execution.across import any_at_all

# Resets with at most this many numbers are drawn for a whole rollout at once.
_CHEAP_RESET_SIZE = 64

P = ParamSpec("P")
T = TypeVar("T")


class Step(NamedTuple):
    """One transition. After an episode's end, `state` and `observation` are the next episode's."""

    state: Any
    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    final_observation: Array
    info: dict[str, Array]
    """The entries that `info_metrics` asks for."""


class Randomness(NamedTuple):
    """The randomness of one step, which does not depend on the state and can be drawn ahead."""

    key: Array
    restart: Any
    """The next episode's observation and state or, where those are large, the key for them."""


def _in_full_precision(method: Callable[P, T]) -> Callable[P, T]:
    """An accelerator rounds the operands of products by default, which networks bear and physics does not."""

    @functools.wraps(method)
    def precise(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return method(*args, **kwargs)

    return precise


def is_minatar(source: Any) -> bool:
    return type(source).__module__.startswith("gymnax.environments.minatar")


def observation_space_of(source: Any, params: Any) -> Space:
    space = as_space(source.observation_space(params))
    # MinAtar declares float32 frames, but they hold only small counts.
    return Box(space.example().shape, "uint8") if is_minatar(source) else space


class Env:
    """One gymnax-style environment with fixed dtypes, encoded observations and bounded actions.

    Build it with `make_env`. Methods handle one environment; `vmap` them for many.
    """

    def __init__(self, source: Any, params: Any, name: str, kwargs: Mapping[str, Any] | None, defaults: Any):
        self.source, self.params, self.name, self.defaults = source, params, name, defaults
        self.kwargs = kwargs
        """Those that its name was built with; None for an object."""
        self.unwrapped = getattr(source, "unwrapped", source)
        self.host = self.unwrapped if isinstance(self.unwrapped, Hosted) else None
        """Set if it steps on the host, where a state can be stepped only once."""
        self.action_space: Space = as_action_space(source.action_space(params))
        self.observation_space = self._declared_space = observation_space_of(source, params)
        self.info_metrics: dict[str, str] = {}
        self.critic_only: tuple[str, ...] = ()
        self._readings = Recent[Env](4)
        check_spaces(self.observation_space, self.action_space)
        self.driver = modernize(source, params, jax.eval_shape(self._zero_action))
        """`source` with gymnax 1's `step`."""
        # Wrappers and overriding subclasses must go through their own `step`.
        self._is_plain = is_plain(self.driver)
        first = jax.eval_shape(self._first_reset)
        self._state_dtypes = self._settle_dtypes(first[1])
        reset_size = sum(leaf.size for leaf in jax.tree.leaves(first))
        self._resets_ahead = self._is_plain and reset_size <= _CHEAP_RESET_SIZE and not self.host

    def __repr__(self) -> str:
        return f"Env({self.name}, {self.observation_space} -> {self.action_space})"

    @property
    def spaces(self) -> tuple[Space, Space]:
        return self.observation_space, self.action_space

    @property
    def arguments(self) -> dict[str, Any] | None:
        """`env_kwargs` and `env_params` that rebuild it from its name; None if nothing can."""
        if self.kwargs is None or (self.params is not self.defaults and not param_names(self.defaults)):
            return None
        return {"env_kwargs": self.kwargs, "env_params": differences(self.params, self.defaults)}

    @property
    def is_stock(self) -> bool:
        """Whether its name says what it is. A subclass or a wrapper inherits the name of another."""
        kind = type(self.source)
        return (
            self.kwargs is not None
            or self.name == kind.__name__
            or kind.__module__.startswith("gymnax.environments.")
        )

    def reading(self, info_metrics: Any, critic_only: Any) -> "Env":
        """The same environment, with these entries of `info` reported, and these hidden from the actor."""
        kinds = parse_kinds({} if info_metrics is None else info_metrics)
        names = tuple(critic_only) if isinstance(critic_only, list | tuple | set) else (critic_only,)
        if (kinds, names := () if critic_only is None else names) == (self.info_metrics, self.critic_only):
            return self
        return self._readings.get((*kinds.items(), repr(names)), lambda: self._reading(kinds, names))

    def _reading(self, kinds: dict[str, str], names: tuple[str, ...]) -> "Env":
        env = copy.copy(self)
        env.info_metrics, env.critic_only = kinds, names
        vars(env).pop("unread", None)
        env.observation_space = hiding(self._declared_space, names)
        jax.eval_shape(env._first_step, env.traced_params())
        return env

    def refuse_unread(self, names: Iterable[str]) -> None:
        """Raise for a parameter that was set, but would change nothing."""
        for name in names:
            if name in self.unread:
                raise ConfigError(
                    f"{name} has no effect, as {self.name} never reads it. Change a parameter that it reads: "
                    f"{', '.join(x for x in param_names(self.params) if x not in self.unread)}."
                )

    @functools.cached_property
    def unread(self) -> set[str]:
        """The parameters on which no observation, reward, flag or bound depends."""
        unread = fields_unused_by(self._first_step, self.traced_params()).difference(LIMIT_NAMES)
        spaces = self.source.observation_space, self.source.action_space
        return unread - fields_read_by(spaces, self.params) if unread else unread

    def traced_params(self, params: Any = None) -> Any:
        """The parameters as strongly typed arrays, as a state holds them."""
        chosen = self.params if params is None else params
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), chosen)

    def bounds(self, params: Any = None) -> Bounds | None:
        return bounds_of(self.source.action_space(self.params if params is None else params))

    @_in_full_precision
    def reset(self, key: Array, params: Any) -> tuple[Array, Any]:
        """The first encoded observation and state of a new episode."""
        observation, state = self.driver.reset(key, params)
        return self.observation_space.encode(observation), self.typed(state)

    def draw(self, key: Array, params: Any, shape: tuple[int, ...] = ()) -> Randomness:
        """The randomness of `shape` steps."""
        step_keys, reset_keys = jax.random.split(key, (2, *shape))
        if not self._resets_ahead:
            return Randomness(step_keys, reset_keys)
        reset = functools.partial(self.reset, params=params)
        for _ in shape:
            reset = jax.vmap(reset)
        return Randomness(step_keys, reset(reset_keys))

    @_in_full_precision
    def step(
        self, randomness: Randomness, state: Any, action: Array, params: Any, bounds: Bounds | None
    ) -> Step:
        """Take an action on the network's scale, and restart if the episode ends."""
        action = self.action_space.decode(action, bounds)
        encode = self.observation_space.encode
        if not self._is_plain:
            observation, state, *outcome, info = self.driver.step(randomness.key, state, action, params)
            final = encode(info["final_observation"])
            return Step(self.typed(state), encode(observation), *_scalars(*outcome), final, self._read(info))

        params = Request(info=tuple(self.info_metrics)) if self.host else params
        final, state, *outcome, info = self.go_on(randomness.key, state, action, params)
        final = encode(final)

        def restart(params: Any) -> Any:
            return randomness.restart if self._resets_ahead else self.reset(randomness.restart, params)

        observation, state = self.restart_if(outcome[1] | outcome[2], (final, state), restart, params)
        return Step(state, observation, *outcome, final, self._read(info))  # type: ignore[call-arg]

    def restart_if(self, done: Array, going_on: tuple, reset: Callable[[Any], tuple], params: Any) -> tuple:
        """`reset(params)` if `done`, or else the observation and state that are `going_on`."""
        if self.host:
            params = Request(restart=paused(ticket_of(going_on[1]), ~done))

        def choose() -> tuple:
            return jax.tree.map(lambda new, old: jax.lax.select(done, new, old), reset(params), going_on)

        if isinstance(self.unwrapped, Simulation | Hosted):
            # Such a reset costs about a step, and on most steps no environment of a batch needs one.
            return jax.lax.cond(any_at_all(done), choose, lambda: going_on)
        return choose()

    @_in_full_precision
    def go_on(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        """gymnax 1's six values, for the environment's own action. The caller restarts an episode."""
        if self._is_plain:
            observation, state, reward, terminated, info = self.driver.step_env(key, state, action, params)
            outcome = [reward, terminated, self.driver.is_truncated(state, params)]
        else:
            _, state, *outcome, info = self.driver.step(key, state, action, params)
            observation = info["final_observation"]
        return observation, self.typed(state), *_scalars(*outcome), as_arrays(info)

    def _read(self, info: Any) -> dict[str, Array]:
        return {name: read(info, name, kind) for name, kind in self.info_metrics.items()}

    def _first_step(self, params: Any) -> Any:
        start, key = self.reset(jax.random.key(0), params), jax.random.key(1)
        action = jnp.zeros_like(action_example(self.action_space))
        return start, self.step(self.draw(key, params), start[1], action, params, None)

    def _first_reset(self) -> tuple[Array, Any]:
        observation, state = self.driver.reset(jax.random.key(0), self.traced_params())
        return self.observation_space.encode(observation), state

    def _zero_action(self) -> Any:
        return self.action_space.decode(jnp.zeros_like(action_example(self.action_space)), self.bounds())

    def _next_state(self, state: Any) -> Any:
        step = self.driver.step_env if self._is_plain else self.driver.step
        return step(jax.random.key(0), state, self._zero_action(), self.traced_params())[1]

    def _settle_dtypes(self, state: Any) -> Any:
        """Dtypes that hold every state. A field that starts as an integer may turn float steps later."""
        while True:
            widened = jax.tree.map(_widen, state, jax.eval_shape(self._next_state, state))
            before, after = (jax.tree.map(lambda leaf: leaf.dtype, tree) for tree in (state, widened))
            if jax.tree.leaves(before) == jax.tree.leaves(after):
                return after
            state = widened

    def typed(self, state: Any) -> Any:
        """A state of the `driver`, with the dtypes that all of its states share."""
        return jax.tree.map(jnp.asarray, state, self._state_dtypes)


def _widen(first: Any, second: Any) -> Any:
    if first.dtype == second.dtype:
        return first
    return jax.ShapeDtypeStruct(first.shape, jnp.result_type(first, second))


def _scalars(reward: Any, terminated: Any, truncated: Any) -> tuple[Array, Array, Array]:
    return (
        jnp.asarray(reward, jnp.float32).reshape(()),
        jnp.asarray(terminated, bool).reshape(()),
        jnp.asarray(truncated, bool).reshape(()),
    )
