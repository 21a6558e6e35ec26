"""Time and peak memory of batch training, at the usual size and at ten times that.

    python -m benchmarks.scaling [CASE or PREFIX ...]

Each case has a process of its own, with no compilation cache. "programs-500" takes over an hour on two cores.
"""

import functools
import itertools
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil

import jaxrl
from jaxrl.benchmarking.isolation import isolated
from jaxrl.benchmarking.workloads import WORKLOADS

_QUIET: dict[str, Any] = {"progress": False, "eval_episodes": 16}


def _ppo(**changes: Any) -> jaxrl.Algorithm:
    return WORKLOADS["ppo-single"].build(**changes)


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _training(run: jaxrl.Run) -> str:
    return f"training {run.summary['train_seconds']:.1f} s"


def steps(count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return _training(jaxrl.train(_ppo(), count, out=folder, checkpoint_seconds=1, **_QUIET))


def search(count: int) -> str:
    """A random search, as one program."""
    draws = np.random.default_rng(0).uniform([-4, -3], [-2, -1], (count, 2))
    sweep = [{"learning_rate": 10**rate, "entropy_coefficient": 10**bonus} for rate, bonus in draws]
    return _training(jaxrl.train(_ppo(), 10_240, sweep=sweep, **_QUIET))


def programs(count: int) -> str:
    """Static combinations, saved. It gives the memory maps too, of which Linux allows 65,530."""
    grid = itertools.product((2, 4, 8, 10, *range(11, 40)), (1, 2, 4, 8), (16, 32, 64, 128))
    sweep = [{"num_epochs": a, "num_minibatches": b, "hidden_sizes": (c, c)} for a, b, c in grid][:count]
    maps, began, first = [0], time.perf_counter(), []

    def watch(point: Any) -> None:
        first.append(time.perf_counter() - began)
        maps.append(len(psutil.Process().memory_maps(grouped=False)) if sys.platform == "linux" else 0)

    with tempfile.TemporaryDirectory() as folder:
        run = jaxrl.train(_ppo(), 512, sweep=sweep, out=folder, callback=watch, **_QUIET)
    return f"{np.isfinite(run.returns).sum()} finished, first point at {first[0]:.0f} s, {max(maps):,} maps"


def together(count: int) -> str:
    """Programs of equal cost, with one seed each."""
    sweep = {"activation": ["tanh", "elu"][:count]}
    return _training(jaxrl.train(_ppo(), 1_000_000, sweep=sweep, **_QUIET))


def _repeated(count: int, call: Callable[[int], Any]) -> str:
    compilations, sizes = [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event.endswith("backend_compile_duration"))
    )
    for number in range(count):
        call(number)
        if number == 0:
            began, compilations[:] = time.perf_counter(), []
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    seconds, marks = (time.perf_counter() - began) / (count - 1), (count // 10, count // 2, count)
    held = ", ".join(f"{sizes[mark - 1]:,.0f} MiB after {mark}" for mark in marks)
    return f"after the first: {sum(compilations)} compilations, {seconds:.2f} s a call; {held}"


def trials(count: int) -> str:
    """An algorithm is built and trained for each."""
    return _repeated(count, lambda i: jaxrl.train(_ppo(learning_rate=1e-4 * (1 + i)), 512, **_QUIET))


def evaluations(count: int) -> str:
    policy = jaxrl.train(_ppo(), 512, **_QUIET).policy()
    return _repeated(
        count, lambda i: jaxrl.evaluate(policy, "CartPole-v1", env_params={"gravity": 5 + i / 99})
    )


def saving(rows: int) -> str:
    """Four members with replay buffers: the peak of training alone, and then with a save and a resume."""
    sizes = {"buffer_size": rows, "learning_starts": 50_000, "num_envs": 16}
    algo = jaxrl.dqn("Breakout-MinAtar", preset=False, **sizes)
    jaxrl.train(algo, 51_200, seeds=4, **_QUIET)
    alone = _peak_mib()
    with tempfile.TemporaryDirectory() as folder:
        jaxrl.train(algo, 51_200, seeds=4, out=folder, **_QUIET)
        saved = _peak_mib()
        jaxrl.resume(folder, 52_480, algo=algo, progress=False)
    ratios = f"with a save {saved / alone:.2f} times that, with a resume {_peak_mib() / alone:.2f}"
    return f"training {alone:,.0f} MiB; {ratios}"


_SIZES = {
    steps: (500_000, 5_000_000),
    search: (100, 1000),
    programs: (64, 500),
    together: (1, 2),
    trials: (10, 100),
    evaluations: (100, 1000),
    saving: (100_000, 1_000_000),
}
CASES = {f"{case.__name__}-{size}": functools.partial(case, size) for case in _SIZES for size in _SIZES[case]}


def measure(name: str) -> str:
    began = time.perf_counter()
    note = CASES[name]()
    return f"{name:18}{time.perf_counter() - began:7.1f} s  peak {_peak_mib():6,.0f} MiB  {note}"


def main() -> None:
    for wanted in sys.argv[1:] or [""]:
        for name in [wanted] if wanted in CASES else [name for name in CASES if name.startswith(wanted)]:
            print(isolated(measure, name), flush=True)


if __name__ == "__main__":
    main()
