"""What `auto` and `fused` do with the findings of `jaxrl bench`."""

import json

import pytest

import jaxrl
from jaxrl import hardware
from jaxrl.execution import backend, choose_backend
from jaxrl.execution.kernels import verdicts
from jaxrl.execution.kernels.compiler import DoesNotFit
from jaxrl.execution.kernels.forms import Blocks, Choice
from jaxrl.execution.kernels.verdicts import Finding
from jaxrl.hardware import Hardware
from tests.toys import GPU

pytest.importorskip("triton")

SMALL = {"preset": False, "num_envs": 3, "num_steps": 4, "hidden_sizes": (20,)}
MIXED = (
    Finding("rollout", None, 2.0, Blocks(16, 1)),
    Finding("values", None, 0.9, Blocks(64, 4)),
    Finding("gradient", "it crashed"),
    Finding("returns"),
)


@pytest.fixture(autouse=True)
def on_a_gpu_that_was_never_tried(tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts.platformdirs, "user_data_path", lambda name: tmp_path)
    backend._say_once.cache_clear()
    with hardware.assume(GPU):
        yield


def test_with_no_verdict_auto_uses_xla_and_says_once_how_to_get_one(caplog):
    reports = [jaxrl.a2c("CartPole-v1", **SMALL).backend.report for _ in range(2)]
    assert all(report["all"].startswith("xla: `jaxrl bench` has not tried") for report in reports)
    assert len([message for message in caplog.messages if "jaxrl bench" in message]) == 1


def test_auto_takes_only_what_is_right_and_faster(caplog):
    verdicts.store(MIXED)
    algo = jaxrl.a2c("CartPole-v1", **SMALL)
    report = algo.backend.report
    assert [part for part in report if report[part] == "fused"] == ["rollout"]
    assert (
        "faster" in report["values"] and "faster" in report["returns"] and "it crashed" in report["gradient"]
    )
    assert algo.backend.choice.fit("rollout", lambda blocks: blocks) == Blocks(16, 1)
    assert not caplog.messages


def test_fused_goes_round_a_kernel_that_was_found_wrong_or_refuses():
    verdicts.store(MIXED)
    assert jaxrl.a2c("CartPole-v1", backend="fused", **SMALL).backend.report["gradient"] == "fused"
    verdicts.store((*MIXED, Finding("descent", "it hung")))
    with pytest.raises(jaxrl.ConfigError, match=r"the gradient kernel failed .*it crashed"):
        jaxrl.a2c("CartPole-v1", backend="fused", **SMALL)


def test_a_verdict_holds_for_one_model_and_one_set_of_versions(monkeypatch):
    verdicts.store(MIXED)
    assert verdicts.current() == MIXED
    with hardware.assume(GPU._replace(kind="Another card")):
        assert verdicts.current() is None
    versions = verdicts._versions()
    monkeypatch.setattr(verdicts, "_versions", lambda: versions | {"triton": "9.9"})
    assert verdicts.current() is None


def test_an_unfinished_trial_keeps_earlier_findings():
    verdicts.store(MIXED)
    verdicts.store((Finding("rollout"), Finding("values", "it hung")))
    assert verdicts.current() == (MIXED[0], Finding("values", "it hung"))


def test_a_damaged_verdict_is_named_and_a_new_trial_replaces_it():
    path = verdicts.store(MIXED)
    assert json.loads(path.read_text())["gpu"] == GPU.kind
    path.write_text("{")
    with pytest.raises(jaxrl.ConfigError, match="jaxrl bench"):
        choose_backend("auto")
    assert not choose_backend("xla").uses_kernels
    verdicts.store(MIXED)
    assert verdicts.current() == MIXED


def test_a_card_older_than_ampere_is_refused_by_name(caplog):
    with hardware.assume(Hardware("gpu", "Tesla T4", 75)):
        assert not choose_backend("auto").uses_kernels and not caplog.messages
        with pytest.raises(jaxrl.ConfigError, match="Ampere on, and a Tesla T4 is older"):
            jaxrl.ppo("CartPole-v1", backend="fused")


def test_a_kernel_takes_fewer_rows_until_it_fits():
    tried = []

    def build(blocks):
        tried.append(blocks.rows)
        if blocks.rows > 32:
            raise DoesNotFit("too large")
        return blocks

    assert Choice({"descent": Blocks(128, 8)}).fit("descent", build) == Blocks(32, 8)
    assert tried == [128, 64, 32]
