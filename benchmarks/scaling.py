"""How the command's time and peak memory grow with members and with steps, on ppo-single.

    python -m benchmarks.scaling

Members are a sweep of ten entropy coefficients. Each case has an empty compilation cache, whose entries
count the training programs that were compiled.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overhead import command

SWEEP = "entropy_coefficient=" + ",".join(f"{index}e-3" for index in range(1, 11))
CASES = {
    "100 members": ["--sweep", SWEEP, "--seeds", 10, "--steps", 10_240, "--eval-episodes", 16],
    "1,000 members": ["--sweep", SWEEP, "--seeds", 100, "--steps", 10_240, "--eval-episodes", 16],
    "500,000 steps": ["--steps", 500_000, "--checkpoint-seconds", 1],
    "5,000,000 steps": ["--steps", 5_000_000, "--checkpoint-seconds", 1],
}


def main() -> None:
    for name, flags in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, cache, began = Path(scratch, "run"), Path(scratch, "cache"), time.perf_counter()
            environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(cache)}
            process = subprocess.Popen(
                command(*flags, "--quiet", "--out", folder), env=environment, stdout=subprocess.DEVNULL
            )
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            summary = json.loads((folder / "summary.json").read_text())
            print(
                f"{name:16} command {time.perf_counter() - began:5.1f} s"
                f"  training {summary['train_seconds']:5.1f} s"
                f"  peak {peak:6,.0f} MiB  programs {len(list(cache.glob('jit_advance*-cache')))}"
            )


if __name__ == "__main__":
    main()
