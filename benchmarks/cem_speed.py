"""Time the modes that play episodes to their ends, on small and large batches: both CEMs, and the vine.

    python -m benchmarks.cem_speed

Each rate is that of a whole CartPole run after compilation, and counts only real steps.
"""

import jaxrl

VINE = {"sampling": "vine", "normalize_observations": False}
WORKLOADS = {
    "cem, 16 episodes": (jaxrl.cem, 500_000, {}),
    "cem, 1,024 episodes": (jaxrl.cem, 5_000_000, {"num_envs": 1024}),
    "cem, 16 candidates": (jaxrl.cem, 500_000, {"search": "parameters"}),
    "cem, 1,024 candidates": (jaxrl.cem, 3_000_000, {"search": "parameters", "num_envs": 1024}),
    "vine, 128 states": (jaxrl.trpo, 2_000_000, VINE),
    "vine, 4,096 states": (jaxrl.trpo, 4_000_000, {**VINE, "num_envs": 128, "num_states": 4096}),
}


def main() -> None:
    for name, (recipe, steps, settings) in WORKLOADS.items():
        algo = recipe("CartPole-v1", preset=False, **settings)
        run = jaxrl.train(algo, steps, eval_episodes=1, progress=False)
        rate, compiling = run.env_steps[0] / run.summary["train_seconds"], run.summary["compile_seconds"]
        print(f"{name:24}{rate:12,.0f} steps/s  compile {compiling:4.1f} s", flush=True)


if __name__ == "__main__":
    main()
