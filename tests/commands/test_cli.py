import subprocess
import sys

import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli import main
from jaxrl.commands import list as listing
from jaxrl.commands import session
from jaxrl.commands.flags import parse_sweep
from jaxrl.envs.gymnax_import import gymnax
from jaxrl.options.run import RunSettings
from jaxrl.training.job import plan
from tests.training.common import SMALL_FLAGS, assert_identical


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "use_compilation_cache", lambda: None)


@pytest.fixture
def asked(monkeypatch):
    """What the command would train, without training it."""

    def ask(*arguments):
        calls = []
        monkeypatch.setattr(jaxrl, "train", lambda algo, **given: calls.append((algo, given)), raising=False)
        monkeypatch.setattr(session, "_report", lambda *_: None)
        assert main(["train", *arguments]) == 0
        return calls[0]

    return ask


def test_help_does_not_import_jax():
    code = "import sys, jaxrl.cli\ntry: jaxrl.cli.main(['--help'])\nfinally: print('jax' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "jaxrl train ppo CartPole-v1" in output and output.endswith("False\n")


def test_train_prints_and_saves_a_run_that_eval_opens_and_its_settings_rerun(tmp_path, capsys):
    flags = ["--steps", "1e2", "--seeds", "2", "--sweep", "g=5,15", "--env-params", "max_steps_in_episode=20"]
    assert main(["train", "ppo", "Pendulum-v1", *SMALL_FLAGS, *flags]) == 0
    (folder,) = (tmp_path / "runs").iterdir()
    run, printed = jaxrl.load(folder), capsys.readouterr()
    assert (
        f"return {run.returns.mean():.1f}" in printed.out
        and "num_envs=4" in printed.out
        and "100/100" in printed.err
    )

    assert main(["eval", str(folder), "--episodes", "5", "--member", "3"]) == 0
    returns = jaxrl.evaluate(
        run.policy(3), "Pendulum-v1", 5, env_params={"g": 15, "max_steps_in_episode": 20}
    )
    assert f"mean return {returns.mean():.1f}" in capsys.readouterr().out

    assert main(["train", "--config", str(folder / "settings.toml"), "--out", "again"]) == 0
    assert_identical(jaxrl.load("again").state, run.state)


def test_a_run_that_turns_non_finite_exits_1(capsys):
    assert (
        main(["train", "ppo", "Pendulum-v1", *SMALL_FLAGS, "--steps", "64", "--env-params", "dt=1e38"]) == 1
    )
    assert "member 0 (seed 0)" in capsys.readouterr().err


def test_list_shows_algorithms_environments_and_presets(capsys):
    assert main(["list"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line]
    assert ["ppo", "Proximal"] in [line[:2] for line in lines] and ["CartPole-v1", "ppo"] in [
        line[:2] for line in lines
    ]


def test_list_has_the_true_names():
    assert list(gymnax.registered_envs) == listing.ENVIRONMENTS
    assert {name: x.__doc__.splitlines()[0] for name, x in ALGORITHMS.items()} == listing.ALGORITHMS


@pytest.mark.parametrize("arguments", [["list"], ["train", "--help"]])
def test_quick_answers_do_not_load_jax(arguments):
    code = "import sys; sys.modules['jax'] = None; from jaxrl.cli import run; run()"
    assert subprocess.check_output([sys.executable, "-c", code, *arguments])


def test_an_algorithms_help_lists_its_settings(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "ppo", "--help"])
    assert "--clip-range" in capsys.readouterr().out


def test_flags_override_the_file_which_overrides_the_preset(asked, tmp_path):
    (tmp_path / "a.toml").write_text("gamma = 0.5\nnum_envs = 2\nnormalize_rewards = true\nseeds = 3")
    flags = "--config a.toml --num-envs 32 --no-normalize-rewards --hidden-sizes 8 16 --max-grad-norm none"
    algo, given = asked("ppo", "CartPole-v1", *flags.split())
    expected = {
        "gamma": 0.5,
        "num_envs": 32,
        "normalize_rewards": False,
        "hidden_sizes": (8, 16),
        "max_grad_norm": None,
    }
    assert algo.settings == jaxrl.ppo("CartPole-v1", **expected).settings and given["seeds"] == 3


