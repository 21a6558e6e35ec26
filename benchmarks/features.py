"""What wrappers, randomisation and the rest of a paper's workflow cost, in a small case and a large one.

python -m benchmarks.features [throughput] [tools]
"""

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import jaxrl
from jaxrl import wrappers

# The environment, a parameter of it, PPO's settings, and the steps in one timing.
CASES = {
    "small": ("Pendulum-v1", "m", {"num_envs": 4, "num_steps": 128}, 40_000),
    "large": ("Acrobot-v1", "link_mass_1", {"num_envs": 1024, "num_steps": 32}, 100_000),
}
ROUNDS = 7


def _variants(env: str, parameter: str) -> dict[str, tuple[Any, dict[str, Any]]]:
    mapped = wrappers.map_reward(wrappers.map_observation(env, lambda x: 2 * x), lambda x: x / 2)
    entries = wrappers.map_observation(env, lambda x: {"seen": x[:-1], "secret": x[-1:]})
    return {
        "plain": (env, {}),
        "randomize": (wrappers.randomize(env, **{parameter: (0.5, 2.0)}), {}),
        "maps and a time limit": (wrappers.time_limit(mapped, 100), {}),
        "frame_stack(4)": (wrappers.frame_stack(env, 4), {}),
        "action_repeat(2)": (wrappers.action_repeat(env, 2), {}),
        "an info metric": (env, {"info_metrics": {"discount": "mean"}}),
        "a schedule": (env, {"env_params": {parameter: optax.linear_schedule(0.5, 1.0, 10**6)}}),
        "critic_only": (entries, {"critic_only": ["secret"]}),
    }


def _seconds(algo: jaxrl.Algorithm, steps: int) -> float:
    return jaxrl.train(algo, steps, eval_episodes=1, progress=False).summary["train_seconds"]


def throughput() -> None:
    for case, (env, parameter, settings, steps) in CASES.items():
        variants = _variants(env, parameter)
        algos = [jaxrl.ppo(own, preset=False, **settings, **options) for own, options in variants.values()]
        # They take turns, so that a slow spell of the machine falls on all.
        seconds = np.array([[_seconds(algo, steps) for algo in algos] for _ in range(1 + ROUNDS)])[1:]
        for name, ratio in zip(variants, np.median(seconds[:, :1] / seconds, axis=0), strict=True):
            print(f"{case:7}{name:24}{ratio:5.2f} of the plain throughput", flush=True)


def _timed(label: str, call: Callable[[], Any]) -> Any:
    began = time.perf_counter()
    result = call()
    print(f"{label:48}{time.perf_counter() - began:6.2f} s", flush=True)
    return result


def tools() -> None:
    algo = jaxrl.ppo("Pendulum-v1", preset=False)
    for seeds, points in (2, 3), (64, 30):
        train = functools.partial(jaxrl.train, algo, 4096, seeds=seeds, eval_episodes=8, progress=False)
        run, masses = train(), np.linspace(0.5, 2, points)
        grid = functools.partial(run.evaluate, sweep={"m": masses}, episodes=16)
        _timed(f"run.evaluate, {seeds} members x {points} points", grid)
        _timed(f"train, {seeds} members", train)
        _timed(f"train with init, {seeds} members", functools.partial(train, init=run))
        comparison = _timed("compare", functools.partial(jaxrl.compare, dict.fromkeys("abcd", run)))
        _timed("its table and improvement", lambda x=comparison: (x.text(), x.improvement()))
        _timed("its figure", lambda x=comparison: x.plot()._repr_png_())
    for env, options in ("Pendulum-v1", {}), ("Seaquest-MinAtar", {"torso": "cnn", "hidden_sizes": (512,)}):
        algo = jaxrl.ppo(env, preset=False, **options)
        policy = jax.jit(lambda key, algo=algo: algo.policy(algo.init(key)))(jax.random.key(0))
        with tempfile.TemporaryDirectory() as folder:
            _timed(f"ONNX export, {env}", functools.partial(jaxrl.export, policy, Path(folder, "a.onnx")))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("throughput", "tools"):
        {"throughput": throughput, "tools": tools}[part]()
