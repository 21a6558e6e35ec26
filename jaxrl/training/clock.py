"""How long training had taken when it reached each step."""

import numpy as np


class Clock:
    """`marks` has `[steps, seconds]` after the last chunk in each bin of the curves. It is plain data."""

    def __init__(self, marks: list[list[float]], steps: int):
        # A run that goes back to an earlier checkpoint forgets what came after it.
        self.marks = [mark for mark in marks if mark[0] <= steps] or [[0, 0.0]]

    def add(self, steps: int, seconds: float, width: int) -> None:
        marks = [*self.marks[1:], [steps, self.marks[-1][1] + seconds]]
        self.marks = [self.marks[0], *{mark[0] // width: mark for mark in marks}.values()]

    def read(self, steps: np.ndarray) -> np.ndarray:
        """NaN where `steps` is 0, which marks an empty bin."""
        return np.where(steps > 0, np.interp(steps, *np.transpose(self.marks)), np.nan).astype(np.float32)
