"""Several copies of an environment, each a row. No row restarts by itself, whatever the copies would do."""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from jaxrl.errors import ConfigError
from jaxrl.simulators.arrays import Arrays, Form, entries, joined
from jaxrl.simulators.copies import reseed

Rows = Sequence[int]
"""In rising order."""


class Group(Protocol):
    @property
    def info(self) -> dict[str, Any]:
        """Of the last row that stepped."""

    def start(self, seeds: Sequence[int]) -> Arrays:
        """The first observation of every row."""

    def step(self, rows: Rows, actions: Arrays, names: Sequence[str]) -> Arrays:
        """The columns (reward, terminated, truncated, *entries of info) in one array, then observations."""

    def restart(self, rows: Rows) -> Arrays:
        """The first observations of their next episodes."""

    def close(self) -> None: ...


class Singles:
    """One `gymnasium.Env` for each row. They take turns among the `makers`."""

    def __init__(self, makers: Sequence[Callable[[], Any]], rows: Rows):
        self.envs = _distinct([makers[row % len(makers)]() for row in rows])
        self.seen, self.acted = Form(self.envs[0].observation_space), Form(self.envs[0].action_space)
        self.info: dict[str, Any] = {}

    def start(self, seeds: Sequence[int]) -> Arrays:
        observations = [_reset(env, seed) for env, seed in zip(self.envs, seeds, strict=True)]
        self.seen.check(observations[0])
        return self.seen.of_members(observations)

    def step(self, rows: Rows, actions: Arrays, names: Sequence[str]) -> Arrays:
        observations, numbers = [], []
        for row, action in zip(rows, self.acted.members(actions), strict=True):
            result = self.envs[row].step(action)
            if len(result) != 5:
                raise ConfigError("step must return (observation, reward, terminated, truncated, info).")
            observations.append(result[0])
            self.info = result[4]
            numbers.append((*result[1:4], *_picked(self.info, names)) if names else result[1:4])
        return [_table(numbers), *self.seen.of_members(observations)]

    def restart(self, rows: Rows) -> Arrays:
        return self.seen.of_members([_reset(self.envs[row], None) for row in rows])

    def render(self) -> Any:
        if "rgb_array" not in self.envs[0].metadata.get("render_modes", ()):
            return None
        self.envs[0].unwrapped.render_mode = "rgb_array"
        return self.envs[0].render()

    def close(self) -> None:
        for env in self.envs:
            env.close()


class Vector:
    """The sub-environments of one `VectorEnv`. Those that are not asked to step take a random action."""

    def __init__(self, env: Any):
        self.env, self.mode = env, _mode(env)
        self.seen, self.acted = Form(env.single_observation_space), Form(env.single_action_space)
        self._read_info: Callable[[], dict[str, Any]] = dict
        self._has_restarted = np.zeros(env.num_envs, bool)
        self._random = np.random.default_rng(0)

    @property
    def info(self) -> dict[str, Any]:
        return self._read_info()

    def start(self, seeds: Sequence[int]) -> Arrays:
        self._has_restarted[:] = False
        self.seen.check(batch := _reset(self.env, seeds[0]), self.env.num_envs)
        self._latest = self.seen.of_batch(batch)
        self._idle = self.acted.sample(self._random, self.env.num_envs, None)
        return [array[: len(seeds)] for array in self._latest]

    def step(self, rows: Rows, actions: Arrays, names: Sequence[str]) -> Arrays:
        if (count := self.env.num_envs) > len(rows):
            mask = self.seen.mask(self._latest)
            given, actions = (
                actions,
                self._idle if mask is None else self.acted.sample(self._random, count, mask),
            )
            for all_rows, own in zip(actions, given, strict=True):
                all_rows[rows] = own
        batch, *outcome, info = self.env.step(self.acted.batch(actions))
        self._latest, ended = self.seen.of_batch(batch), np.logical_or(*outcome[1:])
        observations = [array[rows] for array in self._latest]
        numbers = _columns(outcome, info, names)[rows]
        self._read_info = functools.partial(_row_of, info, rows[-1])
        # The second name is from before Gymnasium 1.0.
        finals = info.get("final_obs", info.get("final_observation"))
        if finals is None and self.mode == AutoresetMode.SAME_STEP and ended.any():
            raise ConfigError(
                "In same-step mode, an episode's last observation must be in info['final_obs']."
            )
        self._has_restarted = ended & (finals is not None)
        for place in np.flatnonzero(self._has_restarted[rows]).tolist():
            row = rows[place]
            final = self.seen.of_members([finals[row]])
            for array, own in zip(observations, final, strict=True):
                array[place] = own[0]
            last = info.get("final_info", info)
            read: Callable = _row_of if isinstance(last, dict) else operator.getitem
            self._read_info = functools.partial(read, last, row)
            numbers[place, 3:] = _picked(self.info, names)
        if self.mode == AutoresetMode.DISABLED and (others := sorted({*np.flatnonzero(ended)} - {*rows})):
            self.restart(others)
        return [numbers, *observations]

    def restart(self, rows: Rows) -> Arrays:
        due = np.isin(np.arange(self.env.num_envs), rows) & ~self._has_restarted
        if due.any():
            if rows_of(self.env) > 1 and not _resets_in_part(self.env):
                raise ConfigError("This vector environment cannot restart an episode that it has not ended.")
            options = {"reset_mask": due} if _resets_in_part(self.env) else None
            fresh = self.seen.of_batch(self.env.reset(options=options)[0])
            for latest, new in zip(self._latest, fresh, strict=True):
                latest[due] = new[due]
        self._has_restarted[rows] = False
        return [array[rows] for array in self._latest]

    def render(self) -> Any:
        if self.env.render_mode != "rgb_array":
            raise ConfigError("To render a vector environment, build it with render_mode='rgb_array'.")
        return self.env.render()[0]

    def close(self) -> None:
        if isinstance(self.env.unwrapped, AsyncVectorEnv):
            # It would otherwise wait for ever on a worker that has died.
            with contextlib.suppress(Exception):
                self.env.unwrapped.close(terminate=True)
        self.env.close()


