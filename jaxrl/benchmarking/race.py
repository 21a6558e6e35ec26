"""One workload on several sides, which take turns so that each ratio compares times from one round."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

import jaxrl
from jaxrl import hardware
from jaxrl.benchmarking import peer, timing
from jaxrl.benchmarking.workloads import Workload
from jaxrl.options.run import RunSettings
from jaxrl.training.job import plan
from jaxrl.training.population import Population


class Side(NamedTuple):
    run: Callable[[], Any]
    """Trains every seed from its start."""
    peak_bytes: int


def race(work: Workload, sides: Sequence[str], rounds: int, fraction: float = 1.0) -> list[dict[str, Any]]:
    """A row for each side, whose ratio is over the first. A round is this `fraction` of the workload."""
    updates, seeds = (sizes[not hardware.is_cpu()] for sizes in (work.updates, work.seeds))
    steps = max(round(updates * fraction), 1) * work.build(backend="xla").steps_per_update
    ready, compile_seconds = {}, {}
    for name in sides:
        began = time.perf_counter()
        ready[name] = SIDES[name](work, steps, seeds)
        compile_seconds[name] = time.perf_counter() - began
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + rounds):
        for name, side in ready.items():
            began = time.perf_counter()
            side.run()
            rates[name].append(steps * seeds / (time.perf_counter() - began))
    # The first round warms up.
    rates = {name: own[1:] for name, own in rates.items()}
    return [
        {
            "side": name,
            **timing.summary(own),
            "ratio": statistics.median(a / b for a, b in zip(own, rates[sides[0]], strict=True)),
            "compile_seconds": compile_seconds[name],
            "peak_bytes": ready[name].peak_bytes,
        }
        for name, own in rates.items()
    ]


def _train(work: Workload, steps: int, seeds: int, **options: Any) -> Side:
    """The whole call of `jaxrl.train`."""
    algo = work.build(**options)
    budget = algo.initial_steps + steps
    population = Population(
        plan(algo, RunSettings().replace(steps=budget, seeds=seeds, eval_episodes=1), None), None
    )
    population.begin_compiling()
    population.finish_compiling()
    return Side(
        lambda: jaxrl.train(algo, budget, seeds=seeds, eval_episodes=1, progress=False), population.peak_bytes
    )


def _scan(work: Workload, steps: int, seeds: int) -> Side:
    """A plain `jax.jit` of `init` and a scan over `update`."""
    algo = work.build(backend="xla")

    def train(key: jax.Array) -> Any:
        length = steps // algo.steps_per_update
        return jax.lax.scan(lambda state, _: algo.update(state), algo.init(key), length=length)

    keys = jax.random.split(jax.random.key(0), seeds)
    return _jitted(jax.vmap(train), keys) if seeds > 1 else _jitted(train, keys[0])


def _rejax(work: Workload, steps: int, seeds: int, *, tuned: bool = False) -> Side:
    return _jitted(*peer.training(work, steps, seeds), jaxrl.compiler_options() if tuned else None)


def _jitted(train: Callable[[Any], Any], keys: jax.Array, options: Any = None) -> Side:
    program = jax.jit(train).lower(keys).compile(options)
    memory: Any = program.memory_analysis()
    return Side(
        lambda: jax.block_until_ready(program(keys)), memory.temp_size_in_bytes + memory.output_size_in_bytes
    )


SIDES: dict[str, Callable[[Workload, int, int], Side]] = {
    "rejax": _rejax,
    "rejax-tuned": functools.partial(_rejax, tuned=True),
    **{backend: functools.partial(_train, backend=backend) for backend in ("xla", "auto", "fused")},
    "fused-bf16": functools.partial(_train, backend="fused", precision="bfloat16"),
    "scan": _scan,
}
