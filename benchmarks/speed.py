"""Time jaxrl beside Rejax on the same work, at full length. `jaxrl bench` runs some of these more briefly.

    python -m benchmarks.speed [WORKLOAD or PREFIX ...]

Each workload has a process of its own, so that it compiles cold. "xla", "auto" and "fused" are the whole
`jaxrl.train` call on that back end, and "scan" is a plain `jax.jit` of `init` and a scan over `update`.
"products" is the share of the machine's rate for matrix products that the steps amount to.
"""

import argparse

import pandas as pd

from jaxrl.benchmarking import records
from jaxrl.benchmarking.isolation import isolated
from jaxrl.benchmarking.workloads import WORKLOADS


def machine_rate() -> float:
    from benchmarks import products

    return products.machine_rate()


def race(name: str, sides: list[str], rounds: int, rate: float) -> list[dict[str, object]]:
    from benchmarks import products
    from jaxrl.benchmarking.race import race

    rows = race(WORKLOADS[name], sides, rounds)
    most_steps = rate / products.operations_per_step(WORKLOADS[name])
    return [row | {"products": f"{row['steps_per_second'] / most_steps:.0%}"} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["ppo"], help=", ".join(WORKLOADS))
    parser.add_argument(
        "--sides",
        nargs="+",
        default=["rejax", "auto", "scan"],
        help="Also xla, fused, fused-bf16 and rejax-tuned. Ratios are over the first.",
    )
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    if not (names := [name for name in WORKLOADS if name.startswith(tuple(flags.workloads))]):
        parser.error("no workload has that name")
    print(isolated(records.machine))
    rate = isolated(machine_rate)
    print(f"Large matrix products run at {rate / 1e9:.0f} GFLOP/s.")
    for name in names:
        rows = isolated(race, name, flags.sides, flags.rounds, rate)
        print(records.as_text(pd.DataFrame({"workload": name, **row} for row in rows)), flush=True)


if __name__ == "__main__":
    main()
