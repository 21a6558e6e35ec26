"""How long tables and figures take, from a saved run's files, for a small run and for 1,000 members.

    python -m benchmarks.reports

The curves are random but of full size: 200 points of 12 metrics, at steps that differ between members.
The times include reading the files, but not importing the libraries.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import jaxrl
from jaxrl import files
from jaxrl.reports import markup, tables
from jaxrl.reports.plots import plot
from jaxrl.storage.summaries import FORMAT_VERSION
from jaxrl.training.curves import POINTS
from jaxrl.training.run_folder import write_start

SHAPES = (3, 8), (1, 1000), (10, 100), (125, 8), (1000, 1)


def save_run(folder: Path, settings: int, seeds: int) -> None:
    random, count = np.random.default_rng(0), settings * seeds
    rates = np.geomspace(1e-5, 1e-2, settings).tolist()
    columns = {"env_steps": random.integers(1000, 4000, (count, POINTS)).cumsum(1)}
    for name in ("episode_return", *(f"metric_{number}" for number in range(11))):
        columns[name] = np.float32(random.normal(1, 5, (count, POINTS)).cumsum(1))
    resolved = jaxrl.learners.PPOSettings()
    members = [
        {
            "seed": index % seeds,
            "settings": vars(resolved) | {"learning_rate": rates[index // seeds]},
            "env_steps": int(columns["env_steps"][index, -1]),
            "return": float(columns["episode_return"][index, -1]),
            "failure": None,
        }
        for index in range(count)
    ]
    config = {"algorithm": "ppo", "env": "CartPole-v1", "sweep": {"learning_rate": rates}}
    facts = {"format_version": FORMAT_VERSION, "status": "finished", "compile_seconds": 0, "train_seconds": 0}
    write_start(folder, facts | {"config": config, "members": members})
    curves = tables.curves(columns, [index % seeds for index in range(count)])
    files.write_text(folder / "curves.csv", markup.to_csv(curves))


def main() -> None:
    for settings, seeds in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            save_run(folder := Path(name), settings, seeds)
            jobs = {
                "table": lambda run: run.table(),
                "display": lambda run: run._repr_html_(),
                "plot": lambda run: plot(run, out=run.path / "plot.png"),
            }
            times = []
            for job, make in jobs.items():
                began = time.perf_counter()
                make(jaxrl.load(folder))
                times.append(f"{job} {time.perf_counter() - began:.2f} s")
        print(f"{settings} settings x {seeds} seeds: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
