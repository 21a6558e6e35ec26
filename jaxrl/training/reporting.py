"""Callbacks that show a run as it goes: the progress bar and TensorBoard."""

import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2
from tqdm import TqdmWarning

from jaxrl.training.job import Job

with warnings.catch_warnings():
    # In a notebook without ipywidgets, the text bar is fine.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

Point = Mapping[str, np.ndarray]
"""`env_steps` and each metric, with one entry per member. A member with nothing to say has NaN."""
Callback = Callable[[Point], Any]

_MOST_PLOTTED_SETTINGS = 64


class ProgressBar:
    def __init__(self, job: Job, shown: bool):
        # When output goes to a file, tqdm's default rate would fill it.
        self._bar = tqdm(
            total=job.steps,
            desc=f"{job.algo.name} {job.algo.env.name}",
            postfix="compiling",
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            miniters=0,
            disable=not shown,
        )
        if shown and hasattr(self._bar, "fp") and not self._bar.fp.isatty():
            self._bar.mininterval = 2.0

    def __call__(self, point: Point) -> None:
        if (mean := _mean(point.get("episode_return"))) is not None:
            self._bar.set_postfix_str(f"return {mean:.1f}", refresh=False)

    def start(self, steps: int) -> None:
        self._bar.set_postfix_str("", refresh=False)
        self._bar.reset()
        self._bar.initial = self._bar.n = self._bar.last_print_n = steps

    def advance_to(self, steps: int) -> None:
        self._bar.update(steps - self._bar.n)

    def close(self) -> None:
        self._bar.close()


class TensorBoard:
    """Each metric's mean over all members and, in a sweep, each setting's mean return."""

    def __init__(self, folder: Path, job: Job, first_step: int):
        folder.mkdir(exist_ok=True)
        # SummaryWriter has a thread that dies on a full disk, and then blocks its caller for ever.
        self._writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
        if first_step:
            # This makes TensorBoard drop the events that came after the checkpoint.
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._writer.write_event(event_pb2.Event(step=first_step, session_log=restart))
        settings = job.members[:: job.run.seeds]
        shown = settings if 1 < len(settings) <= _MOST_PLOTTED_SETTINGS else []
        self._labels = [",".join(f"{name}={value}" for name, value in m.swept.items()) for m in shown]

    def __call__(self, point: Point) -> None:
        series = {name: values for name, values in point.items() if name != "env_steps"}
        for name in {"episode_return", "evaluation_return"} & point.keys() if self._labels else ():
            rows = point[name].reshape(len(self._labels), -1)
            series |= {f"{name}/{label}": row for label, row in zip(self._labels, rows, strict=True)}
        event = event_pb2.Event(wall_time=time.time(), step=int(point["env_steps"].max()))
        for name, values in series.items():
            if (mean := _mean(values)) is not None:
                event.summary.value.add(tag=name, simple_value=mean)
        self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _mean(values: np.ndarray | None) -> float | None:
    if values is None or not (known := np.isfinite(values)).any():
        return None
    return float(values[known].mean())
