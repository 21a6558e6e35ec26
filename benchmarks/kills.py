"""Kill a run 20 times with SIGKILL, resume it each time, and compare it with an unbroken run.

    python -m benchmarks.kills [STEPS]

Every other kill waits for a checkpoint that is half written. What a kill loses is the time from the
last complete checkpoint's snapshot, so at most the interval plus the time that one save takes.
STEPS must last for about a minute of training.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.overhead import command
from jaxrl.storage import checkpoints

KILLS, INTERVAL = 20, 1.0


def newest(folder: Path) -> int:
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=-1)


def wait_until(process: subprocess.Popen[bytes], condition: Callable[[], bool]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit("The run ended before it could be killed.")
        time.sleep(0.001)


def main(steps: int = 20_000_000) -> None:
    flags = "--steps", steps, "--checkpoint-seconds", INTERVAL, "--quiet", "--out"
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        broken, whole = Path(scratch, "broken"), Path(scratch, "whole")
        saves, resume = (
            broken / "checkpoints",
            [sys.executable, "-m", "jaxrl", "resume", str(broken), "--quiet"],
        )
        during_saves, ages = 0, []
        for kill in range(KILLS):
            before = newest(saves)
            process = subprocess.Popen(resume if kill else command(*flags, broken))
            if kill == 0:
                wait_until(process, (broken / "summary.json").exists)
            else:
                wait_until(process, lambda before=before: newest(saves) > before)
                time.sleep(chance.uniform(0.05, INTERVAL))
            if kill % 2:
                wait_until(process, lambda: any(saves.glob("*.*")))
            process.kill()
            killed_at = time.time()
            process.wait()
            during_saves += any(saves.glob("*.*"))
            if kill:
                ages.append(killed_at - (saves / str(newest(saves))).stat().st_mtime)
        subprocess.run(resume, check=True)
        subprocess.run(command(*flags, whole), check=True)
        one, other = (checkpoints.load_latest(folder / "checkpoints") for folder in (broken, whole))
    same = one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)
    print(
        f"{KILLS} kills, one before the first checkpoint and {during_saves} during a save. "
        f"The newest checkpoint was at most {max(ages):.2f} s old, with an interval of {INTERVAL} s. "
        f"Identical to the unbroken run: {same}."
    )
    sys.exit(not same)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
