import gymnasium
import jax
import numpy as np
import optax
import pytest
from flax import struct

import jaxrl
from jaxrl.options.run import RunSettings
from jaxrl.training import curves, loop, memory, program
from jaxrl.training.job import plan
from jaxrl.training.layout import available_devices
from jaxrl.training.population import Population
from jaxrl.training.tracing import trace
from tests.toys import Clock, ClockParams, assert_close, types_of
from tests.training.common import (
    SMALL,
    Fuse,
    assert_identical,
    assert_same_curves,
    leaves,
    member,
    small_ppo,
    train,
)


@pytest.fixture
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(program, "functions", lambda *_: pytest.fail("compiled"))


def test_the_cartpole_preset_learns_a_policy_that_balances_gymnasium_too():
    run = jaxrl.train(jaxrl.ppo("CartPole-v1"), progress=False)
    assert run.returns[0] >= 495 and run.env_steps[0] <= 100_000
    policy, env = run.policy(), gymnasium.make("CartPole-v1")
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        for _ in range(500):
            observation, _, terminated, truncated, _ = env.step(int(policy(observation)))
            assert not terminated
        assert truncated


def test_each_member_is_a_bare_scan_from_its_seed_and_setting():
    algo = small_ppo()
    run = train(steps=100, seeds=3, seed=5, sweep={"learning_rate": [1e-3, 1e-2], "gravity": [9.8, 30.0]})
    assert run.env_steps.tolist() == [96] * 12

    @jax.jit
    def scan(seed, rate, gravity):
        state = algo.init(
            jax.random.key(seed), learning_rate=rate, decay_steps=100, env_params={"gravity": gravity}
        )
        return jax.lax.scan(lambda state, _: algo.update(state), state, length=3)

    for index, row in run.table().iterrows():
        state, metrics = scan(int(row["seed"]), row["learning_rate"], row["env_params.gravity"])
        assert_close(member(run.state.params, index), state.params, atol=1e-4)
        curve = run.curves[run.curves["member"] == index]
        assert curve["env_steps"].tolist() == [32, 64, 96]
        assert_close(curve["loss"].to_numpy(), metrics["loss"], rtol=1e-3)
    assert run.table()["seed"].tolist() == [5, 6, 7] * 4
    assert_identical(run.policy().params, member(run.state.params, run.returns.argmax()))


def test_a_traced_sweep_compiles_once_and_a_static_one_once_per_value(monkeypatch):
    compiled, real = [], program.functions
    monkeypatch.setattr(program, "functions", lambda *args: compiled.append(args) or real(*args))
    algo = jaxrl.a2c(Clock(), preset=False, num_envs=2)
    sweep = {"gamma": [0.5, 0.9], "hidden_sizes": [(4,), (6,)], "max_steps_in_episode": [2, 5]}
    run = train(algo, 64, sweep=sweep)
    assert len(compiled) == 2 and len(run.state) == 2
    for index, row in run.table().iterrows():
        assert run.policy(index).network.torso.hidden_sizes == row["hidden_sizes"]
        lengths = run.curves.query(f"member == {index}")["episode_length"]
        assert set(lengths) == {row["env_params.max_steps_in_episode"]}


def test_chunks_evaluations_and_checkpoints_change_nothing(monkeypatch, tmp_path):
    plain = train(steps=2000)
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)
    busy = train(steps=2000, eval_every=500, out=tmp_path, checkpoint_seconds=0.05)
    assert_identical(plain.state, busy.state)
    assert_same_curves(plain, busy)
    assert busy.evaluations["env_steps"].tolist() == [480, 992, 1472, 1984]
    assert busy.evaluations["return"].iloc[-1] == plain.returns[0]


def test_curves_have_a_fixed_size_and_weigh_episodes_equally():
    algo, points = small_ppo(), []
    run = train(steps=32 * 600, callback=points.append)
    assert len(run.curves) == curves.POINTS
    np.testing.assert_array_equal([point["loss"][0] for point in points], run.curves["loss"])

    def scan(key):
        return jax.lax.scan(
            lambda state, _: algo.update(state), algo.init(key, decay_steps=32 * 600), length=9
        )[1]

    metrics = jax.tree.map(lambda values: values.reshape(3, 3), jax.jit(scan)(jax.random.key(0)))
    expected = (metrics["episode_return"] * metrics["episodes"]).sum(1) / metrics["episodes"].sum(1)
    assert_close(run.curves["episode_return"].to_numpy()[:3], expected)
    assert_close(run.curves["episodes"].to_numpy()[:3], metrics["episodes"].sum(1))


def test_steps_are_counted_past_32_bits():
    algo = small_ppo()

    def init(key, **traced):
        state = algo.init(key, **traced)
        return state._replace(collector=state.collector._replace(steps=jaxrl.ops.Counter.of(2**32 - 64)))

    assert train(algo._replace(init=init), 2**32 + 70).env_steps.tolist() == [2**32 + 64]


def test_a_member_that_turns_non_finite_keeps_its_last_good_state_and_the_others_finish(tmp_path):
    algo = jaxrl.ppo(Fuse(), **SMALL)
    with pytest.raises(jaxrl.NonFiniteError, match=r"member 1 \(seed 0\): reward at step 4096") as caught:
        train(algo, 4800, sweep={"nan_at": [5000, 1024, 5001]}, out=tmp_path)
    for run in caught.value.run, jaxrl.load(tmp_path, algo=algo):
        assert run.env_steps.tolist() == [4800, 4064, 4800]
        assert np.isnan(run.returns).tolist() == [False, True, False] and run.best != 1
        assert run.members[1]["failure"] == {"step": 4096, "quantity": "reward"}
        assert all(np.isfinite(leaf).all() for leaf in leaves(run.state).values())
    with pytest.raises(jaxrl.NonFiniteError):
        jaxrl.resume(tmp_path, algo=algo)


