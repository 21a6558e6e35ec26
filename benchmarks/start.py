"""How long a user waits for the first update, when the same job has run before.

    python -m benchmarks.start

The command's imports are timed apart, by `python -X importtime`. A figure is the median of three.
"""

import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import Any
from unittest import mock

import jaxrl
from benchmarks.interfaces import seconds
from jaxrl.training.population import Population

JOBS = [("ppo", "CartPole-v1"), ("sac", "Pendulum-v1"), ("dqn", "Acrobot-v1"), ("trpo", "Reacher-misc")]
_COMMAND = """
import os, time
began = time.perf_counter()
from jaxrl import cli
from jaxrl.training.population import Population
Population.advance = lambda *_: (print(time.perf_counter() - began, flush=True), os._exit(0))
cli.run()
"""


class _Started(Exception):
    pass


def command_seconds(algorithm: str, env: str, folder: str) -> tuple[float, float]:
    """In imports, and in all else before the first update."""
    command = [sys.executable, "-X", "importtime", "-c", _COMMAND, "train", algorithm, env, "--quiet"]
    variables = os.environ | {"XDG_CACHE_HOME": folder}
    result = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, check=True)
    imports = sum(map(int, re.findall(r"^import time: *(\d+)", result.stderr, re.MULTILINE))) / 1e6
    return imports, float(result.stdout) - imports


def seconds_to_start(
    algorithm: str, env: str, steps: int | None = None, seed: int = 0, **settings: Any
) -> float:
    began = time.perf_counter()
    with mock.patch.object(Population, "advance", side_effect=_Started):
        try:
            jaxrl.train(getattr(jaxrl, algorithm)(env, **settings), steps, seed=seed, progress=False)
        except _Started:
            return time.perf_counter() - began
    raise AssertionError("It never asked for an update.")


def median(values: Iterable[float]) -> str:
    return f"{statistics.median(values):.2f} s"


def main() -> None:
    for words in ["list"], ["train", "--help"]:
        run = functools.partial(subprocess.run, [sys.executable, "-m", "jaxrl", *words], capture_output=True)
        print("jaxrl", *words, median(seconds(run) for _ in range(3)))
    for algorithm, env in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            # A whole run fills the cache with what follows training, too.
            first = [sys.executable, "-m", "jaxrl", "train", algorithm, env, "--steps", "5000"]
            variables = os.environ | {"XDG_CACHE_HOME": folder}
            subprocess.run(first, env=variables, cwd=folder, capture_output=True, check=True)
            imports, rest = zip(*[command_seconds(algorithm, env, folder) for _ in range(3)], strict=True)
        policy = jaxrl.train(getattr(jaxrl, algorithm)(env), 5000, progress=False).policy()
        again = (seconds_to_start(algorithm, env, 6000 * n, n, learning_rate=n * 1e-4) for n in (1, 2, 3))
        evaluations = [seconds(functools.partial(jaxrl.evaluate, policy, env, 16, seed=n)) for n in range(4)]
        print(
            f"{algorithm:5}{env:14} command: imports {median(imports)}, the rest {median(rest)}; "
            f"second train {median(again)}; second evaluate {median(evaluations[1:])}",
            flush=True,
        )


if __name__ == "__main__":
    main()
