"""Check each kernel against XLA on this GPU, find its fastest form, and reach a verdict."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from jaxrl.benchmarking import probes
from jaxrl.benchmarking.isolation import Crashed, OutOfTime
from jaxrl.benchmarking.probes import Job, Update
from jaxrl.execution.kernels.forms import FORMS, Blocks
from jaxrl.execution.kernels.verdicts import Finding, Verdict

JOBS = (
    Job(("rollout", "descent", "values", "returns"), {"num_envs": 15, "num_steps": 32}, 256, 100),
    Job(("gradient",), {"num_envs": 2000, "num_steps": 32, "num_minibatches": 4}, 1, 30, 16),
    Job(
        ("wide_rollout", "wide_gradient", "wide_values"),
        {"num_envs": 250, "num_steps": 32, "hidden_sizes": (128, 128)},
        1,
        30,
        16,
    ),
)
# Of an array's change in one update. Clipping amplifies rounding: bfloat16's, which is 8 times TF32's,
# moves these jobs by up to 0.16. A fault is of order 1.
TOLERANCE = 0.2
SIGNIFICANCE = 0.001


def try_kernels(
    run: Callable[..., Any], workers: int, tell: Callable[[str], Any], jobs: Sequence[Job] = JOBS
) -> Verdict:
    """`run(function, *args)` may raise `Crashed` or `OutOfTime`. Other forms come last, as time allows."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:

        def start(probe: Callable[..., Any], job: Job, forms: dict[str, Blocks]) -> Future[Any]:
            allowed = tuple(Finding(kernel, None, np.inf, blocks) for kernel, blocks in forms.items())
            future = pool.submit(run, probe, job, allowed, str(Path(folder) / "lock"))
            names = ", ".join(f"{kernel} {blocks.rows}x{blocks.warps}" for kernel, blocks in forms.items())
            future.add_done_callback(lambda _: tell(f"{probe.__name__.replace('_', ' ')}: {names or 'XLA'}"))
            return future

        try:
            trials = [_JobTrial(job, functools.partial(start, job=job)) for job in jobs]
            for trial in trials:
                trial.start_other_forms()
            return tuple(trial.finding(kernel) for trial in trials for kernel in trial.job.kernels)
        finally:
            pool.shutdown(cancel_futures=True)


def probe_count(jobs: Sequence[Job] = JOBS) -> int:
    """The most that `try_kernels` tells of."""
    return sum(3 + sum(len(FORMS[kernel]) for kernel in job.kernels) for job in jobs)


class _JobTrial:
    def __init__(self, job: Job, start: Callable[..., Future[Any]]):
        self.job, self._start = job, start
        self._xla = start(probes.one_update, forms={})
        defaults = {kernel: FORMS[kernel][0] for kernel in job.kernels}
        self._updates = {form: start(probes.one_update, forms=dict([form])) for form in defaults.items()}
        self._xla_returns = start(probes.learning, forms={})
        # A kernel that is already known to be wrong must not spoil the others' learning.
        self._right = {kernel: blocks for kernel, blocks in defaults.items() if self._speedup(kernel, blocks)}
        self._returns = start(probes.learning, forms=self._right) if self._right else None

    def start_other_forms(self) -> None:
        for form in ((kernel, blocks) for kernel in self._right for blocks in FORMS[kernel][1:]):
            self._updates[form] = self._start(probes.one_update, forms=dict([form]))

    def finding(self, kernel: str) -> Finding:
        """With neither a fault nor a speedup if it, or XLA, could not be measured."""
        try:
            if fault := self._update_fault(kernel, FORMS[kernel][0]) or self._learning_fault():
                return Finding(kernel, fault)
        except (Crashed, OutOfTime):
            return Finding(kernel)
        speedup, blocks = max((self._speedup(kernel, blocks), blocks) for blocks in FORMS[kernel])
        return Finding(kernel, None, round(speedup, 3), blocks)

    def _speedup(self, kernel: str, blocks: Blocks) -> float:
        """0 unless this form is known to be right."""
        try:
            if self._update_fault(kernel, blocks):
                return 0.0
        except (Crashed, OutOfTime):
            return 0.0
        return self._updates[kernel, blocks].result().steps_per_second / self._xla.result().steps_per_second

    def _update_fault(self, kernel: str, blocks: Blocks) -> str | None:
        return _judge(update_fault, self._xla, self._updates[kernel, blocks])

    def _learning_fault(self) -> str | None:
        return _judge(learning_fault, self._xla_returns, self._returns) if self._returns else None


def _judge(fault: Callable[[Any, Any], str | None], xla: Future[Any], fused: Future[Any]) -> str | None:
    reference = xla.result()
    try:
        return fault(reference, fused.result())
    except Crashed as error:
        return str(error)


def update_fault(xla: Update, fused: Update) -> str | None:
    for name, expected in xla.changes.items():
        given, label = fused.changes[name], name.removeprefix("0.")
        if expected.dtype.kind != "f":
            if not np.array_equal(given, expected):
                return f"{label} differs from XLA's"
        elif not (error := relative_error(given, expected)) <= TOLERANCE:
            return f"the change to {label} differs from XLA's by {error:.0%}"
    return None if fused.repeats else "the same update gave different results"


def relative_error(given: np.ndarray, expected: np.ndarray) -> float:
    difference, size = (float(np.linalg.norm(x.astype(float).ravel())) for x in (given - expected, expected))
    return difference / max(size, 1e-30)


def learning_fault(xla: np.ndarray, fused: np.ndarray) -> str | None:
    if np.isnan(fused).any():
        return "training turned non-finite"
    if stats.mannwhitneyu(fused, xla, alternative="less").pvalue < SIGNIFICANCE:
        return f"it learns worse than XLA, with a mean return of {fused.mean():.0f} against {xla.mean():.0f}"
    return None
