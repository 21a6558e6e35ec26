"""Train PPO briefly, by name and with no preset, on every gymnax environment that needs no download.

python -m benchmarks.every_environment [steps]
"""

import sys

import gymnax
import numpy as np

import jaxrl


def main(steps: str = "2e4") -> None:
    for name in gymnax.registered_envs:
        if name.startswith("MNISTBandit"):
            continue
        run = jaxrl.train(jaxrl.ppo(name, preset=False), float(steps), eval_episodes=16, progress=False)
        if not np.isfinite(run.returns).all():
            sys.exit(f"{name} has no finite return.")
        print(f"{name:28}{run.env_steps[0]:8,} steps, greedy return {run.returns[0]:8.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
