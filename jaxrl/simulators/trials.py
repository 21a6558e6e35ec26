"""A short spell of random play, which shows what a copy does and how long it takes."""

import hashlib
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrl.simulators.arrays import Arrays, Form
from jaxrl.simulators.groups import Group


class Trial(NamedTuple):
    digest: bytes
    """Of everything that was seen."""
    seconds: float
    """Of a usual step."""


def random_steps(group: Group, seen: Form, acted: Form, count: int) -> Iterator[tuple[Arrays, float]]:
    """Each step's results and seconds, in a group of one row."""
    random, observation = np.random.default_rng(0), group.start([0])
    for _ in range(count):
        action = acted.sample(random, 1, seen.mask(observation))
        began = time.perf_counter()
        results = group.step([0], action, ())
        yield results, time.perf_counter() - began
        observation = group.restart([0]) if results[0][0, 1:3].any() else results[1:]


def trial(group: Group, seen: Form, acted: Form, count: int = 16) -> Trial:
    results, seconds = zip(*random_steps(group, seen, acted, count), strict=True)
    digest = hashlib.sha256(b"".join(array.tobytes() for step in results for array in step)).digest()
    return Trial(digest, float(np.median(seconds)))
