"""`jaxrl.benchmark` and `jaxrl bench`. Where a figure matters, the clock is a made-up one."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

import jaxrl
from jaxrl.benchmarking import race, timing, trial, workloads
from jaxrl.benchmarking.isolation import Crashed, OutOfTime
from jaxrl.cli import main
from jaxrl.training import program
from jaxrl.training.population import Population
from tests.toys import Clock
from tests.training.common import SMALL, Fuse

COLUMNS = ["steps_per_second", "spread", "compile_seconds", "peak_bytes", "environment", "policy", "learner"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def slow_machine(monkeypatch):
    """A step of all members takes 4 ms: 1 in the environment, and 1 in the policy."""
    now, real = [0.0], Population.advance

    def advance(population, limit, width):
        before = population.env_steps().max()
        real(population, limit, width)
        name = population.job.algo.update.__qualname__
        cost = 1 if "environment_alone" in name else 2 if "without_learning" in name else 4
        now[0] += cost * 1e-3 * (population.env_steps().max() - before)

    monkeypatch.setattr(Population, "advance", advance)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now[0]))


def test_the_command_times_each_setting_and_saves_a_table_and_a_plot(slow_machine, tmp_path, capsys):
    job = ["a2c", "CartPole-v1", "--hidden-sizes", "4", "--seeds", "3", "--sweep", "num_envs=2,8"]
    assert main(["bench", *job, "--devices", "1", "--seconds", "1", "--out", "speed.json"]) == 0
    saved = json.loads((tmp_path / "speed.json").read_text())
    table = pd.DataFrame(saved["rows"])
    assert table.columns.tolist() == ["backend", "num_envs", "seeds", *COLUMNS]
    assert table["steps_per_second"].tolist() == pytest.approx([750, 750])
    assert table.loc[0, COLUMNS[-3:]].tolist() == pytest.approx([0.25, 0.25, 0.5])
    assert 0 < table["peak_bytes"][0] < table["peak_bytes"][1]
    assert saved["hardware"]["cpu_cores"] and saved["versions"]["jaxrl"] == jaxrl.__version__
    assert "750" in capsys.readouterr().out
    (plot,) = tmp_path.glob("runs/*.png")
    assert Image.open(plot).width > 500


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dqn", {"learning_starts": 10, "buffer_size": 100}),
        ("cem", {"search": "parameters", "num_envs": 10}),
    ],
)
def test_other_collectors_are_timed_too(name, options, slow_machine):
    algo = getattr(jaxrl, name)(Clock(), hidden_sizes=(4,), **options)
    table = jaxrl.benchmark(algo, seconds=1, out="speed.csv", progress=False)
    assert table.loc[0, ["steps_per_second", "learner"]].tolist() == pytest.approx([250, 0.5])
    assert {*COLUMNS, "hardware.device", "versions.jax"} <= set(pd.read_csv("speed.csv"))


def test_a_job_that_turns_non_finite_gives_no_figure():
    with pytest.raises(jaxrl.NonFiniteError, match="cannot be timed: its reward"):
        jaxrl.benchmark(jaxrl.ppo(Fuse(), env_params={"nan_at": 2}, **SMALL), progress=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seconds": 0}, "seconds must be"),
        ({"seeds": []}, "empty"),
        ({"seeds": [1, 0]}, "seeds must be at least 1"),
        ({"seeds": 2, "sweep": {"seeds": [1, 2]}}, "both set and swept"),
        ({"sweep": {"num_env": [1]}}, "Did you mean 'num_envs'"),
        ({"out": "speed.txt"}, r"\.json or \.csv"),
        ({"plot": "speed.png"}, "needs a sweep"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(arguments, message, monkeypatch, tmp_path):
    monkeypatch.setattr(program, "functions", lambda *_: pytest.fail("compiled"))
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.benchmark(jaxrl.a2c(Clock()), **arguments)
    assert not list(tmp_path.iterdir())


def test_the_sides_of_a_race_take_the_same_steps(monkeypatch):
    taken, real = [], jaxrl.train
    monkeypatch.setattr(jaxrl, "train", lambda *a, **k: taken.append(real(*a, **k).env_steps.tolist()), False)
    work = workloads.ppo("CartPole-v1", 2, 4, 1, (6, 6), hidden=(4,), epochs=2)
    rows = race.race(work, ["scan", "xla"], rounds=2, fraction=0.5)
    assert [row["side"] for row in rows] == ["scan", "xla"] and rows[0]["ratio"] == 1
    assert taken == [[24]] * 3


def test_the_trial_names_what_it_skipped_and_fails_on_a_crash(monkeypatch, capsys, tmp_path):
    def isolated(function, *args, deadline=None):
        if not args:
            return function()
        if args[0] == "ppo-single":
            return [{"side": "xla", "steps_per_second": 1234.0}]
        raise Crashed("it died") if args[0] == "sac-single" else OutOfTime

    monkeypatch.setattr(trial, "isolated", isolated)
    monkeypatch.setattr(trial, "_try_kernels", lambda *_: [])
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with pytest.raises(SystemExit, match="1"):
        main(["bench", "--out", "trial.json"])
    printed = capsys.readouterr().out
    assert all(x in printed for x in ("1,234", "sac-single failed: it died", "no time for ppo-pop", "FAILED"))
    assert json.loads((tmp_path / "trial.json").read_text())["rows"][0]["workload"] == "ppo-single"
