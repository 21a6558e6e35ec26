import functools
import json
import os
import signal
import sys

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from PIL import Image

import jaxrl
from jaxrl import ConfigError, cli
from jaxrl.collectors.rollout import run_envs
from jaxrl.envs.make import make_env
from jaxrl.simulators import workers
from tests.simulators.worlds import LIMIT, Doors, Native, Tally, assert_is_tallys

pytestmark = pytest.mark.filterwarnings("ignore:.*takes a whole copy")
SMALL = {"num_envs": 3, "num_steps": 8, "hidden_sizes": (4,), "num_epochs": 1, "num_minibatches": 1}
QUIET = {"progress": False, "eval_episodes": 4}


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Whether workers are used depends on a timing, and these tests look into the copies."""
    monkeypatch.setattr(workers, "_cores", lambda: 1)


def rollouts(env, rates=(1e-3,), steps=30):
    """`[members, envs, steps, ...]`, from members that share one key."""
    algo = jaxrl.a2c(env, **SMALL)

    def member(rate):
        state = algo.init(jax.random.key(0), learning_rate=rate)
        return run_envs(algo.env, state.collector, algo.policy(state), state.settings, steps)[1]

    return jax.tree.map(lambda x: np.array(x).swapaxes(1, 2), jax.jit(jax.vmap(member))(np.array(rates)))


@pytest.mark.parametrize("env", [Tally, Native(gymnasium.vector.AutoresetMode.NEXT_STEP)])
def test_each_member_has_copies_of_its_own_and_sees_only_true_steps(env):
    raw = rollouts(env, (1e-3, 1e-2))
    np.testing.assert_array_equal(*raw.observation)
    for observation, _, *rest in zip(*(field[1] for field in raw), strict=True):
        assert_is_tallys(observation, *rest)


def test_wrappers_repeat_limit_and_stack_without_losing_a_step():
    env = jaxrl.wrappers.frame_stack(jaxrl.wrappers.action_repeat(jaxrl.wrappers.time_limit(Tally, 3), 2), 2)
    raw = rollouts(env)
    drawn, before, after = raw.observation[..., 2], raw.observation[..., 3], raw.next_observation[..., 3]
    np.testing.assert_array_equal(after, np.minimum(before + 2, np.minimum(drawn.astype(int), 3)))
    np.testing.assert_array_equal(raw.reward, (after * (after + 1) - before * (before + 1)) / 2)
    np.testing.assert_array_equal(raw.truncated, after == 3)
    assert set(before.ravel()) == {0, 2}


def test_a_state_cannot_be_stepped_twice_but_can_restart():
    algo = jaxrl.a2c(Tally, **SMALL)
    update, state = jax.jit(algo.update), jax.jit(algo.init)(jax.random.key(0))
    jax.block_until_ready(update(state))
    with pytest.raises(Exception, match="cannot go back"):
        jax.block_until_ready(update(state))
    assert int(update(jax.jit(algo.restart)(state))[0].env_steps) == 24


def test_a_sweep_repeats_itself_reports_info_and_survives_a_member_that_fails(tmp_path):
    algo = jaxrl.ppo(Tally, info_metrics={"time": "sum", "end.won": "last"}, **SMALL)

    def train(**options):
        with pytest.raises(jaxrl.NonFiniteError, match="1 of 3") as caught:
            jaxrl.train(algo, 480, sweep={"learning_rate": [1e-3, 1e38, 1e-2]}, devices=1, **QUIET, **options)
        return caught.value.run

    run, again = train(), train(eval_every=100)
    assert run.env_steps[[0, 2]].tolist() == [480, 480]
    jax.tree.map(np.testing.assert_array_equal, run.state.params, again.state.params)
    np.testing.assert_allclose(run.curves["time"], run.curves["episode_return"], rtol=1e-5)
    assert 0.4 < run.curves["end.won"].mean() < 0.9
    assert not algo.env.host.pools._live

    returns = jaxrl.evaluate(run.policy(), Tally(), 40)
    assert set(returns) == {length * (length + 1) / 2 for length in range(1, LIMIT + 1)}
    video = jaxrl.render(run.policy(), Tally, tmp_path / "tally.gif")
    with Image.open(video.path) as gif:
        gif.seek(video.steps)
        assert video.finished and round(gif.convert("L").getpixel((0, 25)) / 50) == video.steps


def test_masks_and_recurrence():
    run = jaxrl.train(jaxrl.ppo(Doors, recurrent=True, gru_size=2, **SMALL), 240, **QUIET)
    assert (run.curves["reward"] == 1).all()
    jaxrl.check_env(gymnasium.wrappers.TimeLimit(Doors(), 3))


def test_whole_episodes_reuse_their_copies():
    made = []
    algo = jaxrl.cem(lambda: made.append(Tally()) or made[-1], num_envs=5, num_steps=LIMIT, hidden_sizes=(4,))
    run = jaxrl.train(algo, 400, eval_episodes=5, progress=False)
    assert len(made) <= 13
    # Beside the steps that were counted, it took those of a trial and of five episodes of evaluation.
    assert 5 <= sum(env.steps for env in made) - run.env_steps[0] <= 16 + 5 * LIMIT


def test_an_error_stops_the_run_once_it_is_saved_and_it_resumes_with_new_episodes(tmp_path, caplog):
    def algo(**kwargs):
        options = {"num_envs": 2, "batch_size": 4, "learning_starts": 6, "buffer_size": 400}
        return jaxrl.ddpg(Tally, env_kwargs=kwargs, hidden_sizes=(4,), **options)

    with pytest.raises(LookupError, match="jammed") as caught:
        jaxrl.train(algo(fails_at=22), 100, seeds=2, devices=1, out=tmp_path, **QUIET)
    assert caught.traceback[-1].path.name == "worlds.py"
    saved = jaxrl.load(tmp_path)
    assert saved.summary["status"] == "interrupted" and saved.env_steps.tolist() == [42, 42]
    assert not any(member["failure"] for member in saved.members)

    run = jaxrl.resume(tmp_path, algo=algo(), progress=False)
    assert run.env_steps.tolist() == [100, 100] and "in progress start again" in caplog.text
    rows = jax.tree.map(lambda x: np.array(x[0, :100:2]), run.state.collector.buffer.rows.arrays)
    assert rows.terminated[20] | rows.truncated[20] and rows.observation[21, 1] == 0
    for part in (slice(21), slice(21, None)):
        observation, _, reward, terminated, _, final = (field[part] for field in rows)
        assert_is_tallys(observation, reward, terminated, final[:, 1] == LIMIT, final)


def test_ctrl_c_saves_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    before, during = psutil.Process().children(), []

    def interrupt(point):
        if not during:
            during.extend(psutil.Process().children())
            os.kill(os.getpid(), signal.SIGINT)

    algo = jaxrl.a2c(functools.partial(Tally, seconds=1e-3), **SMALL)
    with pytest.raises(KeyboardInterrupt):
        jaxrl.train(algo, 4800, out=tmp_path, callback=interrupt, **QUIET)
    assert len(during) == len(before) + 1 and psutil.Process().children() == before
    assert 0 < jaxrl.load(tmp_path).env_steps[0] < 4800


def test_the_command_trains_evaluates_and_never_imports_what_a_file_names(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("jaxrl.commands.session.use_compilation_cache", lambda: None)
    flags = ["--steps", "512", "--num-epochs", "1", "--quiet", "--out", str(tmp_path)]
    assert cli.main(["train", "ppo", "gymnasium/cartpole-v1", *flags]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert {"env": "gymnasium/CartPole-v1", "eval_episodes": 16, "gamma": 0.98}.items() <= summary[
        "config"
    ].items()
    assert cli.main(["eval", str(tmp_path), "--episodes", "2"]) == 0

    summary["config"]["env"] = "gymnasium/this:CartPole-v1"
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert cli.main(["eval", str(tmp_path)]) == cli.main(["resume", str(tmp_path), "--steps", "1024"]) == 2
    assert "never makes jaxrl import code" in capsys.readouterr().err and "this" not in sys.modules


def test_check_env_finds_an_unseeded_environment():
    class Unseeded(Tally):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    with pytest.raises(ConfigError, match="One seed gives two different episodes"):
        jaxrl.check_env(Unseeded)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jaxrl.ppo("Hopper-v5"), r"'gymnasium/Hopper-v5', and needs the mujoco extra"),
        (lambda: jaxrl.ppo("gymnasium/Hoper-v5"), "Did you mean 'Hopper-v5'"),
        (lambda: jaxrl.ppo("mazes:Maze-v0"), "'gymnasium/mazes:Maze-v0'"),
        (lambda: jaxrl.trpo(Tally, sampling="vine"), "restores the simulator"),
        (lambda: jaxrl.ppo(Tally, env_params={"seconds": 1}), "as env_kwargs"),
        (lambda: jaxrl.ppo(Tally, info_metrics={"tim": "sum"}), "Did you mean 'time'"),
        (lambda: jaxrl.ppo(Native(gymnasium.vector.AutoresetMode.SAME_STEP), num_envs=4), "multiple of .* 3"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


def test_atari_has_the_usual_frames_and_replay_stores_each_once():
    pytest.importorskip("ale_py")
    algo = jaxrl.dqn("gymnasium/ALE/Pong-v5")
    state = jax.eval_shape(algo.init, jax.random.key(0))
    assert state.collector.observation.shape == (4, 84, 84, 4)
    assert state.collector.buffer.rows.arrays.observation.shape == (100_000, 84, 84, 1)
    # As in Mnih et al. 2015, with six actions.
    assert (
        sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(algo.policy, state).params) if leaf.ndim)
        == 1_687_206
    )
    assert make_env(algo.env.name).observation_space == algo.env.observation_space
