"""SAC or TD3 on Gymnasium's Hopper-v4, by jaxrl or by SBX, with the papers' settings.

    python -m benchmarks.hopper jaxrl sac 60000
    peer/bin/python -m benchmarks.hopper sbx sac 60000    # a Python that has sbx-rl

It prints the mean of 20 greedy episodes, and the seconds from the start of the process.
"""

import argparse
import time

ENV, EPISODES = "Hopper-v4", 20
SHARED = {"learning_rate": 3e-4, "batch_size": 256, "buffer_size": 1_000_000, "learning_starts": 5000}


def ours(algorithm: str, steps: int, seed: int) -> float:
    import jaxrl

    options = {"hidden_sizes": (256, 256), "final_rate_fraction": 1.0, "layer_norm": False, **SHARED}
    algo = getattr(jaxrl, algorithm)(f"gymnasium/{ENV}", preset=False, **options)
    return jaxrl.train(algo, steps, seed=seed, eval_episodes=EPISODES, progress=False).returns[0]


def peer(algorithm: str, steps: int, seed: int) -> float:
    import numpy as np
    import sbx
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.noise import NormalActionNoise

    noise = {"action_noise": NormalActionNoise(np.zeros(3), np.full(3, 0.1))} if algorithm == "td3" else {}
    options = {"policy_kwargs": {"net_arch": [256, 256]}, **SHARED, **noise}
    model = getattr(sbx, algorithm.upper())("MlpPolicy", ENV, seed=seed, **options).learn(steps)
    return evaluate_policy(model, model.get_env(), EPISODES)[0]


def main() -> None:
    began = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("side", choices=("jaxrl", "sbx"))
    parser.add_argument("algorithm", choices=("sac", "td3"))
    parser.add_argument("steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    score = (ours if flags.side == "jaxrl" else peer)(flags.algorithm, flags.steps, flags.seed)
    print(f"{flags.side} {flags.algorithm}: return {score:,.0f} in {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
