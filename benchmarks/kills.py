"""Kill a run 20 times with SIGKILL, resume it each time, and compare it with an unbroken run.

    python -m benchmarks.kills [STEPS [SEEDS]]

Every other kill waits for a checkpoint that is half written. What a kill loses is the time from the
last complete checkpoint's snapshot, so at most the interval plus the time that one save takes.
Every fifth also flips a bit of the newest checkpoint. With several SEEDS, they evolve.
STEPS must last for about a minute of training.
"""

import random
import resource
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


def flip_a_bit(checkpoint: Path) -> None:
    largest = max((path for path in checkpoint.rglob("*") if path.is_file()), key=lambda x: x.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)


def main(steps: int = 20_000_000, seeds: int = 1) -> None:
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        broken, whole = Path(scratch, "broken"), Path(scratch, "whole")
        evolve = f"[evolve]\nevery = {steps // 20}\nranges.learning_rate = [1e-5, 1e-2]" * (seeds > 1)
        (config := Path(scratch, "job.toml")).write_text(f"steps = {steps}\nseeds = {seeds}\n{evolve}")
        flags = "--config", config, "--checkpoint-seconds", INTERVAL, "--quiet", "--out"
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
            if kill % 5 == 4:
                flip_a_bit(saves / str(newest(saves)))
        subprocess.run(resume, check=True)
        subprocess.run(command(*flags, whole), check=True)
        one, other = (checkpoints.load_latest(folder / "checkpoints") for folder in (broken, whole))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    same = one.keys() == other.keys() and all(
        np.array_equal(one[name], other[name], equal_nan=True) for name in one
    )
    print(
        f"{KILLS} kills, one before the first checkpoint, {during_saves} during a save and {KILLS // 5} "
        f"with a flipped bit. Peak {peak / 2**10:,.0f} MiB. "
        f"The newest checkpoint was at most {max(ages):.2f} s old, with an interval of {INTERVAL} s. "
        f"Identical to the unbroken run: {same}."
    )
    sys.exit(not same)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
