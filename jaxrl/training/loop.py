"""The host's side of training: compiled chunks, with reports and checkpoints between them."""

import contextlib
import importlib
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl import reports
from jaxrl.errors import ConfigError
from jaxrl.storage.names import name_arrays
from jaxrl.training import curves, hosts, run_folder, signals
from jaxrl.training.blocks import Carry
from jaxrl.training.population import Population, restore
from jaxrl.training.reporting import Callback, ProgressBar
from jaxrl.training.run import Run
from jaxrl.training.summary import current_members

CHUNK_SECONDS = 0.5
# Slow to import, and needed only with a folder. They load while XLA compiles.
_WRITERS = ("jaxrl.training.tensorboard", "jaxrl.reports.tables", "orbax.checkpoint")


class Loop:
    """Takes a population from its start, or from a checkpoint's arrays, to its budget."""

    def __init__(
        self,
        population: Population,
        summary: dict[str, Any],
        folder: Path | None,
        checkpoint: Mapping[str, np.ndarray] | None = None,
    ):
        self.population, self.job, self.summary, self.folder = population, population.job, summary, folder
        self.writes = folder is not None and hosts.is_writer()
        # Every member has gone as far as it can without passing `limit` steps.
        self.limit = 0
        self.width = -(-self.job.steps // curves.POINTS)
        self.evaluations: list[np.ndarray] = []
        self._saved_carries = None if checkpoint is None else self._restore(dict(checkpoint))
        self._callbacks: list[Callback] = []
        self._reported = 0
        # Signals and callbacks' errors, to be raised once the run is saved.
        self._stops: list[BaseException] = []
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def run(self, progress: bool, callback: Callback | None) -> Run:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._saver)
            bar = stack.enter_context(
                contextlib.closing(ProgressBar(self.job, progress and hosts.is_writer()))
            )
            began = time.perf_counter()
            self.population.begin_compiling()
            for name in _WRITERS if self.writes else ():
                importlib.import_module(name)
            self.population.finish_compiling()
            self.summary["compile_seconds"] += time.perf_counter() - began

            if self.folder:
                stack.enter_context(signals.deferred(self._stops))
            self.population.start(self._saved_carries)
            self._saved_carries, self._reported = None, self._whole_points()
            self._callbacks = [bar, callback] if callback and hosts.is_writer() else [bar]
            if self.folder and self.writes:
                from jaxrl.training.tensorboard import TensorBoard

                board = TensorBoard(self.folder / "tensorboard", self.job, self._reported * self.width)
                self._callbacks.append(stack.enter_context(contextlib.closing(board)))
            bar.start(self.limit)
            finished = self._train(bar)
            run = self._save("finished" if finished else "interrupted")
            self._finish_saving()
        if self._stops:
            raise self._stops[0]
        if not finished:
            raise SystemExit("Another host was stopped. The run is saved.")
        return run

    def _train(self, bar: ProgressBar) -> bool:
        """Run chunks, and say whether they reached the budget without being stopped."""
        steps, every = self.job.steps, self.job.run.eval_every
        stride = shortest = self.population.shortest_chunk
        initial = min(cohort.algo.initial_steps for cohort in self.job.cohorts)
        saved_at = time.perf_counter()
        while self.limit < steps:
            if self.limit == curves.POINTS * self.width:
                self._widen_bins()
            next_evaluation = (len(self.evaluations) + 1) * every if every else steps
            earlier = max(self.limit, initial)
            self.limit = min(earlier + stride, next_evaluation, steps, curves.POINTS * self.width)
            began = time.perf_counter()
            self.population.advance(self.limit, self.width)
            now = time.perf_counter()
            self.summary["train_seconds"] += now - began
            self._report(self._whole_points())
            if every and self.limit == next_evaluation:
                self._evaluate()
            bar.advance_to(self.limit)

            seconds, unsaved_seconds, stopping = hosts.largest(now - began, now - saved_at, bool(self._stops))
            stride = min(4 * stride, int((self.limit - earlier) * CHUNK_SECONDS / seconds))
            stride = max(stride // shortest, 1) * shortest
            if self.limit == steps or len(self.population.failures()) == len(self.job.members):
                break
            if stopping:
                return False
            if self.folder and unsaved_seconds >= self.job.run.checkpoint_seconds:
                self._save("running")
                saved_at = now
        return True

    def _widen_bins(self) -> None:
        """Make room in the curves of a run that has been extended."""
        carries = self.population.snapshot(final=False)
        self.population.start([carry._replace(curves=curves.merge_pairs(carry.curves)) for carry in carries])
        self.width, self._reported = 2 * self.width, self._reported // 2

    def _whole_points(self) -> int:
        """How many of the curves' bins no later update can add to."""
        steps = np.delete(self.population.env_steps(), list(self.population.failures()))
        return int(steps.min()) // self.width if steps.size else curves.POINTS

    def _report(self, points: int) -> None:
        if points > self._reported:
            columns = self.population.curves(slice(self._reported, points))
            self._reported = points
            for index in np.flatnonzero(columns["env_steps"].any(axis=0)):
                self._tell({name: values[:, index] for name, values in columns.items()})

    def _evaluate(self) -> None:
        steps, returns = self.population.env_steps(), self.population.evaluate()
        self.evaluations.append(np.stack([steps, returns]))
        self._tell({"env_steps": steps, "evaluation_return": returns})

    def _tell(self, point: dict[str, np.ndarray]) -> None:
        try:
            for callback in self._callbacks:
                callback(point)
        except BaseException as error:
            self._stops.append(error)
            self._callbacks = []

    def _save(self, status: str) -> Run:
        """The run as it stands. With a folder, its files are written in the background."""
        self._finish_saving()
        population, job = self.population, self.job
        returns = population.evaluate() if status == "finished" else None
        if status == "finished" and population.failures():
            status = "failed"
        # If nothing needs them now, replay buffers stay on the devices until `Run.state` is read.
        buffers = self.folder is not None or jax.process_count() > 1
        carries, columns = (
            population.snapshot(final=status != "running", buffers=buffers),
            population.curves(),
        )
        evaluations = np.reshape(self.evaluations, (-1, 2, len(job.members)))
        members = current_members(
            self.summary["members"], population, columns["episode_return"], evaluations, returns
        )
        policies = population.policies(carries)
        run = Run(
            {**self.summary, "status": status, "members": members},
            self.folder,
            curves=lambda: reports.tables.curves(columns, [member.seed for member in job.members]),
            policies=policies.__getitem__,
            states=lambda: run_folder.stacked_states(
                job, carries if buffers else population.snapshot(final=True)
            ),
        )
        if self.folder and self.writes:
            position = {
                "limit": np.array(self.limit),
                "width": np.array(self.width),
                "evaluations": evaluations,
            }
            arrays = name_arrays(carries) | position
            self._saving = self._saver.submit(run_folder.write_run, self.folder, run, policies, arrays)
        if returns is not None:
            self._report(curves.POINTS)
        return run

    def _finish_saving(self) -> None:
        """Wait for the save in progress, and raise its error if it had one."""
        saving, self._saving = self._saving, None
        with hosts.failing_together():
            if saving is not None:
                saving.result()

    def _restore(self, arrays: dict[str, np.ndarray]) -> list[Carry]:
        self.limit, self.width = min(int(arrays.pop("limit")), self.job.steps), int(arrays.pop("width"))
        self.evaluations = list(arrays.pop("evaluations", ()))
        carries = restore(self.job, arrays)
        if (taken := max(carry.state.env_steps.total().max() for carry in carries)) > self.job.steps:
            raise ConfigError(
                f"steps is the new total, {self.job.steps}, but the run has already taken {taken}."
            )
        return carries
