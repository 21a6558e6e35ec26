"""`jaxrl bench`."""

import argparse
import os
import sys
import time
from pathlib import Path

import jaxrl
from jaxrl.options.rules import Rule

# With start-up and the report, under five minutes.
_TRIAL_SECONDS = 285


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.usage = "%(prog)s [ALGORITHM ENV [train's flags]] [--seconds X] [--out FILE]"
    parser.epilog = "With no job, it tries this machine: the standard workloads and, on a GPU, the kernels."
    parser.add_argument(
        "--seconds",
        metavar="X",
        help=f"How long to time each setting of a job [5], or the trial [{_TRIAL_SECONDS}].",
    )
    parser.add_argument("--out", metavar="FILE", help="Save the table as .json or .csv.")
    parser.add_argument("--plot", metavar="FILE", help="For the figure of a sweep. [a .png under runs/]")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    own, job = parser.parse_known_args(arguments)
    if job or own.plot:
        _time_job(parser, own, job)
    else:
        _try_machine(own)


def _time_job(parser: argparse.ArgumentParser, own: argparse.Namespace, arguments: list[str]) -> None:
    from jaxrl.commands import train

    # Without the compilation cache, so that the time to compile is that of a first run.
    algo, run, typed = train.read_job(parser, arguments)
    from jaxrl.benchmarking import records

    seeds, sweep = run.get("seeds", 1), run.get("sweep")
    is_swept = sweep or isinstance(seeds, list) or "," in str(seeds)
    plot = own.plot or (Path("runs", f"bench-{time.strftime('%Y%m%d-%H%M%S')}.png") if is_swept else None)
    options = {"seconds": own.seconds} if own.seconds else {}
    table = jaxrl.benchmark(
        algo,
        seeds=seeds,
        sweep=sweep,
        devices=typed.devices,
        out=own.out,
        plot=plot,
        progress=not own.quiet,
        **options,
    )
    print(records.as_text(table))
    if plot:
        print(f"The plot is in {plot}")


def _try_machine(own: argparse.Namespace) -> None:
    # This process only waits for others, and must leave them the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import pandas as pd

    from jaxrl.benchmarking import records, trial

    seconds = Rule("seconds", float, limits={"above": 0}).parse(own.seconds or _TRIAL_SECONDS)
    records.check_paths(own.out)
    table, notes, passed = trial.run_trial(seconds, progress=not own.quiet)
    facts = table.attrs
    found = facts["hardware"]
    print(f"{found['device']}, {found['cpu_cores']} CPU cores, JAX {facts['versions']['jax']}")
    for part in pd.DataFrame(facts["kernels"]), table:
        if len(part):
            print(records.as_text(part))
    print(*notes, "The trial passed." if passed else "The trial FAILED.", sep="\n")
    if own.out:
        records.save(table, own.out)
    if not passed:
        sys.exit(1)
