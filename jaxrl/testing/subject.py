"""An algorithm under test. It holds the compilations and training runs that the checks share."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
from gymnasium.wrappers import TimeLimit
from jax import Array

from jaxrl.algorithms.algorithm import Algorithm, State
from jaxrl.algorithms.recipe import Recipe
from jaxrl.batches import Metrics
from jaxrl.envs.parameters import replace_params
from jaxrl.errors import unknown_name
from jaxrl.testing.probes import TIME_LIMIT, GymnasiumProbe, Probe, probe_params

ACTIONS = ("discrete", "continuous")
DEFAULT_STEPS = 300_000
# Far enough from 1 that a missing discount shows.
GAMMA = 0.8

Value = Callable[[Algorithm, State, Any], Any]


class ConformanceError(AssertionError):
    """An algorithm failed a check."""


class Subject:
    """`recipe` built on the probe environment with one kind of `actions`."""

    def __init__(
        self,
        recipe: Recipe,
        actions: str,
        *,
        value: Value | None = None,
        steps: int = DEFAULT_STEPS,
        gymnasium: bool = False,
        **settings: Any,
    ):
        if actions not in ACTIONS:
            raise unknown_name("kind of actions", actions, ACTIONS)
        if "gamma" in recipe.settings_class.rules():
            settings = {"gamma": GAMMA, **settings}
        self.actions, self.value, self.steps = actions, value, steps
        self.probe = Probe(continuous=actions == "continuous")
        # A weak reference cannot travel to a worker, whose copies could not share the probe's count.
        hosted = functools.partial(_on_the_host, weakref.ref(self.probe))
        self.algo = recipe(hosted if gymnasium else self.probe, **settings)
        if value is not None:
            # The probes' known values are in the environment's own units.
            raw = {"normalize_observations", "normalize_rewards"} - settings.keys()
            if on := [name for name in raw if self.algo.settings.get(name)]:
                self.algo = self.algo.rebuild(**dict.fromkeys(on, False))
        self.traces = 0
        """How many times `update` has been traced."""
        self._trained: dict[str, State] = {}
        # As in `train`, schedules span the budget.
        unset = self.algo.settings.get("decay_steps", steps) is None
        self._schedule = {"decay_steps": steps} if unset else {}

        def update(state: State) -> tuple[State, Metrics]:
            self.traces += 1
            return self.algo.update(state)

        self.init = jax.jit(self.plain_init)
        self.update = jax.jit(update)

    def plain_init(self, key: Array, env_params: Any) -> State:
        if self.algo.env.host:
            return self.algo.init(key, **self._schedule)
        # As whole parameters, since discrete actions leave some unread.
        whole = replace_params(self.algo.env.params, env_params)
        return self.algo.init(key, env_params=whole, **self._schedule)

    def start(self, probe: str = "delay", *, seed: int = 0, counting: bool = False) -> State:
        self.probe.chosen = probe
        return jax.block_until_ready(self.init(jax.random.key(seed), probe_params(probe, counting=counting)))

    def run(self, updates: int, *, seed: int = 0) -> tuple[State, Metrics]:
        """The state and metrics after a few updates."""
        state = self.start(seed=seed)
        for _ in range(updates):
            state, metrics = self.update(state)
        return state, metrics

    def trained(self, probe: str) -> State:
        """The state after `steps` steps on one of `PROBES`."""
        if probe not in self._trained:
            state, taken = self.start(probe), -1
            while taken < self.steps:
                state, before = self.update(state)[0], taken
                if (taken := int(state.env_steps)) <= before:
                    raise ConformanceError(f"The step counter is stuck at {taken}.")
            self._trained[probe] = state
        return self._trained[probe]

    @functools.cached_property
    def program(self) -> Any:
        """The jaxpr of `update`."""
        return self.update.trace(self.start()).jaxpr


def _on_the_host(probe: Callable[[], Any]) -> Any:
    return TimeLimit(GymnasiumProbe(probe()), TIME_LIMIT)
