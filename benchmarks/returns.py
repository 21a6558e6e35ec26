"""How well an algorithm learns: the interquartile mean over seeds of the final greedy return.

    python -m benchmarks.returns ppo CartPole-v1 [name=value ...]

Names are those of a config file, such as steps=2e5, seed=100 or env_kwargs.is_slippery=false.
"""

import sys

import numpy as np
from scipy import stats

import jaxrl
from jaxrl.commands.flags import parse_assignment
from jaxrl.training.config import build


def main(algorithm: str, env: str, *assignments: str) -> None:
    config = {"algorithm": algorithm, "env": env, "seeds": 8, "eval_episodes": 1000}
    for name, value in map(parse_assignment, assignments):
        table, _, key = name.rpartition(".")
        (config.setdefault(table, {}) if table else config)[key] = value
    algo, arguments = build(config)
    run = jaxrl.train(algo, **arguments, progress=False)
    for setting in np.split(np.arange(len(run.members)), len(run.members) // int(config["seeds"])):
        returns = run.returns[setting]
        resampled = np.random.default_rng(0).choice(returns, (2000, len(returns)))
        low, high = np.percentile(stats.trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
        swept = {
            name: run.members[setting[0]]["settings"][name] for name in run.summary["config"].get("sweep", {})
        }
        print(
            f"{algorithm} {env} {swept or ''}: {stats.trim_mean(returns, 0.25):.2f} "
            f"(95% interval {low:.2f} to {high:.2f}) in {run.env_steps[setting].max():,} steps; "
            f"seeds {np.round(returns, 1).tolist()}"
        )
    print(
        f"compiled in {run.summary['compile_seconds']:.1f} s, trained in {run.summary['train_seconds']:.1f} s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
