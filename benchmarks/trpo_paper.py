"""The comparison in figure 4 of Schulman et al. 2015: vine, single path, natural gradient and CEM.

    pip install ".[brax]" && python -m benchmarks.trpo_paper docs/trpo.png

As on the paper's swimmer, nothing has a critic, TRPO's discount is 0.99, and one hidden layer has 30 units.
Runs are saved under --folder, so a second call goes on from them.
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import jaxrl

SHARED: dict[str, Any] = {"preset": False, "hidden_sizes": (30,), "activation": "tanh"}
# The budget of each seed, and the most steps in an episode.
TASKS = {
    "CartPole-v1": (1_000_000, 500),
    "brax/swimmer": (300_000, 250),
}


def methods(env: str, length: int) -> dict[str, jaxrl.Algorithm]:
    shared = SHARED | {"env_params": {"max_steps_in_episode": length}}
    paths = {"estimator": "monte_carlo", "num_envs": 16, "num_steps": length} | shared
    branches = {"num_states": 64, "num_branches": None if env == "CartPole-v1" else 2, "branch_steps": 50}
    return {
        "Vine": jaxrl.trpo(env, sampling="vine", num_envs=8, num_steps=125, **branches, **shared),
        "Single path": jaxrl.trpo(env, **paths),
        "Natural gradient": jaxrl.trpo(env, step_rule="natural", **paths),
        "CEM": jaxrl.cem(env, search="parameters", num_envs=32, **shared),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("runs/trpo-paper"))
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for ax, (env, (steps, length)) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
        runs = {}
        for name, algo in methods(env, length).items():
            folder = flags.folder / env / name
            if folder.exists():
                runs[name] = jaxrl.resume(folder, steps, progress=False)
            else:
                options: dict[str, Any] = {"seeds": flags.seeds, "eval_episodes": 16, "progress": False}
                runs[name] = jaxrl.train(algo, steps, out=folder, **options)
            score = runs[name].scores().iloc[0]
            print(f"{env:14}{name:18}{score.iqm:7.1f} ({score.low:.1f} to {score.high:.1f})", flush=True)
        jaxrl.plot(runs, smooth=3, ax=ax)
        ax.set_title(env)
    figure.savefig(flags.out, dpi=110)


if __name__ == "__main__":
    main()
