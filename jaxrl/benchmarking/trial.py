"""The trial of a machine: the kernels, where they can run, and then the standard workloads."""

import functools
import importlib.util
import time
from typing import Any, NamedTuple

import pandas as pd
import psutil
from tqdm import tqdm

from jaxrl.benchmarking.isolation import Crashed, OutOfTime, isolated
from jaxrl.benchmarking.workloads import WORKLOADS

STANDARD = (
    "ppo-single",
    "ppo-population",
    "ppo-wide",
    "sac-single",
    "dqn-single",
    "ppo-minatar",
    "td3-single",
)
_KERNELS_SHARE_OF_THE_TIME = 0.7
_MOST_WORKERS = 6
_ROUNDS, _FRACTION = 3, 0.5


class Outcome(NamedTuple):
    table: pd.DataFrame
    """A row for each workload and side. Its `attrs` have the machine, and the findings under "kernels"."""
    notes: list[str]
    passed: bool


def run_trial(seconds: float, *, progress: bool = True) -> Outcome:
    """What does not fit in `seconds` is skipped. This process leaves the device to its children."""
    began = time.monotonic()
    notes: list[str] = []
    machine, obstacle = isolated(_inspect)
    findings = [] if obstacle else _try_kernels(began + seconds * _KERNELS_SHARE_OF_THE_TIME, progress, notes)
    notes += [f"No kernel was tried: {obstacle}."] if obstacle else []
    passed = not any(finding["fault"] for finding in findings)

    has_rejax = importlib.util.find_spec("rejax") is not None
    notes += [] if has_rejax else ["Install rejax==0.1.3 to see it beside jaxrl."]
    is_faster = any((finding["speedup"] or 0) > 1 for finding in findings)
    sides, rows, skipped = [*["rejax"] * has_rejax, "xla", *["auto"] * is_faster], [], []
    for name in (bar := tqdm(STANDARD, "workloads", unit="", disable=not progress)):
        bar.set_postfix_str(name)
        try:
            rows += [
                {"workload": name, **row} for row in isolated(_race, name, sides, deadline=began + seconds)
            ]
        except OutOfTime:
            skipped.append(name)
        except Crashed as error:
            notes.append(f"{name} failed: {error}.")
            passed = False
    notes += [f"There was no time for {', '.join(skipped)}. --seconds allows more."] if skipped else []
    table = pd.DataFrame(rows)
    table.attrs = machine | {"kernels": findings}
    return Outcome(table, notes, passed)


def _try_kernels(deadline: float, progress: bool, notes: list[str]) -> list[dict[str, Any]]:
    from jaxrl.benchmarking import kernel_trial
    from jaxrl.execution.kernels import verdicts

    # Compiling is nearly all of the time. Idle cores keep it from slowing the one process that is timed.
    workers = min(max(psutil.cpu_count() // 2, 1), _MOST_WORKERS)
    with tqdm(total=kernel_trial.probe_count(), desc="kernels", unit="", disable=not progress) as bar:

        def tell(text: str) -> None:
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        verdict = kernel_trial.try_kernels(functools.partial(isolated, deadline=deadline), workers, tell)
    notes.append(f"The verdict is in {verdicts.store(verdict)}")
    if untried := [finding.kernel for finding in verdict if not finding.is_known]:
        notes.append(f"The trial of {', '.join(untried)} did not finish. --seconds allows more time.")
    return [finding._asdict() for finding in verdict]


def _inspect() -> tuple[dict[str, Any], str | None]:
    from jaxrl import hardware
    from jaxrl.benchmarking import records
    from jaxrl.execution.kernels.launch import obstacle

    reason = obstacle() or (
        None if hardware.current().capability else "the interpreter's speed means nothing"
    )
    return records.machine(), reason


def _race(name: str, sides: list[str]) -> list[dict[str, Any]]:
    from jaxrl.benchmarking.race import race

    return race(WORKLOADS[name], sides, _ROUNDS, _FRACTION)
