"""What a callback is, and the one that draws the progress bar."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tqdm import TqdmWarning

from jaxrl.training.job import Job

with warnings.catch_warnings():
    # In a notebook without ipywidgets, the text bar is fine.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

Point = Mapping[str, np.ndarray]
"""`env_steps` and each metric, with one entry per member. A member with nothing to say has NaN."""
Callback = Callable[[Point], Any]


class ProgressBar:
    """It appears with the first news, so that a job which is refused at once shows none."""

    def __init__(self, job: Job, waves: int, shown: bool):
        self._job, self._total, self._shown = job, waves * job.steps, shown

    @functools.cached_property
    def _bar(self) -> Any:
        bar = tqdm(
            total=self._total,
            desc=f"{self._job.algo.name} {self._job.algo.env.name}",
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            miniters=0,
            disable=not self._shown,
        )
        # When output goes to a file, tqdm's default rate would fill it.
        if self._shown and hasattr(bar, "fp") and not bar.fp.isatty():
            bar.mininterval = 2.0
        return bar

    def note(self, text: str) -> None:
        self._bar.set_postfix_str(text)

    def note_program(self, number: int) -> None:
        if number:
            self.note(f"preparing program {number + 1} of {len(self._job.cohorts)}")

    def __call__(self, point: Point) -> None:
        if (mean := finite_mean(point.get("episode_return"))) is not None:
            self._bar.set_postfix_str(f"return {mean:.1f}", refresh=False)

    def start(self, steps: int) -> None:
        self._bar.set_postfix_str("", refresh=False)
        self._bar.reset()
        self._bar.initial = self._bar.n = self._bar.last_print_n = steps

    def advance_to(self, steps: int) -> None:
        self._bar.update(steps - self._bar.n)

    def close(self) -> None:
        if "_bar" in vars(self):
            self._bar.close()


def finite_mean(values: np.ndarray | None) -> float | None:
    if values is None or not (known := np.isfinite(values)).any():
        return None
    return float(values[known].mean())
