import json
import os
import shutil
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.storage import checkpoints
from jaxrl.training import loop, run_folder, waves
from jaxrl.training.config import build
from tests.toys import assert_close
from tests.training.common import SMALL, assert_identical, assert_same_curves, leaves, small_ppo, train

REPLAY = {"buffer_size": 64, "batch_size": 8, "learning_starts": 16, "num_steps": 8, "gradient_steps": 2}
ON_POLICY = {"num_envs": 4, "num_steps": 8}
SHORT = {"env_params": {"max_steps_in_episode": 16}}
CASES = {
    "ppo": (
        "Pendulum-v1",
        {**ON_POLICY, "normalize_observations": True, "normalize_rewards": True, "gsde": True},
    ),
    "a2c": ("CartPole-v1", ON_POLICY),
    "trpo": ("CartPole-v1", ON_POLICY),
    "cem": ("CartPole-v1", {"num_envs": 4, "memory_size": 4, "batch_size": 16}),
    "ddpg": ("Pendulum-v1", {**REPLAY, "noise": "ou"}),
    "td3": ("Pendulum-v1", REPLAY),
    "sac": ("Pendulum-v1", REPLAY),
    "dqn": ("CartPole-v1", REPLAY),
    "pqn": ("CartPole-v1", ON_POLICY),
}


@pytest.fixture(autouse=True)
def one_update_per_chunk(monkeypatch):
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)


def send_at(step, number=signal.SIGINT):
    sent = []

    def callback(point):
        if point["env_steps"].max() >= step and not sent:
            sent.append(os.kill(os.getpid(), number))

    return callback


@pytest.mark.parametrize("name", ALGORITHMS)
def test_stop_save_load_and_continue_equals_an_unbroken_run(name, tmp_path):
    env, settings = CASES[name]
    algo = ALGORITHMS[name](env, preset=False, hidden_sizes=(8,), **SHORT, **settings)
    unbroken = train(algo, 480, seeds=2)
    with pytest.raises(KeyboardInterrupt):
        train(algo, 480, seeds=2, out=tmp_path, callback=send_at(200))
    stopped = jaxrl.load(tmp_path)
    assert stopped.summary["status"] == "interrupted" and 200 <= stopped.env_steps.max() < 350
    resumed = jaxrl.resume(tmp_path, algo=algo, progress=False)
    assert_identical(resumed.state, unbroken.state)
    assert resumed.returns.tolist() == unbroken.returns.tolist()
    assert_same_curves(resumed, unbroken)


def test_a_run_extends_from_its_files_alone_and_keeps_its_schedule(tmp_path):
    train(steps=6400, out=tmp_path, eval_every=3200)
    extended = jaxrl.resume(tmp_path, steps=25_600, progress=False)
    unbroken = train(small_ppo().rebuild(decay_steps=6400), 25_600, eval_every=3200)
    assert_identical(extended.state, unbroken.state)
    assert_same_curves(extended, unbroken, rtol=1e-5)
    pd.testing.assert_frame_equal(extended.evaluations, unbroken.evaluations)


def test_resuming_a_finished_run_does_nothing(tmp_path):
    run = train(out=tmp_path)

    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[!.]*")}

    before = stamps()
    assert jaxrl.resume(tmp_path).returns.tolist() == run.returns.tolist()
    with pytest.raises(jaxrl.ConfigError, match="already taken 320"):
        jaxrl.resume(tmp_path, steps=100, algo=small_ppo())
    assert stamps() == before


