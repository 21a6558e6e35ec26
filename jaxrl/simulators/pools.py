"""The copies of one environment that compiled programs are using, and the calls that they make.

A program holds a ticket for each copy: (pool, row, steps taken). With pool 0 it is paused, and gives zeros.
"""

import atexit
import contextlib
import itertools
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl.errors import ConfigError
from jaxrl.simulators.arrays import Arrays, Form, entries
from jaxrl.simulators.sources import Source
from jaxrl.simulators.trials import random_steps, trial

Types = Sequence[tuple[tuple[int, ...], Any]]
"""The shape and dtype of each of a row's results."""

# A ticket from another process must not pass for one of these.
_NUMBERS = itertools.count(1 + secrets.randbelow(2**30))
_STEPS_TO_FIND_AN_ENTRY, _STEPS_TO_COMPARE = 2000, 200


class _Pool:
    def __init__(self, group: Any, size: int):
        self.group, self.rows = group, list(range(size))
        self.tickets = np.zeros((size, 3), np.int32)


class Pools:
    def __init__(self, source: Source):
        self.source = source
        self.error: BaseException | None = None
        """What an environment has raised in this session. From then on, every step ends with a NaN reward."""
        self._live: dict[int, _Pool] = {}
        self._spare: list[_Pool] = []
        self._sessions, self._lock = 0, threading.Lock()
        self._before: set[int] = set()
        self._entries: set[str] = set()

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Inside, errors wait in `error`. What was opened is closed when the last session ends."""
        with self._lock:
            self._before = self._before if self._sessions else set(self._live)
            self._sessions += 1
        try:
            yield
        finally:
            with self._lock:
                self._sessions -= 1
                if not self._sessions:
                    self.error = None
                    self.close(self._before)

    def close(self, but: Any = ()) -> None:
        closing = [
            *self._spare,
            *(self._live.pop(number) for number in list(self._live) if number not in but),
        ]
        self._spare = []
        if not self._live:
            atexit.unregister(self.close)
        with contextlib.ExitStack() as stack:
            for pool in closing:
                stack.callback(pool.group.close)

    def guarded(self, method: Callable[..., Arrays], types: Types, *given: Any) -> Callable[..., Arrays]:
        """An error that reached XLA would lose the run's state. A NaN only undoes the update."""

        def call(*arrays: np.ndarray) -> Arrays:
            if self.error is None:
                try:
                    return method(types, *given, *arrays)
                except BaseException as error:
                    if not self._sessions:
                        raise
                    error.add_note(f"This came from the environment {self.source.name}.")
                    self.error = self.error or error
            return [np.full_like(x, np.nan) if x.dtype.kind == "f" else x for x in _zeros(types, arrays[0])]

        return call

    def open(self, types: Types, seeds: np.ndarray) -> Arrays:
        """A ticket and a first observation for each seed."""
        with self._lock:
            if spare := next((pool for pool in self._spare if len(pool.rows) == len(seeds)), None):
                self._spare.remove(spare)
        pool, number = spare or _Pool(self.source.open(len(seeds)), len(seeds)), next(_NUMBERS)
        atexit.unregister(self.close)
        atexit.register(self.close)
        self._live[number] = pool
        pool.tickets[:], pool.tickets[:, 1] = (number, 0, 0), pool.rows
        return [pool.tickets.copy(), *pool.group.start(seeds.tolist())]

    def step(self, types: Types, names: Sequence[str], tickets: np.ndarray, *actions: np.ndarray) -> Arrays:
        pool = self._live.get(tickets[0, 0])
        if pool and tickets.tobytes() == pool.tickets.tobytes():
            pool.tickets[:, 2] += 1
            return pool.group.step(pool.rows, actions, names)

        def step(pool: _Pool, rows: list[int], places: np.ndarray) -> Arrays:
            if len(set(rows)) < len(rows) or (pool.tickets[rows] != tickets[places]).any():
                raise ConfigError(
                    f"{self.source.name} steps on the host and cannot go back, but this state has been "
                    "stepped before. Use each state once, or call algo.restart(state)."
                )
            pool.tickets[rows, 2] += 1
            return pool.group.step(rows, [action[places] for action in actions], names)

        return self._for_each_pool(step, types, tickets)

    def restart(self, types: Types, tickets: np.ndarray) -> Arrays:
        return self._for_each_pool(lambda pool, rows, _: pool.group.restart(rows), types, tickets)

    def release(self, types: Types, tickets: np.ndarray) -> Arrays:
        """Keep these pools for the next `open`, as a copy can take longer to build than to play."""
        with self._lock:
            self._spare += [self._live.pop(x) for x in np.unique(tickets[:, 0]) if x in self._live]
        return _zeros(types, tickets)

    def render(self, ticket: np.ndarray) -> Any:
        return self._live[ticket[0]].group.render()

    def entries_of_info(self, wanted: Sequence[str]) -> set[str]:
        """The names of single numbers in `info`, from random play until the `wanted` have appeared."""
        if not self._entries.issuperset(wanted):
            with contextlib.closing(self.source.open(1)) as group:
                for _ in random_steps(group, *self._forms(), _STEPS_TO_FIND_AN_ENTRY):
                    self._entries |= {name for name, x in entries(group.info).items() if _is_number(x)}
                    if self._entries.issuperset(wanted):
                        break
        return self._entries

    def repeats(self) -> bool:
        """Whether two copies with one seed do the same."""
        digests = set()
        for _ in range(2):
            with contextlib.closing(self.source.open(1)) as group:
                digests.add(trial(group, *self._forms(), _STEPS_TO_COMPARE).digest)
        return len(digests) == 1

    def _forms(self) -> tuple[Form, Form]:
        return Form(self.source.observation_space), Form(self.source.action_space)

    def _for_each_pool(self, call: Callable[..., Arrays], types: Types, tickets: np.ndarray) -> Arrays:
        results = _zeros(types, tickets)
        for number in set(tickets[:, 0].tolist()) - {0}:
            if number not in self._live:
                raise ConfigError(
                    f"This state's copies of {self.source.name} are closed. To go on from it with new "
                    "episodes, call algo.restart(state)."
                )
            places = np.flatnonzero(tickets[:, 0] == number)
            places = places[np.argsort(tickets[places, 1])]
            own = call(self._live[number], tickets[places, 1].tolist(), places)
            for result, rows in zip(results, own, strict=True):
                result[places] = rows
        return results


def _zeros(types: Types, like: np.ndarray) -> Arrays:
    return [np.zeros((len(like), *shape), dtype) for shape, dtype in types]


def _is_number(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic)
    return value.size == 1 and value.dtype.kind in "biuf" if is_array else isinstance(value, int | float)
