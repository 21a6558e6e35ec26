"""What one update would cost an H100, counted with no GPU: the program that `train` runs, and Rejax's.

    pip install ".[offline-gpu,benchmarks]"
    python -m benchmarks.gpu_budget [WORKLOAD or PREFIX ...] [--fused] [--top 10]

A time here is an estimate from launches and bytes. It leaves out waits for the host, arithmetic and
the time inside a long kernel, so none is given for the fused path.
"""

import os

# The CUDA plug-in is there to compile, and must not look for a GPU.
os.environ["JAX_PLATFORMS"] = "cpu"

import argparse
import collections
import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, SingleDeviceSharding

from benchmarks import offline

offline.use_tritons_assembler()

from jaxrl import compiler_options, hardware
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.benchmarking import peer, workloads
from jaxrl.benchmarking.workloads import Workload
from jaxrl.options.run import RunSettings
from jaxrl.training.job import plan
from jaxrl.training.layout import MEMBERS, Layout
from jaxrl.training.population import evaluation_of
from jaxrl.training.program import functions
from jaxrl.training.tracing import trace

_BATCH = {"num_envs": 16, "num_steps": 128}
WORKLOADS = workloads.WORKLOADS | {
    "cartpole-1024": Workload("ppo", "CartPole-v1", {"preset": True}, seeds=(1024, 1024)),
    "trpo": Workload("trpo", "CartPole-v1", _BATCH),
    "vine": Workload("trpo", "CartPole-v1", {"sampling": "vine"}),
    "cem-episodes": Workload("cem", "CartPole-v1", {}),
    "cem-parameters": Workload("cem", "CartPole-v1", {"search": "parameters"}),
    "a2c": Workload("a2c", "CartPole-v1", {}),
    "recurrent": Workload("ppo", "CartPole-v1", _BATCH | {"recurrent": True}),
    "cnn": Workload("ppo", "Breakout-MinAtar", _BATCH | {"torso": "cnn", "activation": "relu"}),
    "wide-256": Workload("ppo", "Pendulum-v1", _BATCH | {"hidden_sizes": (256, 256)}),
}
_PEER_UPDATES = 1000


class Count(NamedTuple):
    """A compiled program, whose `events` make up `updates` updates."""

    events: list[offline.Event]
    updates: int
    working_bytes: int
    compile_seconds: float

    @property
    def launches(self) -> float:
        return sum(event.times for event in self.events if not event.is_wait) / self.updates

    @property
    def waits(self) -> float:
        return sum(event.times for event in self.events if event.is_wait) / self.updates

    @property
    def bytes(self) -> float:
        return sum(event.times * event.bytes for event in self.events) / self.updates

    @property
    def microseconds(self) -> float:
        return offline.microseconds(self.launches, self.bytes)

    def by(self, label: Callable[[offline.Event], str]) -> dict[str, "Count"]:
        groups = collections.defaultdict(list)
        for event in self.events:
            groups[label(event)].append(event)
        return {name: self._replace(events=events) for name, events in groups.items()}


def count(lower: Callable[[], tuple[Any, int]], options: dict[str, Any]) -> Count:
    began = time.process_time()
    lowered, updates = lower()
    compiled = lowered.compile(options)
    working_bytes = compiled.memory_analysis().temp_size_in_bytes
    return Count(offline.events(compiled.as_text()), updates, working_bytes, time.process_time() - began)


def programs(algo: Algorithm, seeds: int, device: Any) -> tuple[Iterator[jax.stages.Traced], int]:
    """What `train` compiles for one `device`, the updates first, and how many are in a block."""
    job = plan(algo, RunSettings().replace(steps=10**9), None)
    traced = trace(job.cohorts[0])
    layout = Layout(Mesh([device], (MEMBERS,)), groups=1, size=seeds)
    return functions(traced, layout, evaluation_of(job)), traced.block_length(seeds)


def count_ours(algo: Algorithm, seeds: int) -> Count:
    def lower() -> tuple[Any, int]:
        traced, updates = programs(algo, seeds, offline.h100())
        return next(traced).lower(), updates

    counted = count(lower, compiler_options())
    # What lies outside the loop over blocks runs twice a second.
    return counted._replace(events=[e._replace(loops=e.loops[1:]) for e in counted.events if e.loops])


def count_rejax(work: Workload, steps_per_update: int) -> Count:
    def lower() -> tuple[Any, int]:
        train, keys = peer.training(work, steps_per_update * _PEER_UPDATES, work.seeds[1])
        placed = jax.ShapeDtypeStruct(keys.shape, keys.dtype, sharding=SingleDeviceSharding(offline.h100()))
        return jax.jit(train).lower(placed), _PEER_UPDATES

    return count(lower, {})


def show(side: str, counted: Count, top: int, *, estimated: bool = True) -> None:
    print(
        f"  {side:6}{counted.launches:9,.1f} launches{counted.bytes / 1e6:10,.1f} MB",
        f"{counted.waits:6.2f} waits{counted.working_bytes / 1e6:9,.1f} MB to work in;",
        f"{counted.compile_seconds:.1f} CPU s to compile"
        + f"; an estimated {counted.microseconds:,.0f} us" * estimated,
    )
    for loop, part in counted.by(lambda event: " in ".join(event.loops[::-1])).items():
        if loop:
            print(f"{'':8}{part.launches:9,.1f} of them are one turn of the loop of unknown length at {loop}")
    sources = counted.by(lambda event: event.source)
    for source, part in sorted(sources.items(), key=lambda item: -item[1].microseconds)[:top]:
        print(f"{'':8}{part.launches:9,.1f} launches{part.bytes / 1e6:10,.1f} MB  {source}")


def show_kernels(kernels: dict[str, offline.Resources]) -> None:
    for name, registers, spilled, shared in kernels.values():
        print(f"{'':8}{name:16}{registers:4} registers{spilled:6} bytes spilled{shared:8,} bytes shared")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=[""], help=", ".join(WORKLOADS))
    parser.add_argument("--fused", action="store_true")
    parser.add_argument("--top", type=int, default=5, help="how many of the costliest source lines to list")
    parser.add_argument("--alone", action="store_true", help="leave Rejax out")
    flags = parser.parse_args()
    with hardware.assume(offline.H100):
        for name, work in WORKLOADS.items():
            if not name.startswith(tuple(flags.workloads)):
                continue
            print(name, flush=True)
            algo = work.build(backend="fused" if flags.fused else "xla")
            with offline.triton_kernels() as kernels:
                ours = count_ours(algo, work.seeds[1])
            show("jaxrl", ours, flags.top, estimated=not flags.fused)
            show_kernels(kernels)
            if work.rejax_settings and not flags.alone and importlib.util.find_spec("rejax"):
                show("Rejax", theirs := count_rejax(work, algo.steps_per_update), flags.top)
                if not flags.fused:
                    print(f"  an estimated {theirs.microseconds / ours.microseconds:.2f} times Rejax")


if __name__ == "__main__":
    main()
