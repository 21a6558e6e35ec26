"""Info metrics, privileged critics, schedules, evaluation elsewhere and warm starts."""

import functools

import jax
import numpy as np
import optax
import pytest
from gymnax.wrappers import LegacyStepAPIWrapper

import jaxrl
from jaxrl import ConfigError, cli, wrappers
from jaxrl.training.warm_start import WarmStart
from tests.toys import Clock, Spy, assert_close
from tests.training.common import SMALL, SMALL_FLAGS, assert_identical, small_ppo, train

KINDS = {kind: kind for kind in ("last", "max", "mean", "sum")}
TINY = {"hidden_sizes": (4,), "num_envs": 2}
REPLAY = {**TINY, "learning_starts": 4, "batch_size": 4, "buffer_size": 64, "num_steps": 6}


@pytest.mark.parametrize(
    "build",
    [
        lambda **x: jaxrl.a2c(LegacyStepAPIWrapper(Spy()), **TINY, num_steps=7, **x),
        lambda **x: jaxrl.dqn(Spy(), **REPLAY, **x),
        lambda **x: jaxrl.cem(Spy(), hidden_sizes=(4,), search="parameters", **x),
    ],
)
def test_each_collector_joins_info_over_whole_episodes(build):
    algo = build(info_metrics=KINDS)
    metrics = jax.jit(lambda key: algo.update(algo.init(key))[1])(jax.random.key(0))
    assert {name: float(metrics[name]) for name in KINDS} == {"last": -3, "max": -1, "mean": -2, "sum": -6}


def test_info_metrics_reach_every_report_and_choose_the_best_member(tmp_path):
    algo, points = jaxrl.a2c(Spy(), **TINY, num_steps=2, info_metrics={"sum": "sum"}), []
    options = {"eval_every": 800, "select_by": "-sum", "eval_episodes": 2, "callback": points.append}
    train(algo, 1600, sweep={"ends_at": [1, 3, 2]}, out=tmp_path, **options)
    run, sums = jaxrl.load(tmp_path, algo=algo), [-1, -6, -3]
    assert run.table()["sum"].tolist() == run.scores(metric="sum")["iqm"].tolist() == sums and run.best == 1
    assert run.evaluations["sum"].tolist() == np.repeat(sums, 2).tolist()
    assert run.curves.groupby("member")["sum"].agg(["min", "max"]).values.T.tolist() == [sums, sums]
    assert [x["evaluation_sum"].tolist() for x in points if "evaluation_sum" in x] == [sums, sums]
    assert [line.get_ydata()[-1] for line in run.plot("evaluation_sum").axes[0].lines] == sums
    seconds = run.curves.query("member == 0")["seconds"]
    assert seconds.is_monotonic_increasing and seconds.iloc[0] > 0
    assert seconds.iloc[-1] == pytest.approx(run.summary["train_seconds"], rel=1e-4)
    table = run.evaluate(sweep={"max_steps_in_episode": [2, 5]}, episodes=2)
    assert list(table) == ["member", "max_steps_in_episode", "return", "sum"]
    assert table["sum"].tolist() == [-1, -1, -3, -6, -3, -3]


def secretive(continuous, scale=1.0):
    return wrappers.map_observation(Clock(continuous), lambda x: {"secret": scale * x[1:], "time": x[:1]})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a2c", {**TINY, "num_steps": 4, "shared_torso": True}),
        ("a2c", {**TINY, "num_steps": 4, "recurrent": True, "gru_size": 4}),
        ("trpo", {**TINY, "num_steps": 4, "num_minibatches": 1}),
        ("sac", REPLAY),
    ],
)
def test_only_critics_learn_from_a_privileged_entry(name, settings, tmp_path):
    algo = getattr(jaxrl, name)(secretive(True), critic_only=["secret"], **settings)
    before, after = jax.jit(lambda key: (x := algo.init(key), algo.update(x)[0]))(jax.random.key(0))
    # The secret is the first input of each first layer.
    moved = {
        jax.tree_util.keystr(path): bool((old != new)[..., 0, :].any())
        for (path, old), new in zip(
            jax.tree.leaves_with_path(before.params), jax.tree.leaves(after.params), strict=True
        )
        if jax.tree_util.keystr(path).endswith("['Dense_0']['kernel']") and old.shape[-2] in (2, 3)
    }
    assert len(moved) >= 2 or settings.get("shared_torso")
    for path, has_moved in moved.items():
        assert has_moved == ("critic" in path or "shared_torso" in settings) or "target" in path, path
    algo.policy(after).save(tmp_path / "policy.npz")
    policy = jaxrl.load_policy(tmp_path / "policy.npz")
    seen = jax.vmap(policy.forward, (0, None))
    first, second = jax.jit(lambda x: seen(x, policy.initial_memory())[0].mode())(
        np.float32([[0, 1], [9, 1]])
    )
    assert first == second
    bare, whole = (
        policy.step({"time": [1.0]} | x, policy.initial_memory())[0] for x in ({}, {"secret": [np.nan]})
    )
    assert bare == whole
    if name == "sac":
        public = wrappers.map_observation(Clock(True), lambda x: {"time": x[:1]})
        assert_close(jaxrl.evaluate(policy, public, 2), jaxrl.evaluate(policy, secretive(True, 50.0), 2))