def test_a_death_before_the_first_checkpoint_resumes_from_the_start(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(loop.Loop, "train", lambda *_: (_ for _ in ()).throw(MemoryError))
        train(out=tmp_path)
    assert_identical(jaxrl.resume(tmp_path, algo=small_ppo(), progress=False).state, train().state)


def test_sigterm_and_a_broken_callback_save_the_run_first(tmp_path):
    with pytest.raises(SystemExit, match="143"):
        train(out=tmp_path, callback=send_at(96, signal.SIGTERM))
    assert jaxrl.load(tmp_path).env_steps.tolist() == [96]
    with pytest.raises(SystemExit, match="tracker"):
        jaxrl.resume(tmp_path, algo=small_ppo(), progress=False, callback=lambda point: sys.exit("tracker"))
    run = jaxrl.load(tmp_path)
    assert run.env_steps.tolist() == [128] and np.isnan(run.returns).all()
    assert run.policy()(np.zeros(4)) in (0, 1)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_full_disk_names_the_cause_and_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    train(out=tmp_path)

    def full(descriptor):
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(os, "fsync", full)
        jaxrl.resume(tmp_path, steps=640, algo=small_ppo(), progress=False)
    assert_identical(jaxrl.load(tmp_path, algo=small_ppo()).state, train().state)
    assert not list(tmp_path.glob("*.partial"))


def test_another_algorithm_is_refused_by_name(tmp_path):
    train(out=tmp_path)
    summary = (tmp_path / "summary.json").read_text()
    with pytest.raises(
        jaxrl.ConfigError, match=r"Dense_0.kernel is float32\[1, 8, 1\].* float32\[1, 16, 1\]"
    ):
        jaxrl.resume(tmp_path, 640, algo=small_ppo().rebuild(hidden_sizes=(16,)))
    with pytest.raises(jaxrl.ConfigError, match=r"algo has gamma=0.5, but the saved run has 0.99"):
        jaxrl.resume(tmp_path, 640, algo=small_ppo().rebuild(gamma=0.5))
    assert (tmp_path / "summary.json").read_text() == summary


@pytest.mark.parametrize("damage", ["flipped bit", "truncated", "missing"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(damage, tmp_path):
    unbroken = train(out=tmp_path, checkpoint_seconds=0)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())

    def spoil(checkpoint):
        largest = max(checkpoint.rglob("d/*"), key=lambda path: path.stat().st_size)
        data = bytearray(largest.read_bytes())
        data[len(data) // 2] ^= 1
        largest.write_bytes(data[: len(data) // 2] if damage == "truncated" else data)
        if damage == "missing":
            largest.unlink()

    spoil(newest)
    kept = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
    with pytest.warns(UserWarning, match=f"{newest.name} is truncated or damaged.*checkpoint {older.name}"):
        resumed = jaxrl.resume(tmp_path, 321, algo=small_ppo(), progress=False)
    assert_identical(resumed.state, unbroken.state)
    spoil(kept / "checkpoints" / older.name)
    with pytest.raises(jaxrl.ConfigError, match=r"truncated or damaged.*truncated or damaged"):
        jaxrl.resume(kept, 321, algo=small_ppo())


def test_a_newer_checkpoint_is_refused(tmp_path, monkeypatch):
    train(out=tmp_path)
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(jaxrl.ConfigError, match=r"format version 2.*Upgrade"):
        jaxrl.resume(tmp_path, 640, algo=small_ppo())


def test_a_callback_stops_a_run_which_is_evaluated_saved_and_can_go_on(tmp_path):
    run = train(out=tmp_path, callback=lambda point: point["env_steps"].max() < 96)
    saved = jaxrl.load(tmp_path)
    assert saved.summary["status"] == "stopped" and saved.env_steps.tolist() == [96]
    assert saved.returns == run.returns == train(small_ppo().rebuild(decay_steps=320), 96).returns
    resumed = jaxrl.resume(tmp_path, algo=small_ppo(), progress=False, callback=lambda point: 0)
    assert_identical(resumed.state, train().state)


def test_large_states_are_saved_and_read_in_place_on_another_number_of_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(waves, "MOST_COPIED_BYTES", 0)
    monkeypatch.setattr(checkpoints, "_PIECE_BYTES", 256)
    algo = jaxrl.dqn("CartPole-v1", preset=False, hidden_sizes=(8,), decay_steps=200, **REPLAY)
    first = train(algo, 96, seeds=3, out=tmp_path)
    assert_identical(jaxrl.load(tmp_path).state, first.state)
    jaxrl.resume(tmp_path, 144, algo=algo, progress=False, devices=1)
    resumed = jaxrl.resume(tmp_path, 192, algo=algo, progress=False)
    assert_close(leaves(resumed.state), leaves(train(algo, 192, seeds=3).state), atol=1e-5)


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://bucket/run")])
def test_a_url_is_refused_with_the_way_to_mount_it(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = small_ppo().policy(jax.eval_shape(small_ppo().init, jax.random.key(0)))
    for use in (lambda path: train(out=path), jaxrl.resume, jaxrl.load, policy.save):
        with pytest.raises(jaxrl.ConfigError, match="Mount the bucket"):
            use(url)
    assert not list(tmp_path.iterdir())


def test_a_folder_is_never_overwritten_or_shared(tmp_path):
    train(out=tmp_path)
    with pytest.raises(jaxrl.ConfigError, match="never overwrites"):
        train(jaxrl.ppo("CartPole-v1", **SMALL), out=tmp_path)
    with run_folder.claim(tmp_path, new=False), pytest.raises(jaxrl.ConfigError, match="Another process"):
        jaxrl.resume(tmp_path, 640)
    with pytest.raises(jaxrl.ConfigError, match="Cannot write"):
        train(out=tmp_path / "summary.json")
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "finished"


def test_a_mistyped_extension_can_be_taken_back(tmp_path):
    train(out=tmp_path, eval_every=160)
    with pytest.raises(KeyboardInterrupt):
        jaxrl.resume(tmp_path, 10**10, algo=small_ppo(), progress=False, callback=send_at(350))
    run = jaxrl.resume(tmp_path, 640, algo=small_ppo(), progress=False)
    assert run.summary["status"] == "finished" and run.curves["env_steps"].tolist() == list(
        range(32, 641, 32)
    )


def test_results_are_not_overwritten_once_their_checkpoints_are_gone(tmp_path):
    run = train(out=tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(jaxrl.ConfigError, match="no checkpoint"):
        jaxrl.resume(tmp_path, 640, algo=small_ppo())
    assert jaxrl.load(tmp_path).returns == run.returns


def test_a_sweep_is_rebuilt_even_if_the_default_of_its_setting_would_not_fit():
    config = {"algorithm": "ppo", "env": "CartPole-v1", "num_minibatches": 3, "sweep": {"num_envs": [6, 12]}}
    assert build(config)[0].settings["num_envs"] == 6


def test_a_saved_run_ignores_later_changes_to_its_preset(tmp_path, monkeypatch):
    def use_preset(**table):
        table = {"Pendulum-v1": ON_POLICY | {"hidden_sizes": [4], "num_epochs": 1} | table}
        monkeypatch.setattr("jaxrl.presets.presets", lambda name: table)

    use_preset(**{"gsde=true": {"gsde_period": 3, "num_envs": 2}})
    run = train(jaxrl.ppo("Pendulum-v1"), 64, sweep={"gsde": [False, True]}, out=tmp_path)
    use_preset(num_envs=3, num_minibatches=5, gsde_period=7)
    assert_identical(jaxrl.load(tmp_path).state, run.state)
    resumed = jaxrl.resume(tmp_path, 128, progress=False)
    assert [member["settings"] for member in resumed.members] == [
        member["settings"] for member in run.members
    ]
    assert resumed.summary["config"] == run.summary["config"] | {"steps": 128}
    assert resumed.env_steps.tolist() == [128, 128]
