import jax
import numpy as np
import pandas as pd
import pytest

from jaxrl.cli import main
from jaxrl.commands import session
from jaxrl.training.run_folder import write_start
from tests.reports.common import lake_walker, make_run


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "use_compilation_cache", lambda: None)


def save(folder, env="FrozenLake-misc", **config):
    """A run of two members on a dry lake. The second and better one crosses it."""
    run = make_run({"gae_lambda": [0.5, 1.0]}, seeds=1, env=env, env_kwargs={"is_slippery": False}, **config)
    write_start(folder, run.summary)
    run.curves.to_csv(folder / "curves.csv", index=False)
    jax.tree.map(lambda leaf: np.stack([0 * leaf, leaf]), lake_walker()).save(folder / "policies" / "0.npz")
    return folder


def test_plot(tmp_path):
    first, _ = save(tmp_path / "a"), save(tmp_path / "b", algorithm="a2c")
    assert main(["plot", "a"]) == 0
    assert (first / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert main(["plot", "a", "b", "--out", "both.csv", "--metric", "kl", "--by", "--labels", "x", "y"]) == 0
    table = pd.read_csv("both.csv")
    assert table["label"].unique().tolist() == ["x", "y"] and table["iqm"][0] == -1.5


def test_render_uses_the_runs_environment_and_member(tmp_path, capsys):
    folder = save(tmp_path / "a")
    assert main(["render", "a"]) == 0
    assert "member 1, return 1.0 in 6 steps." in capsys.readouterr().out
    assert (folder / "episode.gif").read_bytes().startswith(b"GIF89a")
    assert main(["render", "a", "--member", "0", "--max-steps", "7", "--out", "stuck.gif"]) == 0
    assert "stuck.gif: member 0, return 0.0 in 7 steps, cut off" in capsys.readouterr().out


def test_render_imports_an_environments_module_only_when_told_to(tmp_path, capsys):
    save(tmp_path / "a", env=(name := "gymnax.environments.misc.frozen_lake:FrozenLake"))
    assert main(["render", "a"]) == 2
    assert "--env" in capsys.readouterr().err
    assert main(["render", "a", "--env", name]) == 0
    assert "return 1.0" in capsys.readouterr().out


def test_export_needs_no_environment(tmp_path):
    folder = save(tmp_path / "a", env="Mine", custom=["env"])
    assert main(["export", "a"]) == 0
    act = jax.export.deserialize(bytearray((folder / "policy.jaxexport").read_bytes())).call
    assert act(np.int32([0, 8])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["plot", "a", "nowhere"], "no run summary"),
        (["plot", "a", "--labels", "x", "y"], "--labels"),
        (["render", "a", "--fps", "0"], "fps"),
        (["export", "a", "--member", "2"], "from 0 to 1"),
    ],
)
def test_bad_input_exits_2(arguments, complaint, tmp_path, capsys):
    save(tmp_path / "a")
    assert main(arguments) == 2
    assert complaint in capsys.readouterr().err
