import sys

import pytest

import jaxrl
from jaxrl.cli import main
from jaxrl.commands import session
from jaxrl.options.run import RunSettings
from jaxrl.training import config
from jaxrl.training.job import plan

MODULE = """
from tests.envs.worlds import Doors

class Maze(Doors):
    pass
"""
FLAGS = "--num-envs 8 --num-steps 6 --num-minibatches 1 --hidden-sizes 8 --learning-rate 0.03 --devices 1"


def test_a_module_trains_by_name_and_only_the_user_can_have_it_imported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "use_compilation_cache", lambda: None)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my_maze.py").write_text(MODULE)
    own = ["--env-kwargs", "sizes=[3,4]", "--env-params", "max_steps_in_episode=2", "--steps", "4800"]
    assert main(["train", "ppo", "my_maze:Maze", *own, *FLAGS.split(), "--normalize-observations"]) == 0
    (folder,) = (tmp_path / "runs").glob("ppo-my_maze-Maze-*")
    del sys.modules["my_maze"]

    run = jaxrl.load(folder)
    # The larger of two neighbouring values is 5/3 on average among 3, and 9/4 among 4. Randomness gets 0.5.
    assert run.returns[0] == pytest.approx(2 * (5 / 3 + 9 / 4) / 10, abs=0.06)
    assert run.curves["reward"].max() <= 0.5
    assert run.state["0.state.collector.observation"].shape == (1, 8, 12)
    assert run.policy()({"clock": (0, 100.5), "action_mask": [1, 0, 0, 0, 1, 0, 0]}).tolist() == [0, 1]
    # The refusal does not rest on the file's own word that its environment is custom.
    for name, marker in (("summary.json", '"custom"'), ("settings.toml", "custom")):
        (folder / name).write_text(
            (folder / name).read_text().replace(marker, marker.replace("custom", "gone"))
        )
    capsys.readouterr()
    for command in (["eval"], ["resume", "--steps", "9600"], ["render"]):
        assert main([*command, str(folder)]) == 2
        assert "a file never makes jaxrl import code" in capsys.readouterr().err
    assert main(["train", "--config", str(folder / "settings.toml")]) == 2
    assert "a file never makes jaxrl import code" in capsys.readouterr().err
    assert main(["resume", str(folder), "--env", "other:Maze"]) == 2
    assert "only on its own" in capsys.readouterr().err
    assert "my_maze" not in sys.modules

    (folder / "summary.json").write_text((folder / "summary.json").read_text().replace('"gone"', '"custom"'))
    assert main(["eval", str(folder), "--env", "my_maze:Maze"]) == 0
    assert "on my_maze:Maze: mean return 0.8" in capsys.readouterr().out
    asked = []
    monkeypatch.setattr(jaxrl, "resume", lambda *_, algo, **__: asked.append(algo) or run, raising=False)
    assert main(["resume", str(folder), "--env", "my_maze:Maze"]) == 0
    assert asked[0].env.arguments == {
        name: run.summary["config"][name] for name in ("env_kwargs", "env_params")
    }
    del sys.modules["my_maze"]


def test_a_module_s_unsaved_arguments_are_not_replaced_by_its_defaults():
    algo = jaxrl.ppo("tests.toys:Clock", env_kwargs={"continuous": object()})
    saved = config.describe(plan(algo, RunSettings(), None))
    with pytest.raises(jaxrl.ConfigError, match="env arguments"):
        config.build(saved, "tests.toys:Clock")
    with pytest.raises(jaxrl.ConfigError, match="took arguments"):
        config.member_env({"config": saved}, 0, "tests.toys:Clock")
