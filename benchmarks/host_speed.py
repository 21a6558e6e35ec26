"""Time Gymnasium's environments beside Stable-Baselines3 and SBX, with the same settings.

    python -m venv peer && peer/bin/pip install sb3-contrib sbx-rl "gymnasium[mujoco,atari,other]"
    pip install ".[mujoco,atari,envpool]" && python -m benchmarks.host_speed peer/bin/python

A figure is the median steps per second of three rounds, after a round that compiles. Each side has a process
of its own. A peer gets the best of in-process and subprocess environments, and of one thread and all.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

ATARI = "ALE/Pong-v5"
ROUNDS = 3


class Case(NamedTuple):
    algorithm: str
    env: str
    num_envs: int
    steps: int
    """In a round, which is one update of PPO or TRPO."""


CASES = {
    f"{case.algorithm}-{case.env}-{case.num_envs}": case
    for case in [
        *(
            Case(algorithm, env, num_envs, 2048)
            for algorithm in ("ppo", "trpo")
            for env in ("CartPole-v1", "Hopper-v5", "Ant-v5")
            for num_envs in (1, 16)
        ),
        *(Case(algorithm, env, 1, 128) for algorithm in ("sac", "td3") for env in ("Pendulum-v1", "Ant-v5")),
        Case("ppo", ATARI, 8, 512),
        Case("dqn", ATARI, 4, 128),
    ]
}


def settings(case: Case) -> tuple[dict[str, Any], dict[str, Any]]:
    """Ours and the peers'. They are the peers' defaults, or the papers' for Atari."""
    steps = case.steps // case.num_envs
    if case.algorithm in ("sac", "td3"):
        own = {"hidden_sizes": (256, 256), "batch_size": 256, "learning_starts": 256, "layer_norm": False}
        return own, {"policy_kwargs": {"net_arch": [256, 256]}, "batch_size": 256, "learning_starts": 0}
    if case.algorithm == "dqn":
        shared = {"batch_size": 32, "buffer_size": 10_000}
        return shared | {"learning_starts": 128, "double": False}, shared | {
            "learning_starts": 0,
            "train_freq": 1,
        }
    epochs, batch = (4, 256) if case.env == ATARI else (10, 64 if case.algorithm == "ppo" else 128)
    own = {"num_steps": steps, "num_epochs": epochs, "num_minibatches": case.steps // batch}
    own |= {"normalize_observations": False, "normalize_rewards": False}
    theirs = {"n_steps": steps, "batch_size": batch}
    if case.algorithm == "trpo":
        return own | {"cg_iterations": 15}, theirs | {"n_critic_updates": epochs}
    return own | {"learning_rate": 3e-4}, theirs | {"n_epochs": epochs}


def rate(run: Callable[[], Any], steps: int, rounds: int = ROUNDS) -> float:
    def once() -> float:
        began = time.perf_counter()
        run()
        return steps / (time.perf_counter() - began)

    return statistics.median(once() for _ in range(rounds))


def ours(case: Case, suite: str) -> float:
    import jaxrl
    from jaxrl.benchmarking.timing import ENDLESS, Stopwatch

    name = f"{suite}/{case.env.removeprefix('ALE/') if suite == 'envpool' else case.env}"
    recipe, options = getattr(jaxrl, case.algorithm), settings(case)[0]
    population = Stopwatch(
        recipe(name, num_envs=case.num_envs, preset=case.env == ATARI, **options), 1
    ).population
    with population.session.open():
        population.start()

        def run() -> None:
            population.advance(int(population.env_steps()[0]) + case.steps, ENDLESS)

        run()
        return rate(run, case.steps)


def envpool_alone(case: Case) -> float:
    """Random actions, and no learner."""
    import envpool
    import numpy as np

    pool = envpool.make_gymnasium(case.env.removeprefix("ALE/"), num_envs=case.num_envs)
    actions = np.array([[pool.action_space.sample() for _ in range(case.num_envs)] for _ in range(128)])
    pool.reset()
    return rate(lambda: [pool.step(action) for action in actions], len(actions) * case.num_envs)


def peer_env(name: str) -> Any:
    import gymnasium

    if name != ATARI:
        return gymnasium.make(name)
    frames = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"ale_py:{name}", frameskip=1))
    return gymnasium.wrappers.FrameStackObservation(frames, 4)


def peer(case: Case, library: str) -> float | None:
    import importlib

    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    module = importlib.import_module(
        "sb3_contrib" if (library, case.algorithm) == ("sb3", "trpo") else PEERS[library]
    )
    learner = getattr(module, case.algorithm.upper(), None)
    policy = "CnnPolicy" if case.env == ATARI else "MlpPolicy"
    if learner is None or policy not in learner.policy_aliases:
        return None
    makers = [functools.partial(peer_env, case.env)] * case.num_envs
    # They fork before JAX has any thread.
    envs = [DummyVecEnv(makers), *([SubprocVecEnv(makers, "fork")] if case.num_envs > 1 else [])]
    runs = []
    for env in envs:
        model = learner(policy, env, seed=0, device="cpu", **settings(case)[1])
        model.learn(case.steps)

        def run(threads: int, model: Any = model) -> None:
            torch.set_num_threads(threads)
            model.learn(case.steps, reset_num_timesteps=False)

        runs += [functools.partial(run, x) for x in {1, os.cpu_count() or 1} if library == "sb3" or x == 1]
    best = max(runs, key=lambda run: rate(run, case.steps, 1)) if runs[1:] else runs[0]
    return rate(best, case.steps)


PEERS = {"sb3": "stable_baselines3", "sbx": "sbx"}
SIDES: dict[str, Callable[[Case], float | None]] = {
    "jaxrl": functools.partial(ours, suite="gymnasium"),
    **{library: functools.partial(peer, library=library) for library in PEERS},
    "jaxrl+envpool": functools.partial(ours, suite="envpool"),
    "envpool": envpool_alone,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_python", help="a Python that has sb3-contrib and sbx-rl")
    parser.add_argument("cases", nargs="*", default=[""], help=f"prefixes of: {', '.join(CASES)}")
    parser.add_argument("--child", choices=SIDES, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(flags.cases))]
    if flags.child:
        print(json.dumps(SIDES[flags.child](CASES[flags.cases[0]])))
        return

    def time_side(side: str, name: str) -> float | None:
        case = CASES[name]
        if ("envpool" in side and case.num_envs == 1) or (side, case.algorithm) == ("sbx", "trpo"):
            return None
        python = flags.peer_python if side in PEERS else sys.executable
        command = [python, "-m", "benchmarks.host_speed", "-", name, "--child", side]
        return json.loads(subprocess.check_output(command).splitlines()[-1])

    for name in names:
        rates = {side: found for side in SIDES if (found := time_side(side, name))}
        ratios = f"{rates['jaxrl'] / max(rates.get(side, 0) for side in PEERS):.2f}x"
        ratios += (
            f", {rates['jaxrl+envpool'] / rates['envpool']:.0%} of EnvPool" if "envpool" in rates else ""
        )
        print(f"{name:22}", *(f"{side} {x:,.0f}" for side, x in rates.items()), ratios, sep="  ", flush=True)


if __name__ == "__main__":
    main()