def test_settings_and_parameters_follow_their_schedules():
    schedules = {
        "learning_rate": optax.linear_schedule(0.1, 0.0, 6),
        "env_params": {"offset": lambda n: 10 + n},
    }
    algo = jaxrl.a2c(Clock(), **TINY, num_steps=3, normalize_observations=False, **schedules)
    update = jax.jit(algo.update)
    first, _ = update(start := jax.jit(algo.init)(jax.random.key(0)))
    second, metrics = update(first)
    assert [x.collector.observation[0, 0] for x in (start, first, second)] == [10, 10, 16]
    assert (metrics["env_params.offset"], metrics["learning_rate"], second.collector.env_params.offset) == (
        16,
        0,
        0,
    )
    assert_identical(first.params, second.params)
    assert any(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), start.params, first.params)))
    with pytest.raises(ConfigError, match="beside its schedule"):
        train(algo, sweep={"learning_rate": [1, 2]})


def test_the_command_wraps_evaluates_elsewhere_and_starts_warm(tmp_path, capsys):
    env, other = "CartPole-v1 | randomize(gravity=(5, 15))", ["--eval-env", "CartPole-v1 | time_limit(3)"]
    flags = [
        "train",
        "ppo",
        env,
        *SMALL_FLAGS,
        "--steps",
        "64",
        "--quiet",
        *other,
        "--info-metrics",
        "discount=sum",
    ]
    assert cli.main([*flags, "--out", str(tmp_path / "a")]) == 0
    assert (
        cli.main(
            [*flags, "--out", str(tmp_path / "b"), "--init", str(tmp_path / "a"), "--learning-rate", "0"]
        )
        == 0
    )
    first, second = jaxrl.load(tmp_path / "a"), jaxrl.resume(tmp_path / "b", 96, progress=False)
    assert first.returns.tolist() == second.returns.tolist() == [3]
    assert_identical(first.policy().params, second.policy().params)
    assert (
        cli.main(["eval", str(tmp_path / "a"), "--sweep", "max_steps_in_episode=2,4", "--episodes", "2"]) == 0
    )
    assert [row.split()[2] for row in capsys.readouterr().out.splitlines()[-2:]] == ["2.0", "4.0"]


@functools.cache
def trained():
    return train(seeds=2)


def test_a_grid_gives_what_each_of_its_evaluations_would():
    run = trained()
    table = run.evaluate(
        "CartPole-v1 | randomize(length=(0.5, 0.5))", sweep={"length": [0.2, 2.0]}, episodes=64
    )
    assert table[["member", "length"]].values.tolist() == [[0, 0.2], [0, 2], [1, 0.2], [1, 2]]
    assert (table["return"].values[1::2] > table["return"].values[::2]).all()
    for member, gravity, score in run.evaluate(sweep={"gravity": [1.0, 30.0]}, episodes=8).values:
        returns = jaxrl.evaluate(run.policy(int(member)), "CartPole-v1", 8, env_params={"gravity": gravity})
        assert score == pytest.approx(returns.mean())


def test_each_member_of_a_grid_keeps_to_its_own_bounds():
    run = train(jaxrl.a2c(Clock(True), **TINY), 64, sweep=[{"low": 5, "high": 6}, {"low": -9, "high": -8}])
    assert_close(run.evaluate(episodes=4)["return"].to_numpy(), run.returns, atol=0.2)


def test_every_member_starts_from_a_policy_and_its_normaliser():
    policy = trained().policy(1)
    run = train(
        small_ppo().rebuild(env_params={"gravity": 3.0}), 32, init=policy, sweep={"learning_rate": [0, 0.1]}
    )
    assert_identical(run.policy(0).params, policy.params)
    assert run.policy(1).normalizer.count == policy.normalizer.count + 32


def test_a_policy_gives_a_target_network_too_and_a_run_gives_its_critics():
    algo = jaxrl.td3(Clock(True), **REPLAY)
    run = train(algo, 64, eval_episodes=1)
    types = jax.eval_shape(algo.init, jax.random.key(0))
    for source, parts in (run.policy(), ["actor", "target_actor"]), (run, sorted(types.params)):
        assert sorted({name.split(".")[2] for name in WarmStart.of(source).fit(algo, types)}) == parts


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: train(small_ppo().rebuild(activation="relu"), init=trained()), "torso.activation=tanh"),
        (lambda: train(jaxrl.ppo("Acrobot-v1", **SMALL), init=trained().policy()), "observation_space.shape"),
        (
            lambda: train(small_ppo().rebuild(normalize_observations=False), init=trained()),
            "normalize_observations=True",
        ),
        (lambda: train(init=3), "must be a policy"),
        (lambda: train(eval_env="Acrobot-v1"), "but Acrobot-v1 needs"),
        (lambda: train(select_by="success"), "Unknown metric for select_by"),
        (lambda: jaxrl.a2c(Spy(), info_metrics={"lst": "last"}), "Did you mean 'last'"),
        (lambda: jaxrl.a2c(Spy(), info_metrics={"last": "first"}), "Choose from"),
        (lambda: jaxrl.a2c(Spy(), info_metrics={"pair": "last"}), "one number"),
        (lambda: jaxrl.a2c(Clock(), critic_only=["secret"]), "Dict observation"),
        (lambda: jaxrl.a2c(secretive(False), critic_only=["secrets"]), "Did you mean 'secret'"),
        (lambda: jaxrl.a2c(secretive(False), critic_only=["secret", "time"]), "at least one"),
        (
            lambda: jaxrl.a2c(secretive(False), critic_only="secret", recurrent=True, shared_torso=True),
            "pass on",
        ),
        (lambda: jaxrl.dqn(secretive(False), critic_only=["secret"]), "dqn has none"),
        (lambda: jaxrl.a2c(Clock(), num_envs=lambda steps: 4), "static"),
        (lambda: trained().evaluate(sweep={"gamma": [0.5]}), "Unknown setting to sweep"),
    ],
)
def test_mistakes_are_named(attempt, cause):
    with pytest.raises(ConfigError, match=cause):
        attempt()
