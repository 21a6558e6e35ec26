"""The command in processes of its own: devices, hosts, kills and the compilation cache."""

import json
import signal
import socket
import time

import numpy as np
import pytest

import jaxrl
from tests.toys import assert_close
from tests.training.common import SMALL, SMALL_FLAGS, assert_identical, command, finish, train

pytestmark = pytest.mark.slow

PPO = ["train", "ppo", "CartPole-v1", *SMALL_FLAGS, "--normalize-observations", "--quiet"]
FOUR = {"JAX_NUM_CPU_DEVICES": "4"}


def assert_same_to_rounding(run, reference):
    assert_close(run.state.params, reference.state.params, atol=2e-4)
    assert_close(
        run.state.collector.observation_moments, reference.state.collector.observation_moments, atol=1e-5
    )
    assert_close(run.curves["kl"].to_numpy(), reference.curves["kl"].to_numpy(), atol=1e-5)


def test_members_that_do_not_divide_over_four_devices_resume_on_one(tmp_path):
    flags = ["--seeds", 5, "--steps", 64, "--decay-steps", 128, "--out", tmp_path / "run"]
    finish(command([*PPO, *flags], tmp_path / "cache", **FOUR))
    assert len(jaxrl.load(tmp_path / "run").summary["devices"]) == 4
    resumed = jaxrl.resume(tmp_path / "run", 128, devices=1, progress=False)
    assert_same_to_rounding(resumed, train(steps=128, seeds=5, devices=1))


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_one_run_sharded_over_four_devices_matches_one_device(name, tmp_path):
    flags = ["--steps", 192, "--num-steps", 16, "--devices", 4, "--out", tmp_path / "run"]
    finish(command(["train", name, *PPO[2:], *flags], tmp_path / "cache", **FOUR))
    run = jaxrl.load(tmp_path / "run")
    assert len(run.summary["devices"]) == 4
    algo = getattr(jaxrl, name)("CartPole-v1", **SMALL | {"num_steps": 16}, normalize_observations=True)
    assert_same_to_rounding(run, train(algo, 192, devices=1))


def on_both(arguments, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--coordinator", address, "--num-processes", 2, "--process-id"]
    local = {"JAX_COORDINATOR_BIND_ADDRESS": address}
    processes = [command([*arguments, *flags, index], tmp_path / "cache", **local) for index in range(2)]
    try:
        return [finish(process)[0] for process in processes]
    finally:
        processes[1].kill()


@pytest.mark.parametrize("seeds", [1, 3])
def test_two_hosts_match_one(seeds, tmp_path):
    first_steps = 128 if seeds == 1 else 64
    flags = ["--seeds", seeds, "--steps", first_steps, "--decay-steps", 128, "--out", tmp_path / "run"]
    outputs = on_both([*PPO, *flags], tmp_path)
    assert ["Mean greedy return" in output for output in outputs] == [True, False]
    assert len(list((tmp_path / "run/tensorboard").iterdir())) == 1
    if first_steps < 128:
        on_both(["resume", tmp_path / "run", "--steps", 128, "--quiet"], tmp_path)
    run = jaxrl.load(tmp_path / "run")
    assert len(run.summary["devices"]) == 2
    assert_same_to_rounding(run, train(steps=128, seeds=seeds, devices=1))


def test_two_hosts_each_take_a_program_of_a_static_sweep(tmp_path):
    flags = ["--sweep", "num_epochs=1,2", "--steps", 64, "--decay-steps", 128, "--out", tmp_path / "run"]
    on_both([*PPO, *flags], tmp_path)
    on_both(["resume", tmp_path / "run", "--steps", 128, "--quiet"], tmp_path)
    run, alone = jaxrl.load(tmp_path / "run"), train(steps=128, sweep={"num_epochs": [1, 2]})
    assert len(run.summary["devices"]) == 2 and np.isfinite(run.returns).all()
    assert_close([state.params for state in run.state], [state.params for state in alone.state], atol=2e-4)


def test_a_kill_then_ctrl_c_end_in_the_unbroken_result_and_reuse_the_cache(tmp_path):
    folder, cache, steps = tmp_path / "run", tmp_path / "cache", 50_000

    def saved_steps():
        summary = folder / "summary.json"
        return json.loads(summary.read_text())["members"][0]["env_steps"] if summary.exists() else 0

    def signal_after_a_save(process, number):
        before, deadline = saved_steps(), time.monotonic() + 200
        while saved_steps() == before and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(number)
        return process

    first = command([*PPO, "--steps", steps, "--checkpoint-seconds", 0, "--out", folder], cache)
    finish(signal_after_a_save(first, signal.SIGKILL), -signal.SIGKILL)
    _, errors = finish(signal_after_a_save(command(["resume", folder], cache), signal.SIGINT), 130)
    assert f"jaxrl resume {folder}" in errors and 0 < saved_steps() < steps
    cached = set(cache.glob("jit_advance*-cache"))
    finish(command(["resume", folder], cache))
    assert set(cache.glob("jit_advance*-cache")) == cached and len(cached) == 1
    assert_identical(jaxrl.load(folder).state, train(steps=steps).state)