class EnvPool:
    """One pool of EnvPool's, like `example`. Its seeds are fixed when it is built, so `start` builds it."""

    def __init__(self, example: Any):
        self._types, self._config = (type(example), type(example.spec)), example.spec.config
        self.seen, self.acted = Form(example.observation_space), Form(example.action_space)
        self._info: dict[str, Any] = {}

    @property
    def info(self) -> dict[str, Any]:
        return _row_of(self._info, -1)

    def start(self, seeds: Sequence[int]) -> Arrays:
        sizes = dict.fromkeys(("num_envs", "batch_size"), len(seeds))
        self.pool = self._types[0](self._types[1](self._config._replace(**sizes, env_seed=list(seeds))))
        return self.seen.of_batch(self.pool.reset()[0])

    def step(self, rows: Rows, actions: Arrays, names: Sequence[str]) -> Arrays:
        batch, *outcome, self._info = self.pool.step(self.acted.batch(actions), np.array(rows, np.int32))
        return [_columns(outcome, self._info, names), *self.seen.of_batch(batch)]

    def restart(self, rows: Rows) -> Arrays:
        return self.seen.of_batch(self.pool.reset(np.array(rows, np.int32))[0])

    def render(self) -> Any:
        self.pool._render_mode = "rgb_array"
        return self.pool.render()[0]

    def close(self) -> None:
        vars(self).pop("pool", None)


class Joined:
    """Groups of these `sizes`, end to end."""

    def __init__(self, parts: Sequence[Any], sizes: Sequence[int]):
        self.parts = parts
        self._places = [(part, row) for part, size in enumerate(sizes) for row in range(size)]

    @property
    def info(self) -> dict[str, Any]:
        return self.parts[-1].info

    def start(self, seeds: Sequence[int]) -> Arrays:
        return self.call("start", {part: (seeds[own],) for part, _, own in self._split(range(len(seeds)))})

    def step(self, rows: Rows, actions: Arrays, names: Sequence[str]) -> Arrays:
        calls = {part: (inner, [x[own] for x in actions], names) for part, inner, own in self._split(rows)}
        return self.call("step", calls)

    def restart(self, rows: Rows) -> Arrays:
        return self.call("restart", {part: (inner,) for part, inner, _ in self._split(rows)})

    def call(self, method: str, arguments: dict[int, tuple]) -> Arrays:
        return joined([getattr(self.parts[part], method)(*own) for part, own in arguments.items()])

    def render(self) -> Any:
        return self.parts[0].render()

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def _split(self, rows: Rows) -> list[tuple[int, list[int], slice]]:
        """Each part, with its own numbers for its rows, and where those are among `rows`."""
        inner, shares, first = collections.defaultdict(list), [], 0
        for row in rows:
            part, own = self._places[row]
            inner[part].append(own)
        for part, own_rows in inner.items():
            shares.append((part, own_rows, slice(first, first := first + len(own_rows))))
        return shares


def vectors(make: Callable[[], Any], count: int) -> Joined:
    """As many copies of a vector environment as `count` rows take."""
    envs = [make()]
    width = rows_of(envs[0])
    sizes = [min(width, count - first) for first in range(0, count, width)]
    return Joined([Vector(env) for env in _distinct(envs + [make() for _ in sizes[1:]])], sizes)


def rows_of(env: Any) -> int:
    """How many rows one copy of a vector environment can serve.

    In next-step mode an episode starts with a dummy step, which would move the other rows on too. Where no
    partial reset can take its place, each row needs a copy to itself.
    """
    return env.num_envs if _mode(env) == AutoresetMode.SAME_STEP or _resets_in_part(env) else 1


def _mode(env: Any) -> AutoresetMode:
    # Gymnasium writes the mode into metadata that all environments of a class share, so that comes second.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def _resets_in_part(env: Any) -> bool:
    """Others ignore a "reset_mask", and silently reset every row."""
    is_ales = type(env.unwrapped).__module__.startswith("ale_py.")
    is_gymnasiums = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
    return is_ales or is_gymnasiums or _mode(env) == AutoresetMode.DISABLED


def _distinct(envs: list[Any]) -> list[Any]:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ConfigError("The function gave the same environment twice. It must build a new one each time.")
    return envs


def _reset(env: Any, seed: int | None) -> Any:
    if seed is not None:
        reseed(env, seed)
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise ConfigError("reset must return (observation, info).")
    return result[0]


def _picked(info: dict[str, Any], names: Sequence[str]) -> list[Any]:
    found = entries(info)
    return [found.get(name, 0.0) for name in names]


def _row_of(info: dict[str, Any], row: int) -> dict[str, Any]:
    found = entries(info)
    return {name: found[name][row] for name in found if np.ndim(found[name]) and "._" not in f".{name}"}


def _columns(outcome: Sequence[Any], info: dict[str, Any], names: Sequence[str]) -> np.ndarray:
    table = np.empty((len(outcome[0]), 3 + len(names)), np.float32)
    for column, values in enumerate((*outcome, *_picked(info, names)) if names else outcome):
        table[:, column] = np.ravel(values)
    return table


def _table(numbers: list[tuple]) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        return np.array(numbers, np.float32).reshape(len(numbers), len(numbers[0]))
    try:
        # Arrays of one number will do.
        return np.array([[np.asarray(x).item() for x in row] for row in numbers], np.float32)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"A reward, flag or info metric is not one number, in {numbers[-1]}.") from error
