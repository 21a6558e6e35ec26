"""A whole job. Its programs train in waves, so that only so many are compiled and held at once."""

import contextlib
import importlib
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.errors import ConfigError
from jaxrl.storage import checkpoints
from jaxrl.storage.names import name_arrays
from jaxrl.training import hosts, memory, run_folder, signals
from jaxrl.training.job import Job
from jaxrl.training.loop import Loop
from jaxrl.training.population import Population
from jaxrl.training.reporting import Callback, Point, ProgressBar
from jaxrl.training.results import Results
from jaxrl.training.run import Run

# Slow to import, and needed only with a folder. They load while XLA compiles.
_WRITERS = ("jaxrl.training.tensorboard", "jaxrl.reports.tables", "orbax.checkpoint")
# Larger states are saved where they lie, while training waits.
MOST_COPIED_BYTES = 2**25


class Training:
    """Building one traces the first unfinished wave, and opens its checkpoint from an `earlier` run."""

    def __init__(
        self,
        job: Job,
        summary: dict[str, Any],
        folder: Path | None,
        devices: int | None,
        bar: ProgressBar,
        earlier: Run | None = None,
    ):
        self.job, self.summary, self.folder, self.devices, self.bar = job, summary, folder, devices, bar
        self.waves, self.results = job.waves(summary["wave_size"]), Results(job, summary, folder, earlier)
        self._is_resumed = earlier is not None
        self._callbacks: list[Callback] = []
        self._board: Any = None
        # Signals and callbacks' errors, to be raised once the run is saved.
        self._errors: list[BaseException] = []
        self._is_stopped = self._is_interrupted = False
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._saved_at = 0.0
        self._open_wave()

    def run(self, callback: Callback | None) -> Run:
        self._callbacks = [self.bar, callback] if callback and hosts.is_writer() else [self.bar]
        with self._saver:
            while (run := self._train_wave()).summary["status"] == "running":
                self._open_wave()
        if self._errors:
            raise self._errors[0]
        if run.summary["status"] == "interrupted":
            raise SystemExit("Another host was stopped. The run is saved.")
        return run

    def _open_wave(self) -> None:
        began, self.number = time.perf_counter(), self.summary["finished_waves"]
        self.wave, self.checkpoint = self.waves[self.number], None
        # The last wave's states make room for this one's.
        vars(self).pop("loop", None)
        population = Population(
            self.wave.job, self.devices, lambda done: self.bar.note_program(self.wave.first_cohort + done)
        )
        self.summary["compile_seconds"] += time.perf_counter() - began
        used = {device for layout in population.layouts for device in layout.mesh.devices.flat}
        self.summary["devices"] = [device.device_kind for device in used]
        with hosts.failing_together():
            if self.folder and self._is_resumed:
                self.checkpoint = checkpoints.load_latest(
                    run_folder.checkpoints_of(self.folder, self.number), name_arrays(population.types)
                )
                if self.checkpoint is None and any(
                    self.summary["members"][i]["env_steps"] for i in self.wave.indices
                ):
                    raise ConfigError(
                        f"{self.folder} has results but no checkpoint to continue from. To train it again "
                        f"in a new folder: jaxrl train --config {self.folder / 'settings.toml'}"
                    )
            if self.checkpoint and self.job.algo.env.host:
                logging.getLogger("jaxrl").warning(
                    f"{self.job.algo.env.name} steps on the host, so the episodes that were in progress "
                    "start again. All else is restored."
                )
            self.loop = Loop(population, self.checkpoint, self.summary["clocks"].get(str(self.number), []))

    def _train_wave(self) -> Run:
        loop, writes = self.loop, self.folder is not None and hosts.is_writer()
        began = time.perf_counter()
        self.bar.note("compiling")
        loop.population.begin_compiling()
        for name in _WRITERS if writes else ():
            importlib.import_module(name)
        loop.population.finish_compiling()
        self.summary["compile_seconds"] += time.perf_counter() - began

        with contextlib.ExitStack() as stack:
            if self.folder:
                stack.enter_context(signals.deferred(self._errors))
            self.checkpoint = None
            stack.enter_context(loop.population.session.open())
            loop.start()
            if self.folder and writes:
                from jaxrl.training.tensorboard import TensorBoard

                place = run_folder.part_of(self.folder / "tensorboard", self.number)
                self._board = stack.enter_context(
                    contextlib.closing(TensorBoard(place, loop.job, loop.reported * loop.width))
                )
            self.bar.start(self.number * self.job.steps + loop.limit)
            self._saved_at = time.perf_counter()
            is_done, returns = False, None
            try:
                has_ended = loop.train(self._tell, self._after_chunk)
                if has_ended or (self._is_stopped and not self._is_interrupted):
                    returns, is_done = loop.population.evaluate(), has_ended
            except BaseException as error:
                if error is not loop.population.session.error:
                    raise
                # The session raises it again, once the run is saved.
                self._is_interrupted = True
            self.summary["finished_waves"] += is_done
            status = "interrupted" if self._is_interrupted else "stopped" if self._is_stopped else "running"
            status = "finished" if self.summary["finished_waves"] == len(self.waves) else status
            run = self._save(status, returns, is_last=True)
            if returns is not None:
                loop.report(self._tell)
            self._finish_saving()
        return run

    def _after_chunk(self, seconds: float) -> bool:
        self.summary["train_seconds"] += seconds
        self.bar.advance_to(self.number * self.job.steps + self.loop.limit)
        news = time.perf_counter() - self._saved_at, self._is_stopped, bool(self._errors)
        unsaved_seconds, *flags = hosts.largest(*news)
        self._is_stopped, self._is_interrupted = map(bool, flags)
        if (
            self.folder
            and unsaved_seconds >= self.job.run.checkpoint_seconds
            and not (any(flags) or self.loop.is_done)
        ):
            self._saved_at = time.perf_counter()
            self._save("running")
        return not any(flags)

    def _tell(self, point: Point) -> None:
        whole = {
            name: np.full(len(self.job.members), 0 if name == "env_steps" else np.nan, x.dtype)
            for name, x in point.items()
        }
        for name, values in point.items():
            whole[name][self.wave.indices] = values
        try:
            if self._board:
                self._board(point)
            for callback in self._callbacks:
                # Only False itself, as a callback may pass on whatever its last call gave.
                self._is_stopped |= (answer := callback(whole)) is False or answer is np.False_
        except BaseException as error:
            self._errors.append(error)
            self._callbacks, self._board = [], None

    def _save(self, status: str, returns: np.ndarray | None = None, *, is_last: bool = False) -> Run:
        """The run as it stands. With a folder, it is written too, in the background if it is small."""
        self._finish_saving()
        population = self.loop.population
        self.summary["clocks"] = self.summary["clocks"] | {str(self.number): self.loop.clock.marks}
        run, policies = self.results.update(self.wave, self.loop, status, returns, is_last=is_last)
        if not self.folder:
            return run
        in_place = jax.process_count() > 1 or memory.tree_bytes(population.carries) > MOST_COPIED_BYTES
        arrays = name_arrays(population.carries if in_place else population.snapshot(final=False))
        job = self.folder, run, policies, self.number, arrays | self.loop.position
        if in_place:
            run_folder.write_run(*job)
            self._saved_at = time.perf_counter()
        else:
            self._saving = self._saver.submit(run_folder.write_run, *job)
        return run

    def _finish_saving(self) -> None:
        """Wait for the save in progress, and raise its error if it had one."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()