def test_a_population_that_lacks_working_memory_runs_in_groups(monkeypatch):
    whole = train(steps=96, seeds=6, devices=1)
    traced = trace(plan(small_ppo(), RunSettings(), None).cohorts[0])
    room = 6 * memory.tree_bytes(traced.carry) + 30 * traced.largest_array
    layouts, real = [], program.functions
    monkeypatch.setattr(memory, "capacity", lambda devices: room)
    monkeypatch.setattr(memory, "check_fits", lambda *_: None)
    monkeypatch.setattr(program, "functions", lambda *args: layouts.append(args[1]) or real(*args))
    grouped = train(steps=96, seeds=6, devices=1)
    assert (layouts[0].groups, layouts[0].size) == (3, 2)
    assert_close(grouped.state.params, whole.state.params, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 20}, "steps is 20, but one update can take 32"),
        ({"steps": -1}, "steps must be at least 1"),
        ({"steps": 100.5}, "whole number"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seed": 2**40}, "seed must be"),
        ({"eval_every": 5}, "eval_every is 5, but one update can take 32"),
        ({"eval_every": 500}, "at most steps"),
        ({"seed": jax.random.key(0)}, "not a JAX key"),
        ({"devices": 10_000}, "devices must be"),
        ({"callback": 3}, "callback must be a function"),
        ({"sweep": {"learning_rat": [1]}}, "Did you mean 'learning_rate'"),
        ({"sweep": {"gamma": [0.9, 1.5]}}, "gamma must be at least 0 and at most 1"),
        ({"sweep": {"gamma": 0.9}}, "needs a list"),
        ({"sweep": {"gamma": []}}, "no values"),
        ({"sweep": ["gamma"]}, "must be a dict"),
        ({"sweep": {"num_minibatches": [2, 5]}}, "must divide"),
        ({"sweep": {"initial_log_std": [0, 1]}}, "no effect"),
        ({"sweep": {"gravity": [1], "env_params.gravity": [2]}}, "swept twice"),
        ({"sweep": {"gamma": np.linspace(0, 1, 1000)}, "seeds": 1000}, "1,000,000 members"),
        (
            {"sweep": {"num_envs": [2**16], "num_steps": [2**14]}, "steps": 2**31, "seeds": 10**5},
            "GiB.*num_envs",
        ),
    ],
)
def test_mistakes_are_refused_before_anything_compiles_or_is_written(
    arguments, message, tmp_path, nothing_compiles
):
    with pytest.raises(jaxrl.ConfigError, match=message):
        train(**arguments, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_buffer_too_large_for_memory_is_refused(nothing_compiles):
    with pytest.raises(jaxrl.ConfigError, match=r"GiB for its state.*buffer_size \(1000000000\)"):
        train(jaxrl.dqn("CartPole-v1", preset=False, buffer_size=10**9), 10**5, seeds=1000)


def test_a_finished_optimizer_refuses_a_swept_rate(nothing_compiles):
    algo = jaxrl.ppo("CartPole-v1", **SMALL, optimizer=optax.sgd(0.1))
    with pytest.raises(jaxrl.ConfigError, match="learning_rate has no effect"):
        train(algo, sweep={"learning_rate": [0.1, 0.2]})
    with pytest.raises(jaxrl.ConfigError, match="Expected an algorithm"):
        train(jaxrl.ppo)


def test_the_progress_bar_shows_steps_and_return(capsys):
    train(progress=True)
    assert "320/320" in (bar := capsys.readouterr().err) and "return" in bar


def test_whole_episodes_follow_a_swept_time_limit():
    algo = jaxrl.cem(Clock(), preset=False, num_envs=4)
    assert [
        cohort.algo.steps_per_update
        for cohort in plan(algo, RunSettings(), {"max_steps_in_episode": [2, 9]}).cohorts
    ] == [8, 36]


def test_an_environment_with_array_constants_trains_on_all_cores():
    algo = jaxrl.a2c(
        "SpaceInvaders-MinAtar", num_envs=16, num_steps=4, hidden_sizes=(128,), activation="relu"
    )
    assert train(algo, 64, devices=min(2, len(available_devices()))).env_steps.tolist() == [64]


def test_the_first_chunk_after_a_long_random_fill_is_short(monkeypatch):
    limits, real = [], Population.advance
    monkeypatch.setattr(Population, "advance", lambda *args: limits.append(args[1]) or real(*args))
    train(jaxrl.dqn(Clock(), learning_starts=6000, hidden_sizes=(4,), num_steps=4), 6040)
    assert limits[0] == 6004


def test_a_float_parameter_with_a_whole_default_takes_fractions():
    @struct.dataclass
    class Params(ClockParams):
        offset: float = 1

    job = plan(jaxrl.a2c(Clock()).rebuild(env_params=Params()), RunSettings(), {"offset": [0.5, 1.5]})
    assert job.cohorts[0].traced["env_params.offset"].tolist() == [0.5, 1.5]


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_states_keep_their_types_in_64_bit_mode(name):
    with jax.enable_x64():
        algo = getattr(jaxrl, name)("CartPole-v1", **SMALL)
        state = jax.eval_shape(algo.init, jax.random.key(0))
        assert types_of(jax.eval_shape(algo.update, state)[0]) == types_of(state)
