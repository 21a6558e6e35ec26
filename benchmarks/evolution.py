"""Population-based training beside a random search of the same cost.

    python -m benchmarks.evolution

Both start from the same 16 draws. The figure is the chosen member's return over fresh episodes.
"""

import numpy as np

import jaxrl

MEMBERS, GENERATIONS, REPEATS = 16, 10, 3
RANGES = {"learning_rate": (1e-5, 1e-2), "entropy_coefficient": (1e-4, 1e-1), "gae_lambda": (0.5, 1.0)}
TASKS = {"Pendulum-v1": 150_000, "Acrobot-v1": 60_000}


def main() -> None:
    for env, steps in TASKS.items():
        algo = jaxrl.ppo(env, preset=False, num_envs=8, hidden_sizes=(32, 32))
        # With no selection before the last step, the members are a random search.
        for name, every in ("evolution", steps // GENERATIONS), ("random search", steps - 1):
            returns = []
            for seed in range(0, REPEATS * MEMBERS, MEMBERS):
                evolve = jaxrl.Evolve(every, RANGES)
                run = jaxrl.train(algo, steps, seeds=MEMBERS, seed=seed, evolve=evolve, progress=False)
                returns.append(jaxrl.evaluate(run.policy(), env, 512, seed=10**6).mean())
            print(f"{env:14}{name:15}{np.mean(returns):8.0f}  {np.round(returns)}", flush=True)


if __name__ == "__main__":
    main()
