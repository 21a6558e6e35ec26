"""How well an algorithm learns: the interquartile mean over seeds of the final greedy return.

    python -m benchmarks.returns ppo CartPole-v1 [name=value ...]

Names are those of a config file, such as steps=2e5, seed=100 or env_kwargs.is_slippery=false.
"""

import sys

import numpy as np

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
    returns = run.returns.reshape(-1, int(config["seeds"]))
    for score, own in zip(run.scores().to_dict("records"), returns, strict=True):
        swept = {name: score[name] for name in run.summary["config"].get("sweep", {})}
        print(
            f"{algorithm} {env} {swept or ''}: {score['iqm']:.2f} (95% interval {score['low']:.2f} to "
            f"{score['high']:.2f}) in {run.env_steps.max():,} steps; seeds {np.round(own, 1).tolist()}"
        )
    ends = [member["training_return"] for member in run.members]
    print(f"last training returns {np.round(np.array(ends, float), 1).tolist()}", end="; ")
    print(
        f"compiled in {run.summary['compile_seconds']:.1f} s, trained in {run.summary['train_seconds']:.1f} s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
