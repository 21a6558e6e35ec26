"""Time TRPO beside sb3-contrib's, on the CPU and with the same settings.

    python -m venv peer && peer/bin/pip install sb3-contrib
    python -m benchmarks.trpo_speed peer/bin/python

Ours is the whole `jaxrl.train` call, after compilation. The peer's is `learn`, after one warm-up
update, on one thread or on all, whichever is faster.
"""

import argparse
import json
import os
import subprocess
import sys

from benchmarks.host_speed import rate
from jaxrl.benchmarking.workloads import RAW

SHARED = {"gamma": 0.99, "gae_lambda": 0.95, "learning_rate": 1e-3, "cg_damping": 0.1}
# Both sides have separate 64x64 tanh networks, a KL limit of 0.01, and up to 10 tries that shrink by 0.8.
WORKLOADS = {
    "sb3-defaults": ("CartPole-v1", 1, 2048, 16, 15),
    "jaxrl-defaults": ("CartPole-v1", 16, 128, 4, 10),
    "continuous": ("Pendulum-v1", 16, 128, 4, 10),
    "wide": ("CartPole-v1", 256, 32, 4, 10),
}
CRITIC_EPOCHS = 10
OUR_STEPS, PEER_STEPS = 196_608, 8192


def ours(name: str, rounds: int) -> float:
    import jaxrl

    env, num_envs, num_steps, num_minibatches, cg_iterations = WORKLOADS[name]
    algo = jaxrl.trpo(
        env,
        preset=False,
        num_envs=num_envs,
        num_steps=num_steps,
        num_epochs=CRITIC_EPOCHS,
        num_minibatches=num_minibatches,
        cg_iterations=cg_iterations,
        **SHARED,
        **RAW,
    )
    jaxrl.train(algo, algo.steps_per_update, eval_episodes=1, progress=False)
    return rate(lambda: jaxrl.train(algo, OUR_STEPS, eval_episodes=1, progress=False), OUR_STEPS, rounds)


def peer(name: str, rounds: int) -> float:
    import torch
    from sb3_contrib import TRPO
    from stable_baselines3.common.env_util import make_vec_env

    env, num_envs, num_steps, num_minibatches, cg_iterations = WORKLOADS[name]
    model = TRPO(
        "MlpPolicy",
        make_vec_env(env, num_envs, seed=0),
        n_steps=num_steps,
        n_critic_updates=CRITIC_EPOCHS,
        batch_size=num_envs * num_steps // num_minibatches,
        cg_max_steps=cg_iterations,
        device="cpu",
        seed=0,
        **SHARED,
    )
    model.learn(1)
    rates = []
    for threads in {1, torch.get_num_threads()}:
        torch.set_num_threads(threads)
        rates.append(rate(lambda: model.learn(PEER_STEPS, reset_num_timesteps=False), PEER_STEPS, rounds))
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer_python", help="a Python that has sb3-contrib")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.as_peer:
        json.dump([peer(name, flags.rounds) for name in flags.workloads], sys.stdout)
        return
    os.environ["JAX_PLATFORMS"] = "cpu"
    command = [flags.peer_python, "-m", "benchmarks.trpo_speed", *sys.argv[1:], "--as-peer"]
    for name, theirs in zip(flags.workloads, json.loads(subprocess.check_output(command)), strict=True):
        own = ours(name, flags.rounds)
        print(
            f"{name:16}jaxrl {own:9,.0f} steps/s   sb3-contrib {theirs:7,.0f}   {own / theirs:5.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
