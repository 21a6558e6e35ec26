"""What a run's folder says is what ran."""

import errno
import json
import shutil

import pytest
from gymnax.environments import CartPole

import jaxrl
from jaxrl.storage import checkpoints
from jaxrl.training import config, run_folder
from tests.training.common import SMALL, train


def on_an_object(gravity=12.0, **changes):
    return jaxrl.ppo(CartPole(), env_params={"gravity": gravity}, **SMALL | changes)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(on_an_object(), seeds=2, out=tmp_path_factory.mktemp("run")).path


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def contents(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "events" not in path.name
    }


def test_an_objects_parameters_are_saved_and_eval_takes_them(folder):
    summary = jaxrl.load(folder).summary
    assert summary["config"]["env_params"] == {"gravity": 12}
    assert config.member_env(summary, 0, "gymnax.environments:CartPole").params.gravity == 12


@pytest.mark.parametrize("steps", [None, 640])
@pytest.mark.parametrize("began", [jaxrl.__version__, "0.2.0"])
def test_other_parameters_are_refused_also_if_only_the_checkpoint_has_them(folder, steps, began):
    summary = jaxrl.load(folder).summary
    if began == "0.2.0":
        del summary["config"]["env_params"]
        (folder / "summary.json").write_text(json.dumps(summary | {"first_version": began}))
    with pytest.raises(jaxrl.ConfigError, match=r"gravity.*50.*saved run has.*12"):
        jaxrl.resume(folder, steps, algo=on_an_object(50.0))


def test_a_finished_run_takes_only_its_own_algorithm(folder):
    assert jaxrl.resume(folder, algo=on_an_object()).summary["status"] == "finished"
    for other, cause in (on_an_object(gamma=0.5), "gamma"), (jaxrl.a2c(CartPole()), "algorithm=a2c"):
        with pytest.raises(jaxrl.ConfigError, match=cause):
            jaxrl.resume(folder, algo=other)


@pytest.mark.parametrize(("module", "name"), [(checkpoints, "write"), (run_folder.files.os, "fsync")])
def test_an_extension_that_cannot_be_saved_changes_nothing(folder, module, name, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folder)
    monkeypatch.setattr(module, name, full)
    with pytest.raises(OSError, match="No space"):
        jaxrl.resume(folder, 640, algo=on_an_object(), progress=False)
    assert contents(folder) == before


def test_an_extension_that_stops_half_way_keeps_the_earlier_returns(folder):
    before = jaxrl.load(folder).returns
    with pytest.raises(ZeroDivisionError):
        jaxrl.resume(folder, 10**7, algo=on_an_object(), progress=False, callback=lambda point: 1 / 0)
    assert [member["earlier_returns"] for member in jaxrl.load(folder).members] == [
        [[320, x]] for x in before
    ]


def test_curves_that_are_cut_anywhere_are_refused(folder):
    whole = (folder / "curves.csv").read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for size in *line_ends, *range(0, len(whole), 97), len(whole) - 2:
        (folder / "curves.csv").write_bytes(whole[:size])
        with pytest.raises(jaxrl.ConfigError, match=r"curves\.csv is (cut off|damaged)"):
            len(jaxrl.load(folder).curves)
    (folder / "curves.csv").write_bytes(whole.replace(b"\n", b"\r\n"))
    assert len(jaxrl.load(folder).curves) == 20
