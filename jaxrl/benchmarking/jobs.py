"""`jaxrl.benchmark`: how fast a user's own job runs on their own hardware."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxrl import files, hardware
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.benchmarking import records, timing
from jaxrl.errors import ConfigError
from jaxrl.options.run import RunSettings
from jaxrl.settings import Rule
from jaxrl.training.job import plan
from jaxrl.training.reporting import tqdm
from jaxrl.training.sweeps import as_arguments


def benchmark(
    algo: Algorithm,
    *,
    seeds: int | Iterable[int] = 1,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    seconds: float = 5.0,
    devices: int | None = None,
    out: files.PathLike | None = None,
    plot: files.PathLike | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Time the program that `train` would run, with a row for each back end and setting.

    Args:
        seeds: How many train together, or a list of such numbers. `sweep` may hold that list instead.
        sweep: As for `train`, but each combination is timed apart.
        seconds: How long to time each row. Finding its shares takes as long again.
        out: A .json or .csv file for the table, with the hardware and versions.
        plot: A .png, .pdf or .svg file for steps per second against what is swept.
    """
    seconds = Rule("seconds", float, limits={"above": 0, "at_most": 3600}).parse(seconds)
    counts, sweep = _seed_counts(seeds, sweep)
    job = plan(algo, RunSettings().replace(steps=timing.ENDLESS), sweep)
    axes = [*job.varied, *["seeds"] * (len(counts) > 1)]
    records.check_paths(out, plot)
    if plot is not None and not axes:
        raise ConfigError("A plot needs a sweep, or several numbers of seeds.")

    rows = []
    cases = list(itertools.product((member.swept for member in job.members), counts))
    for swept, count in tqdm(cases, f"{algo.name} {algo.env.name}", unit=" settings", disable=not progress):
        for built, build_seconds in _on_each_backend(algo, swept):
            watch = timing.Stopwatch(built, count, devices)
            speed = timing.summary(watch.rates(seconds))
            costs = {
                "compile_seconds": build_seconds + watch.compile_seconds,
                "peak_bytes": watch.population.peak_bytes,
            }
            reached = watch.population.snapshot(final=True)[0].state
            del watch
            shares = timing.shares(built, reached, devices, speed["steps_per_second"], seconds)
            name = built.backend.name if built.backend.uses_kernels else "xla"
            rows.append({"backend": name, **swept, "seeds": count, **speed, **costs, **shares})
    table = pd.DataFrame(rows)
    table.attrs = {"algorithm": algo.name, "env": algo.env.name, **records.machine()}
    if out is not None:
        records.save(table, out)
    if plot is not None:
        records.draw_scaling(table, axes, plot)
    return table


def _seed_counts(seeds: Any, sweep: Any) -> tuple[list[int], Any]:
    if isinstance(sweep, Mapping) and "seeds" in sweep:
        if not np.array_equal(seeds, 1):
            raise ConfigError("seeds is both set and swept.")
        seeds, sweep = sweep["seeds"], {name: values for name, values in sweep.items() if name != "seeds"}
    listed = seeds.split(",") if isinstance(seeds, str) else seeds if isinstance(seeds, Iterable) else [seeds]
    if not (counts := [RunSettings.rules()["seeds"].parse(count) for count in listed]):
        raise ConfigError("The list of seeds is empty.")
    return counts, sweep


def _on_each_backend(algo: Algorithm, swept: Mapping[str, Any]) -> Iterator[tuple[Algorithm, float]]:
    """The algorithm as it is and, if it left the choice open on an NVIDIA GPU, wherever else it can run."""

    def build(backend: str) -> tuple[Algorithm, float]:
        began = time.perf_counter()
        return algo.rebuild(backend=backend, **as_arguments(swept)), time.perf_counter() - began

    own = build(algo.backend.name)
    is_open = algo.backend.name == "auto" and hardware.current().capability is not None
    if is_open and own[0].backend.uses_kernels:
        yield build("xla")
    yield own
    if is_open:
        with contextlib.suppress(ConfigError):
            if (fused := build("fused"))[0].backend.report != own[0].backend.report:
                yield fused