@pytest.mark.parametrize(
    "text",
    [
        b"buffer_size = 1000000\n",
        b"buffer_size = 1e6\r\n\r\n",
        b"\xef\xbb\xbfbuffer_size = 1_000_000 # comment",
        b'buffer_size = "1e6"',
    ],
)
def test_a_count_however_it_is_typed_gives_the_same_run(text, asked, tmp_path):
    (tmp_path / "a.toml").write_bytes(text)
    algo, _ = asked("dqn", "CartPole-v1", "--config", "a.toml")
    assert repr(algo) == repr(jaxrl.dqn("CartPole-v1", buffer_size=1_000_000))


def test_sweeps_are_read_from_flags_and_files(asked, tmp_path):
    assert parse_sweep("hidden-sizes=[32], [64,64],8") == ("hidden_sizes", ["[32]", "[64,64]", "8"])
    (tmp_path / "a.toml").write_text("[sweep]\nenv_params.gravity = [1, 2]")
    _, given = asked("ppo", "CartPole-v1", "--config", "a.toml", "--sweep", "gamma=0.9,1")
    assert given["sweep"] == {"env_params.gravity": [1, 2], "gamma": ["0.9", "1"]}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train", "Name the algorithm"),
        ("train ppo", "Name the env"),
        ("train pop CartPole-v1", "Did you mean 'ppo'"),
        ("train ppo cartpole-v0", "Did you mean 'CartPole-v1'"),
        ("train sac CartPole-v1", "dqn"),
        ("train ppo CartPole-v1 --learning-rat 1", "Did you mean '--learning-rate'"),
        ("train ppo CartPole-v1 --gamma 2", "gamma must be at least 0 and at most 1"),
        ("train ppo CartPole-v1 --num-envs many", "num_envs must be a whole number"),
        ("train ppo CartPole-v1 --num-minibatches 7", "must divide"),
        ("train ppo CartPole-v1 --steps 100", "steps is 100"),
        ("train ppo CartPole-v1 --sweep gamma", "NAME=VALUE"),
        ("train ppo CartPole-v1 --sweep gamma=1 --sweep gamma=0", "twice"),
        ("train ppo CartPole-v1 --sweep gamma=1 --gamma 0", "both set"),
        ("train ppo CartPole-v1 --env-params gravty=1", "Did you mean 'gravity'"),
        ("train ppo CartPole-v1 --env-kwargs size=1", "cannot be built"),
        ("train ppo CartPole-v1 --process-id 1", "go together"),
        ("train ppo CartPole-v1 extra", "Unexpected argument"),
        ("train ppo CartPole-v1 --config missing.toml", "no TOML config file"),
        ("train ppo CartPole-v1 --config unknown.toml", "Did you mean 'num_envs'"),
        ("train ppo CartPole-v1 --config broken.toml", "line 1"),
        ("eval nowhere", "no run summary"),
        ("resume nowhere", "no run summary"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(arguments, cause, tmp_path, capsys):
    (tmp_path / "unknown.toml").write_text("numenvs = 4")
    (tmp_path / "broken.toml").write_text("gamma = .9")
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == 2


def test_names_numbers_and_switches_as_people_type_them(asked, tmp_path):
    algo, _ = asked("PPO", "pendulum-V1", "--initial-log-std", "-1e-1", "--activation", "ReLU")
    assert (algo.name, algo.env.name) == ("ppo", "Pendulum-v1")
    assert algo.settings == jaxrl.ppo("Pendulum-v1", initial_log_std=-0.1, activation="relu").settings
    (tmp_path / "a.toml").write_text(
        'algorithm = "DQN"\nenv = "frozenlake-misc"\n[env_kwargs]\nis_slippery = "No"'
    )
    for typed in ["--config", "a.toml"], ["dqn", "FrozenLake-misc", "--env-kwargs", "is_slippery=off"]:
        assert asked(*typed)[0].env.arguments["env_kwargs"] == {"is_slippery": False}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ppo FrozenLake-misc --env-kwargs is_slippery=maybe", "is_slippery must be true or false"),
        ("ppo CartPole-v1 --sweep hidden_sizes=64,64", "goes in brackets"),
        ("ppo CartPole-v1 --sweep gamma=0.9,.90", "has 0.9 more than once"),
    ],
)
def test_what_could_mean_something_else_is_refused(arguments, cause, capsys):
    assert main(["train", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err


def test_the_order_of_a_sweep_does_not_change_its_budget(asked):
    for order in "vine,single_path", "single_path,vine":
        algo, given = asked("trpo", "CartPole-v1", "--sweep", f"sampling={order}")
        assert plan(algo, RunSettings(), given["sweep"]).steps == 2_000_000
