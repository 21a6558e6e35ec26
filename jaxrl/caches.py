"""Keep the latest results of a function, by a key that is not just its arguments."""

import collections
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

keeps_traces = False
"""On disk. Only the command as a whole process may, as a program can change code but no file."""


class Recent(Generic[T]):
    def __init__(self, size: int):
        self.size = size
        self._values: collections.OrderedDict[Hashable, T] = collections.OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T], is_sound: Callable[[T], bool] = lambda _: True) -> T:
        known = self._values.pop(key, None)
        self._values[key] = value = make() if known is None or not is_sound(known) else known
        while len(self._values) > self.size:
            self._values.popitem(last=False)
        return value

    def clear(self) -> None:
        self._values.clear()
