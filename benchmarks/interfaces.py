"""Every algorithm through raw `update`, `train` and the command, on environments that nothing was tuned on.

    python -m benchmarks.interfaces [ALGORITHM ...]

Raw is a Python loop over `jax.jit(algo.update)`. It sets the budget, of about two seconds. The command's
column is its whole process, which compiles a program of its own. For PPO it also times
what follows training.
"""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl
from benchmarks.overhead import train_command

SECONDS = 2.0
WIDE = {"hidden_sizes": (256, 256)}
IMAGES = {"torso": "cnn", "activation": "relu"}
REPLAY = {"num_envs": 64, "num_steps": 2, "gradient_steps": 4, "batch_size": 1024, "buffer_size": 1_000_000}
NARROW = {"hidden_sizes": (32, 32), "batch_size": 64}
# A small and a large case for each.
CASES: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "ppo": [("Reacher-misc", {}), ("Pong-misc", IMAGES | {"num_envs": 32, "num_steps": 16})],
    "a2c": [("Catch-bsuite", {}), ("Swimmer-misc", WIDE | {"num_envs": 1024})],
    "trpo": [("Reacher-misc", {}), ("MetaMaze-misc", WIDE | {"num_envs": 128, "num_steps": 32})],
    "cem": [("Catch-bsuite", {}), ("Reacher-misc", {"num_envs": 1024})],
    "ddpg": [("Reacher-misc", NARROW), ("Swimmer-misc", REPLAY)],
    "td3": [("Reacher-misc", NARROW), ("Swimmer-misc", REPLAY)],
    "sac": [("Reacher-misc", NARROW), ("Swimmer-misc", REPLAY)],
    "dqn": [("Catch-bsuite", {}), ("Seaquest-MinAtar", IMAGES | {"num_envs": 16, "batch_size": 256})],
    "pqn": [("Catch-bsuite", {}), ("Seaquest-MinAtar", IMAGES | {"num_envs": 128})],
}


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - began


def raw_loop(algo: jaxrl.Algorithm) -> tuple[int, float]:
    """The steps that fit in `SECONDS`, and their rate."""
    update = jax.jit(algo.update, donate_argnums=0)
    state = jax.block_until_ready(update(jax.jit(algo.init)(jax.random.key(0)))[0])
    first, began = int(state.env_steps), time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        state, metrics = update(state)
        metrics["reward"].block_until_ready()
    steps = int(state.env_steps) - first
    return steps, steps / (time.perf_counter() - began)


def time_case(name: str, env: str, settings: dict[str, Any], folder: Path) -> jaxrl.Run:
    algo = getattr(jaxrl, name)(env, preset=False, **settings)
    steps, raw_rate = raw_loop(algo)
    budget = algo.initial_steps + steps + algo.steps_per_update
    run = jaxrl.train(algo, budget, progress=False)
    # The first call shared the cores with the compiler.
    timed = jaxrl.train(algo, budget, progress=False)
    rate = (timed.env_steps[0] - algo.initial_steps) / timed.summary["train_seconds"]
    command = ["env", f"JAX_COMPILATION_CACHE_DIR={jax.config.jax_compilation_cache_dir}"]
    command += train_command(name, env, settings, f"--steps={budget}", f"--out={folder}")
    whole = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    print(
        f"{name:5}{env:18} raw {raw_rate:9,.0f} steps/s  train {rate:9,.0f} ({rate / raw_rate:.2f}x), "
        f"compiled in {run.summary['compile_seconds']:4.1f} s  command {whole:4.1f} s, of which "
        f"{jaxrl.load(folder).summary['train_seconds']:.1f} s training",
        flush=True,
    )
    return run


def time_afterwards(run: jaxrl.Run, folder: Path) -> None:
    policy, env = run.policy(), run.summary["config"]["env"]
    observation = np.zeros(policy.observation_space.example().shape, np.float32)
    calls = {
        "evaluate 1,000": functools.partial(jaxrl.evaluate, policy, env, 1000),
        "policy(obs)": lambda: policy(observation),
        "policy.save": lambda: policy.save(folder / "again.npz"),
        "load_policy": lambda: jaxrl.load_policy(folder / "again.npz"),
        "load, with state": lambda: jaxrl.load(folder).state,
        "plot": lambda: run.plot("reward", out=folder / "plot.png") and None,
    }
    for label, call in calls.items():
        first, later = seconds(call), min(seconds(call) for _ in range(100 if "obs" in label else 1))
        print(f"     {label:18} first {first * 1e3:8,.1f} ms, later {later * 1e3:9,.3f} ms", flush=True)


def main(*names: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        jax.config.update("jax_compilation_cache_dir", f"{scratch}/cache")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        for name in names or CASES:
            for env, settings in CASES[name]:
                run = time_case(name, env, settings, folder := Path(scratch, name, env))
                if name == "ppo":
                    time_afterwards(run, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
