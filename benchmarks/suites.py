"""PPO, with its defaults, on a task from each suite that gives time steps.

pip install jumanji navix xminigrid pgx && python -m benchmarks.suites [SUITE ...]
"""

import importlib
import sys
import time
from typing import Any

import jax

import jaxrl

TASKS = {
    "jumanji": ("Snake-v1", {"num_rows": 6, "num_cols": 6, "time_limit": 200}),
    "navix": ("Navix-Empty-5x5-v0", {}),
    "xminigrid": ("MiniGrid-Empty-5x5", {}),
    "pgx": ("minatar-breakout", {}),
}


def main(steps: int = 300_000) -> None:
    for suite in sys.argv[1:] or TASKS:
        task, arguments = TASKS[suite]
        env: Any = importlib.import_module(suite).make(task, **arguments)
        began, algo = time.perf_counter(), jaxrl.ppo(env)
        run = jaxrl.train(algo, steps, eval_episodes=32, eval_max_steps=2000, progress=False)
        untrained = jax.jit(lambda key, algo=algo: algo.policy(algo.init(key)))(jax.random.key(0))
        before = jaxrl.evaluate(untrained, env, 32, greedy=False, max_steps=2000).mean()
        after, seconds = run.members[0]["training_return"], time.perf_counter() - began
        print(f"{suite:10}{task:20}{before:.2f} to {after:.2f}; greedy {run.returns[0]:.2f}; {seconds:.0f} s")


if __name__ == "__main__":
    main()
