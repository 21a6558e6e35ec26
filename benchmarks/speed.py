"""Time jaxrl beside Rejax on the same work.

    python -m benchmarks.speed [WORKLOAD or PREFIX ...]

Each side has a process of its own, so that it compiles cold and has its own peak memory. The sides
then take turns, and each ratio compares times from one round. "train" is the whole `jaxrl.train`
call; "scan" is a plain `jax.jit` of `init` and a scan over `update`, vmapped over seeds.
"""

import argparse
import contextlib
import copy
import functools
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.workload import Workload

Runner = Callable[[], Any]

# The sides share one accelerator, so none may reserve it all.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def all_workloads() -> dict[str, Workload]:
    names = sorted(path.stem for path in Path(__file__).parent.glob("workloads_*.py"))
    return {
        k: v for name in names for k, v in importlib.import_module(f"benchmarks.{name}").WORKLOADS.items()
    }


def compiled(train: Callable[[Any], Any], seeds: int, options: Any = None) -> tuple[Runner, float]:
    import jax

    key = jax.random.key(0)
    if seeds > 1:
        train, key = jax.vmap(train), jax.random.split(key, seeds)
    began = time.perf_counter()
    program = jax.jit(train).lower(key).compile(options)
    return lambda: jax.block_until_ready(program(key)), time.perf_counter() - began


def create_rejax(algorithm: str, env_name: str, steps: int, settings: dict[str, Any]) -> Any:
    """Rejax's algorithm, whose `train` takes `steps` steps and evaluates nothing."""
    import gymnax
    import rejax
    from gymnax.wrappers.compat import LegacyStepAPIWrapper

    class FiveValueStep(LegacyStepAPIWrapper):
        def __getattr__(self, name: str) -> Any:
            # Rejax deep-copies its environment, which recurses on forwarded private names.
            if name.startswith("_"):
                raise AttributeError(name)
            return super().__getattr__(name)

    env, params = gymnax.make(env_name)
    algo = getattr(rejax, algorithm.upper()).create(
        env=FiveValueStep(env),
        env_params=params,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **copy.deepcopy(settings),
    )
    return algo.replace(eval_callback=lambda *_: 0.0)


def rejax_side(work: Workload, steps: int, seeds: int, options: Any = None) -> tuple[Runner, float]:
    algo = work.adjust_rejax(create_rejax(work.algorithm, work.env, steps, work.rejax_settings))
    return compiled(lambda key: algo.train(key)[0], seeds, options)


def rejax_with_our_options(work: Workload, steps: int, seeds: int) -> tuple[Runner, float]:
    from jaxrl.training.program import compiler_options

    return rejax_side(work, steps, seeds, compiler_options())


def build(work: Workload, **options: Any) -> Any:
    import jaxrl

    return getattr(jaxrl, work.algorithm)(work.env, preset=False, **work.settings, **options)


def train_side(work: Workload, steps: int, seeds: int, **options: Any) -> tuple[Runner, float]:
    import jaxrl

    build(work)
    began = time.perf_counter()
    algo = build(work, **options)
    built = time.perf_counter() - began

    def run(budget: int = steps + algo.initial_steps) -> Any:
        return jaxrl.train(algo, budget, seeds=seeds, eval_episodes=1, progress=False)

    return run, built + run(algo.initial_steps + algo.steps_per_update).summary["compile_seconds"]


def scan_side(work: Workload, steps: int, seeds: int) -> tuple[Runner, float]:
    import jax

    algo = build(work)

    def train(key: Any) -> Any:
        return jax.lax.scan(
            lambda state, _: algo.update(state), algo.init(key), length=steps // algo.steps_per_update
        )

    return compiled(train, seeds)


SIDES = {
    "rejax": rejax_side,
    "rejax-tuned": rejax_with_our_options,
    "train": train_side,
    "scan": scan_side,
    "fused": functools.partial(train_side, backend="fused"),
    "fused-bf16": functools.partial(train_side, backend="fused", precision="bfloat16"),
}


def serve(name: str, side: str) -> None:
    """Compile, then time one run for each line of standard input."""
    import jax

    work, device = all_workloads()[name], jax.devices()[0]
    steps, seeds = (sizes[device.platform != "cpu"] for sizes in (work.steps, work.seeds))
    run, compile_seconds = SIDES[side](work, steps, seeds)
    print(
        json.dumps({"compile": compile_seconds, "where": f"{device.device_kind}, JAX {jax.__version__}"}),
        flush=True,
    )
    for _ in sys.stdin:
        began = time.perf_counter()
        run()
        rate = steps * seeds / (time.perf_counter() - began)
        host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        peak = (device.memory_stats() or {}).get("peak_bytes_in_use", host_peak)
        print(json.dumps({"rate": rate, "peak": peak}), flush=True)


def compare(name: str, sides: list[str], rounds: int, *, together: bool = False) -> None:
    """With `together`, the sides compile at the same time, which needs cores to spare."""

    def answer(worker: Any) -> dict[str, Any]:
        if not (line := worker.stdout.readline()):
            sys.exit(f"A side of {name} failed; its error is above.")
        return json.loads(line)

    with contextlib.ExitStack() as stack:
        workers, facts = {}, {}
        for side in sides:
            command = [sys.executable, "-m", "benchmarks.speed", name, "--serve", side]
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
            )
            workers[side] = stack.enter_context(worker)
            facts[side] = None if together else answer(worker)
        facts = {side: known or answer(workers[side]) for side, known in facts.items()}
        results: dict[str, list[Any]] = {side: [] for side in sides}
        for _ in range(rounds):
            for side, worker in workers.items():
                print(file=worker.stdin)
                results[side].append(answer(worker))
    for side, own in results.items():
        ratios = [ours["rate"] / theirs["rate"] for ours, theirs in zip(own, results[sides[0]], strict=True)]
        print(
            f"{name:18}{side:12}{statistics.median(run['rate'] for run in own):12,.0f} steps/s"
            f"{statistics.median(ratios):7.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
            f"  compile {facts[side]['compile']:4.1f} s  peak {own[-1]['peak'] / 2**20:6,.0f} MiB"
            f"  {facts[side]['where']}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["ppo"], help=", ".join(all_workloads()))
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=SIDES,
        default=["rejax", "train", "scan"],
        help="ratios are over the first",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", choices=SIDES, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.serve:
        return serve(flags.workloads[0], flags.serve)
    if not (names := [name for name in all_workloads() if name.startswith(tuple(flags.workloads))]):
        parser.error("no workload has that name")
    for name in names:
        compare(name, flags.sides, flags.rounds)


if __name__ == "__main__":
    main()
