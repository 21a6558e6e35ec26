"""Hold the accelerator paths to their budgets, with no accelerator. It fails if any is passed.

pip install ".[offline-gpu]"
python -m benchmarks.gpu_check
"""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax

import jaxrl
from benchmarks import gpu_budget, offline
from jaxrl import hardware
from jaxrl.hardware import Hardware

# The most launches and megabytes in one update, with JAX 0.10 or 0.11.
BUDGETS = {
    ("cartpole-1024", "xla"): (700, 16_000),
    ("cartpole-1024", "fused"): (28, 2_200),
    ("ppo-single", "xla"): (1_200, 100),
    ("sac-single", "xla"): (65, 80),
    ("dqn-single", "xla"): (40, 2.5),
    ("ppo-single", "fused"): (25, 2.5),
    ("ppo-population", "fused"): (25, 2_600),
    ("ppo-wide", "fused"): (90, 1_800),
}
MOST_WAITS = 0.5
COMPILED_WHOLE = "cartpole-1024"
CARDS = (80, 86, 89, 90, 100, 120)
ON_A_TPU = {
    **{name: (name, "CartPole-v1", {}) for name in ("ppo", "a2c", "trpo", "cem", "dqn", "pqn")},
    **{name: (name, "Pendulum-v1", {}) for name in ("ddpg", "td3", "sac")},
    **{name: gpu_budget.WORKLOADS[name][:3] for name in ("vine", "cem-parameters", "recurrent", "cnn")},
}


class Missed(Exception):
    pass


def keeps_its_budget(name: str, backend: str) -> str:
    work, (launches, megabytes) = gpu_budget.WORKLOADS[name], BUDGETS[name, backend]
    with hardware.assume(offline.H100), offline.triton_kernels() as kernels:
        algo = work.build(backend=backend)
        counted = gpu_budget.count_ours(algo, work.seeds[1])
        if name == COMPILED_WHOLE:
            for function in list(gpu_budget.programs(algo, work.seeds[1], offline.h100())[0])[1:]:
                function.lower().compile(jaxrl.compiler_options())
    figures = {
        "launches": (counted.launches, launches),
        "MB": (counted.bytes / 1e6, megabytes),
        "waits": (counted.waits, MOST_WAITS),
        "bytes spilled": (sum(kernel.spilled_bytes for kernel in kernels.values()), 0),
    }
    text = ", ".join(f"{found:,.1f} {unit} of {most:,}" for unit, (found, most) in figures.items())
    # No launches would mean that the program's text was not understood.
    if not counted.launches or any(found > most for found, most in figures.values()):
        raise Missed(text)
    return text


def fits_the_card(capability: int, hidden_sizes: tuple[int, ...]) -> str:
    with (
        hardware.assume(Hardware("gpu", f"sm_{capability}", capability)),
        offline.triton_kernels() as kernels,
    ):
        report = jaxrl.ppo("CartPole-v1", backend="fused", hidden_sizes=hidden_sizes).backend.report
    if set(report.values()) != {"fused"}:
        raise Missed(report)
    # A form that did not fit is followed by the one that did.
    used = {kernel.name: kernel for kernel in kernels.values()}.values()
    return f"{max(kernel.shared_bytes for kernel in used):,} bytes shared"


def lowers_for_a_tpu(name: str) -> str:
    algorithm, env, settings = ON_A_TPU[name]
    with hardware.assume(Hardware("tpu", "TPU")):
        functions, _ = gpu_budget.programs(getattr(jaxrl, algorithm)(env, **settings), 2, jax.devices()[0])
        return f"{len([function.lower(lowering_platforms=('tpu',)) for function in functions])} functions"


def main() -> None:
    checks: list[tuple[Callable[..., str], tuple[Any, ...]]] = [
        *((fits_the_card, (card, (128,) * 4)) for card in (80, 86)),
        *((keeps_its_budget, case) for case in BUDGETS),
        *((fits_the_card, (card, (64, 64))) for card in CARDS),
        *((lowers_for_a_tpu, (name,)) for name in ON_A_TPU),
    ]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(check, *args) for check, args in checks]
        for (check, args), future in zip(checks, futures, strict=True):
            outcome = f"FAILED: {error!r}" if (error := future.exception()) else future.result()
            print(f"{check.__name__}{args}: {outcome}", flush=True)
    sys.exit(any(future.exception() for future in futures))


if __name__ == "__main__":
    main()
