"""Everything about the fused kernels that needs a GPU: agreement with XLA, learning, and speed.

    python -m benchmarks.fused [FOLDER]          # on a GPU; the learning curves go to FOLDER
    python -m benchmarks.fused --rehearse        # the same steps, tiny, in Triton's interpreter

It exits with 1 if the kernels disagree with XLA or learn differently. Only after it passes should
`jaxrl.kernels.backend.MEASURED_ON_A_GPU` be set, which makes `backend="auto"` use them.
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks import speed

PATHS = {
    "xla": {"backend": "xla"},
    "fused": {"backend": "fused"},
    "fused-bf16": {"backend": "fused", "precision": "bfloat16"},
}
# One for each form of the descent: in one program, shared between programs, and too large for registers.
AGREEMENTS = {
    "CartPole-v1": {"num_envs": 5, "num_steps": 60},
    "Pendulum-v1": {"num_envs": 1000, "num_steps": 12, "normalize_observations": True},
    "FrozenLake-misc": {"num_envs": 50, "num_steps": 12, "hidden_sizes": (128, 128), "activation": "relu"},
}
TIMINGS = {
    **{
        name: ["rejax", "train", "fused", "fused-bf16"]
        for name in ("ppo-single", "ppo-wide", "ppo-population")
    },
    **{name: ["rejax", "fused"] for name in ("other-acrobot", "other-seeds")},
}
TINY = {"num_envs": 2, "num_steps": 4, "num_epochs": 1, "num_minibatches": 1, "hidden_sizes": (16,)}
TINY |= {"env_params": {"max_steps_in_episode": 3}}
TOLERANCE, SIGNIFICANCE = 1e-2, 0.01


def disagreement(env: str, settings: dict[str, Any]) -> float:
    """The largest relative error in any array of the state and metrics after one update of 3 members.

    Products are in full precision: with TF32, one rounding can flip an action and part the trajectories.
    """
    import jax

    import jaxrl

    with jax.default_matmul_precision("highest"):
        xla, fused = (jaxrl.ppo(env, preset=False, backend=name, **settings) for name in ("xla", "fused"))
        states = jax.jit(jax.vmap(xla.init))(jax.random.split(jax.random.key(0), 3))
        results = [jax.tree.leaves(jax.jit(jax.vmap(algo.update))(states)) for algo in (xla, fused)]
    pairs = [np.float64(pair) for pair in zip(*results, strict=True) if "key" not in str(pair[0].dtype)]
    return np.max([np.linalg.norm(one - other) / (np.linalg.norm(one) + 1e-2) for one, other in pairs])


def learn(env: str, settings: dict[str, Any], run_settings: dict[str, Any]) -> tuple[np.ndarray, Any]:
    import jaxrl

    run = jaxrl.train(jaxrl.ppo(env, **settings), **run_settings, progress=False)
    return run.returns, run.curves


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, default=Path("runs/fused"))
    parser.add_argument("--rehearse", action="store_true")
    flags, began, passed = parser.parse_args(), time.perf_counter(), True
    agreements, timings, small, run_settings = AGREEMENTS, TIMINGS, {}, {"seeds": 32}
    envs = ["CartPole-v1", "Pendulum-v1"]
    if flags.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        agreements, timings, envs = {envs[0]: TINY}, {"rehearsal": TIMINGS["ppo-single"]}, envs[1:]
        small, run_settings = TINY, {"seeds": 2, "steps": 16, "eval_episodes": 2}
    flags.folder.mkdir(parents=True, exist_ok=True)

    # Compiling is nearly all of the time, so each case has a process.
    with ProcessPoolExecutor(min(9, os.cpu_count() or 1), multiprocessing.get_context("spawn")) as pool:
        errors = {env: pool.submit(disagreement, env, settings) for env, settings in agreements.items()}
        runs = {
            (e, path): pool.submit(learn, e, small | PATHS[path], run_settings)
            for e in envs
            for path in PATHS
        }
        for env, error in errors.items():
            print(f"{env:18}largest relative difference from XLA {error.result():.1e}", flush=True)
            passed &= error.result() < TOLERANCE
        for (env, path), run in runs.items():
            returns, curves = run.result()
            curves.to_csv(flags.folder / f"{env}-{path}.csv", index=False)
            chance = stats.mannwhitneyu(returns, runs[env, "xla"].result()[0]).pvalue
            print(
                f"{env:18}{path:12}return: interquartile mean {stats.trim_mean(returns, 0.25):7.1f}, "
                f"mean {returns.mean():7.1f}; Mann-Whitney p against XLA {chance:.2f}",
                flush=True,
            )
            passed &= path == "fused-bf16" or not chance < SIGNIFICANCE
    for name, sides in timings.items():
        speed.compare(name, sides, rounds=3, together=True)
    print(f"{'Passed' if passed else 'FAILED'} in {time.perf_counter() - began:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
