"""The trial's judgement. Timings here are made up: no test depends on a clock's reading."""

import ctypes
import math
import os
import time

import numpy as np
import pytest

from jaxrl.benchmarking import kernel_trial, probes
from jaxrl.benchmarking.isolation import Crashed, OutOfTime, device_to_itself, isolated
from jaxrl.benchmarking.probes import Job, Update
from jaxrl.execution.kernels import elementwise
from jaxrl.execution.kernels.forms import FORMS, Blocks
from jaxrl.execution.kernels.verdicts import Finding

JOB = Job(
    ("rollout", "values"), {"num_envs": 3, "num_steps": 4, "num_epochs": 1, "hidden_sizes": (20,)}, 1, 2, 2
)
RIGHT = Update({"0.weights": np.ones(3), "0.steps": np.array([12])}, True, 100.0)
RETURNS = np.arange(32.0)


def test_a_process_gives_its_result_or_its_error():
    assert isolated(math.sqrt, 9) == 3
    with pytest.raises(Crashed, match="ValueError"):
        isolated(math.sqrt, -1)


def test_a_crash_harms_only_its_own_process():
    with pytest.raises(Crashed, match="exit code -11"):
        isolated(ctypes.string_at, 0)


def test_a_deadline_stops_the_process():
    with pytest.raises(OutOfTime):
        isolated(time.sleep, 1000, deadline=time.monotonic() + 0.5)


def test_a_hang_ends_the_process_and_frees_the_device(tmp_path):
    lock = str(tmp_path / "lock")
    hang = f"""
import time
from jaxrl.benchmarking.isolation import device_to_itself
with device_to_itself({lock!r}, 0.2):
    time.sleep(1000)
"""
    with pytest.raises(Crashed, match="hung"):
        isolated(exec, hang)
    with device_to_itself(lock, 1000):
        assert isolated(os.getppid) == os.getpid()


def trial(update=lambda kernel, blocks: RIGHT, returns=lambda kernels: RETURNS):
    def run(probe, job, allowed, lock):
        if probe is probes.learning:
            return returns([finding.kernel for finding in allowed]) if allowed else RETURNS
        return update(allowed[0].kernel, allowed[0].blocks) if allowed else RIGHT

    told = []
    verdict = kernel_trial.try_kernels(run, 2, told.append, [JOB])
    assert 0 < len(told) <= kernel_trial.probe_count([JOB])
    return {finding.kernel: finding for finding in verdict}


def test_the_fastest_form_that_is_right_wins():
    forms = {
        Blocks(16, 1): RIGHT._replace(steps_per_second=300),
        Blocks(16, 4): RIGHT._replace(steps_per_second=900, repeats=False),
    }
    found = trial(lambda kernel, blocks: forms.get(blocks, RIGHT))
    assert found["rollout"] == Finding("rollout", None, 3.0, Blocks(16, 1))
    assert found["values"].speedup == 1


@pytest.mark.parametrize(
    ("outcome", "fault"),
    [
        (RIGHT._replace(changes=RIGHT.changes | {"0.weights": np.array([1, 1, 1.5])}), "weights differs"),
        (RIGHT._replace(changes=RIGHT.changes | {"0.weights": np.array([1, 1, np.nan])}), "weights differs"),
        (RIGHT._replace(changes=RIGHT.changes | {"0.steps": np.array([13])}), "steps differs"),
        (RIGHT._replace(repeats=False), "different results"),
        (Crashed("it died"), "it died"),
    ],
)
def test_a_wrong_kernel_fails_alone(outcome, fault):
    def update(kernel, blocks):
        if kernel == "rollout" and isinstance(outcome, Exception):
            raise outcome
        return outcome if kernel == "rollout" else RIGHT

    found = trial(update, lambda kernels: RETURNS - 100 * ("rollout" in kernels))
    assert fault in found["rollout"].fault and found["rollout"].speedup is None
    assert (found["values"].fault, found["values"].speedup) == (None, 1)


@pytest.mark.parametrize(
    ("returns", "fault"), [(RETURNS / 4, "learns worse"), (RETURNS * np.nan, "non-finite")]
)
def test_kernels_that_learn_worse_fail(returns, fault):
    assert all(fault in finding.fault for finding in trial(returns=lambda kernels: returns).values())


def test_what_ran_out_of_time_is_neither_right_nor_wrong():
    def late(kernels):
        raise OutOfTime

    assert not any(finding.is_known for finding in trial(returns=late).values())


def test_the_probes_pass_real_kernels_and_catch_a_wrong_one(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(probes, "_REPEATS", 2)
    monkeypatch.setattr(probes.timing.Stopwatch, "rates", lambda *_: [1.0])
    monkeypatch.setattr(probes, "_HANG_SECONDS", 1000)
    allowed = tuple(Finding(kernel, None, np.inf, FORMS[kernel][0]) for kernel in JOB.kernels)
    job, lock = (
        JOB._replace(settings=JOB.settings | {"env_params": {"max_steps_in_episode": 3}}),
        tmp_path / "l",
    )
    xla = probes.one_update(job, (), lock)
    assert kernel_trial.update_fault(xla, probes.one_update(job, allowed, lock)) is None
    assert probes.learning(job, allowed, lock).tolist() == [3, 3]
    monkeypatch.setitem(elementwise._FLOAT, "sin", "tl.cos({})")
    assert "differs from XLA's" in kernel_trial.update_fault(xla, probes.one_update(job, allowed, lock))
