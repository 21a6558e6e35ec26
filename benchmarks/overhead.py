"""What `train`, its records and the command add to a bare scan over `update`, on ppo-single.

    python -m benchmarks.overhead [UPDATES]

The scan is compiled with `train`'s options. Saving runs write a checkpoint every 10 s, six times as
often as the default. The command has a warm compilation cache, and its start-up, the time of a
one-update command, is reported apart.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax

import jaxrl
from jaxrl.benchmarking.workloads import WORKLOADS
from jaxrl.commands.flags import spell
from jaxrl.training.compiler import compiler_options

WORK = WORKLOADS["ppo-single"]


def train_command(algorithm: str, env: str, settings: dict[str, Any], *flags: Any) -> list[str]:
    spelled = [f"--{name.replace('_', '-')}={spell(value)}" for name, value in settings.items()]
    return [sys.executable, "-m", "jaxrl", "train", algorithm, env, "--no-preset", *spelled, *map(str, flags)]


def command(*flags: Any) -> list[str]:
    return train_command(WORK.algorithm, WORK.env, WORK.settings, *flags)


def seconds(run: Callable[[str], Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run(folder)
        return time.perf_counter() - began


def main(updates: int = 12_000, rounds: int = 3) -> None:
    algo = jaxrl.ppo(WORK.env, preset=False, **WORK.settings)
    one, steps = algo.steps_per_update, updates * algo.steps_per_update

    def scan(key: Any) -> Any:
        return jax.lax.scan(
            lambda state, _: algo.update(state), algo.init(key, decay_steps=steps), length=updates
        )

    def by_command(steps: int) -> Callable[[str], Any]:
        flags = "--steps", steps, "--checkpoint-seconds", 10, "--out"
        return lambda out: subprocess.run(command(*flags, out), check=True, capture_output=True)

    bare = jax.jit(scan).lower(jax.random.key(0)).compile(compiler_options())
    seconds(lambda out: jaxrl.train(algo, one, out=out, progress=False))
    seconds(by_command(one))
    start_up = min(seconds(by_command(one)) for _ in range(2))
    ways = {
        "bare scan": lambda _: jax.block_until_ready(bare(jax.random.key(0))),
        "train": lambda _: jaxrl.train(algo, steps, progress=False),
        "train, saving": lambda out: jaxrl.train(algo, steps, out=out, checkpoint_seconds=10, progress=False),
        "command": by_command(steps),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, run in ways.items():
            times[name].append(seconds(run) - (start_up if name == "command" else 0))
    for name, own in times.items():
        ratio = statistics.median(own) / statistics.median(times["bare scan"])
        print(f"{name:14}{statistics.median(own):6.2f} s ({min(own):.2f}-{max(own):.2f}) {ratio - 1:+6.1%}")
    answer = min(
        seconds(lambda _: subprocess.run([*command()[:3], "--help"], capture_output=True)) for _ in range(3)
    )
    print(f"The command's start-up takes {start_up:.1f} s, and --help {answer:.2f} s.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
