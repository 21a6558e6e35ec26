"""Tiny problems whose best actions and values are known.

All are parameters of one environment, so one compiled update serves them all. It has four rooms,
seen one-hot, and each room has two doors. A discrete action picks a door. A continuous action's
first dimension is the chance of the second door, from 0 at its lower bound to 1 at its upper.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.envs.gymnax_import import Environment, spaces

ROOMS = 4
TIME_LIMIT = 2
# Neither range holds zero, and their widths differ.
LOW, HIGH = np.array([[2, -30], [6, -10]], np.float32)
_ONE_HOT = np.eye(ROOMS, dtype=np.float32)


class Door(NamedTuple):
    reward: float
    leads_to: int
    terminates: bool = True


class Room(NamedTuple):
    first: Door
    second: Door | None = None
    """The same as the first, if not given."""
    starts_at: int | None = TIME_LIMIT - 1
    """The time on the clock of an episode that starts here; None if none does."""
    aim: tuple[float, float] | None = None
    """For continuous actions, the peak of a quadratic reward that replaces the doors' rewards."""


_WIN, _LOSE = Room(Door(1, 1)), Room(Door(-1, 2))

PROBES: Mapping[str, tuple[Room, ...]] = {
    # The best action depends on the room, and is off-centre.
    "bandit": (Room(Door(1, 0), Door(0, 0), aim=(5, -24)), Room(Door(0, 1), Door(1, 1), aim=(3, -15))),
    # The second door pays more, but a step later.
    "delay": (Room(Door(0.3, 0), Door(0, 1, False), starts_at=0), _WIN._replace(starts_at=None)),
    # The second door is best only if the value of its final observation is counted.
    "time_limit": (Room(Door(0.4, 0), Door(0, 1, False)), _WIN, _LOSE),
    # The second door is best only if the value of its final observation is not counted.
    "termination": (Room(Door(0, 1), Door(0.5, 2)), _WIN, _LOSE),
    # Whatever the actions, every episode lasts two steps and the values are gamma, 1, -1 and -gamma.
    "chains": (
        Room(Door(0, 1, False), starts_at=0),
        _WIN._replace(starts_at=None),
        _LOSE._replace(starts_at=None),
        Room(Door(0, 2, False), starts_at=0),
    ),
    # The same values, with the time limit falling between the two steps.
    "cut_chains": (Room(Door(0, 1, False)), _WIN, _LOSE, Room(Door(0, 2, False))),
}


@struct.dataclass
class ProbeState:
    room: Array
    time: Array


@struct.dataclass
class ProbeParams:
    rewards: Array
    leads_to: Array
    terminates: Array
    start_chances: Array
    start_times: Array
    aims: Array
    has_aim: Array
    counting: Array
    max_steps_in_episode: int = TIME_LIMIT


def probe_params(name: str, *, counting: bool = False) -> dict[str, Any]:
    """The `env_params` that make a `Probe` into `PROBES[name]`."""
    rooms = PROBES[name] + (Room(Door(0, 0), starts_at=None),) * (ROOMS - len(PROBES[name]))
    doors = np.array([[room.first, room.second or room.first] for room in rooms], np.float32)
    starts = np.array([room.starts_at is not None for room in rooms], np.float32)
    return {
        "rewards": doors[..., 0],
        "leads_to": doors[..., 1].astype(np.int32),
        "terminates": doors[..., 2].astype(bool),
        "start_chances": starts / starts.sum(),
        "start_times": np.array([room.starts_at or 0 for room in rooms], np.int32),
        "aims": np.array([room.aim or (0, 0) for room in rooms], np.float32),
        "has_aim": np.array([room.aim is not None for room in rooms]),
        "counting": np.array(counting),
    }


def observation_of(room: int) -> np.ndarray:
    return _ONE_HOT[room].copy()


class Probe(Environment):
    """The environment of every probe. With `counting` on, `simulated` counts its steps on the host."""

    def __init__(self, *, continuous: bool):
        self.continuous = continuous
        self.simulated = 0
        self.chosen = "bandit"
        """The problem of its twins on the host."""

    @property
    def default_params(self) -> Any:
        return ProbeParams(**jax.tree.map(jnp.asarray, probe_params("bandit")))

    def action_space(self, params: Any = None) -> Any:
        return spaces.Box(LOW, HIGH, (2,), jnp.float32) if self.continuous else spaces.Discrete(2)

    def observation_space(self, params: Any = None) -> Any:
        return spaces.Box(0, 1, (ROOMS,), jnp.float32)

    def reset_env(self, key: Array, params: Any) -> tuple[Array, Any]:
        room = jnp.sum(jax.random.uniform(key) >= jnp.cumsum(params.start_chances)[:-1])
        return jax.nn.one_hot(room, ROOMS), ProbeState(room, params.start_times[room])

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        room = state.room
        if self.continuous:
            chance = (action[0] - LOW[0]) / (HIGH[0] - LOW[0])
            door = (jax.random.uniform(key) < chance).astype(jnp.int32)
            miss = jnp.sum(jnp.square((action - params.aims[room]) / (HIGH - LOW) * 2))
            reward = jnp.where(params.has_aim[room], 1 - miss, params.rewards[room, door])
        else:
            door, reward = action, params.rewards[room, action]
        reward = jax.lax.cond(params.counting, self._count, lambda reward: reward, reward)
        state = ProbeState(params.leads_to[room, door], state.time + 1)
        return jax.nn.one_hot(state.room, ROOMS), state, reward, params.terminates[room, door], {}

    def _count(self, reward: Array) -> Array:
        def count(rewards: Any) -> Any:
            self.simulated += rewards.size
            return rewards

        # The reward passes through the host, so that the compiler cannot drop the call.
        result = jax.ShapeDtypeStruct((), reward.dtype)
        return jax.pure_callback(count, result, reward, vmap_method="expand_dims")


class GymnasiumProbe(gymnasium.Env):
    """The same problems, on the host. A seeded `reset` takes up the one that `probe` has chosen."""

    observation_space = gymnasium.spaces.Box(0, 1, (ROOMS,))

    def __init__(self, probe: Probe):
        self.probe = probe
        self.action_space = (
            gymnasium.spaces.Box(LOW, HIGH) if probe.continuous else gymnasium.spaces.Discrete(2)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self.rooms = PROBES[self.probe.chosen]
        starts = [index for index, room in enumerate(self.rooms) if room.starts_at is not None]
        self.room = starts[int(self.np_random.random() * len(starts))]
        self.time = self.rooms[self.room].starts_at or 0
        return _ONE_HOT[self.room], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        room, is_continuous = self.rooms[self.room], self.probe.continuous
        is_second = self.np_random.uniform(LOW[0], HIGH[0]) < action[0] if is_continuous else action
        reward, self.room, terminated = (is_second and room.second) or room.first
        if is_continuous and room.aim:
            reward = 1 - np.square((action - room.aim) / (HIGH - LOW) * 2).sum()
        self.time, self.probe.simulated = self.time + 1, self.probe.simulated + 1
        return _ONE_HOT[self.room], reward, terminated, self.time >= TIME_LIMIT, {}
