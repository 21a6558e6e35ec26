"""Lists of configurations, waves of programs, shared programs and evolution."""

import functools
import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli import main
from jaxrl.options.run import RunSettings
from jaxrl.training import config, loop, summary
from jaxrl.training.evolution import Generation, inherit
from jaxrl.training.job import plan
from jaxrl.training.tracing import trace
from tests.toys import Clock
from tests.training.common import SMALL, assert_identical, assert_same_curves, member, small_ppo, train

EVOLVE = jaxrl.Evolve(96, {"learning_rate": (1e-4, 1e-2), "gamma": (0.9, 1.0)}, fraction=0.5)


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles from now on."""
    names = []

    def listen(event, seconds, **facts):
        if event.endswith("backend_compile_duration"):
            names.append(facts.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_list_of_configurations_is_one_program_and_reruns_from_its_file(tmp_path):
    rows = [{"learning_rate": 1e-3, "gravity": 9.8}, {"gravity": 20, "learning_rate": "3e-3"}] * 2
    run = train(sweep=rows, out=tmp_path)
    crossed = train(sweep={"learning_rate": [1e-3, 3e-3], "gravity": [9.8, 20]})
    assert_identical(member(run.state, np.arange(2)), member(crossed.state, np.array([0, 3])))
    assert run.table()["env_params.gravity"].tolist() == [9.8, 20] * 2 and len(run.scores()) == 2
    algo, arguments = config.build(config.read_config(tmp_path / "settings.toml"))
    assert_identical(jaxrl.train(algo, **arguments, progress=False).state, run.state)


def test_in_a_list_only_static_values_and_none_take_programs():
    limits = [None, 0.1, 0.2, None, 0.3]
    rows = [{"target_kl": limit, "num_epochs": 2 + index // 4} for index, limit in enumerate(limits)]
    job = plan(small_ppo(), RunSettings(), rows)
    assert [cohort.indices for cohort in job.cohorts] == [[0, 3], [1, 2], [4]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"sweep": [{"gamma": 0.9}, {"gamma": 0.8, "clip_range": 0.1}]},
            "only one of 0 and 1 has clip_range",
        ),
        ({"sweep": []}, "list of dicts"),
        ({"sweep": [{"gamma": [0.9, 0.8]}]}, "gamma must be a finite number"),
        ({"evolve": EVOLVE}, "at least 2"),
        ({"evolve": EVOLVE, "seeds": 2, "sweep": {"gamma": [0.9]}}, "gamma cannot evolve, as it is swept"),
        ({"evolve": jaxrl.Evolve(96, {"num_envs": (1, 2)}), "seeds": 2}, "as it is static"),
        ({"evolve": jaxrl.Evolve(96, {"gama": (0, 1)}), "seeds": 2}, "Did you mean 'gamma'"),
        ({"evolve": jaxrl.Evolve(96, {"gamma": (1, 0)}), "seeds": 2}, r"must be \(LOW, HIGH\)"),
        ({"evolve": jaxrl.Evolve(96, {"gamma": (0, 2)}), "seeds": 2}, "at most 1"),
        ({"evolve": jaxrl.Evolve(8, {}), "seeds": 2}, "one update can take 32"),
        ({"evolve": jaxrl.Evolve(320, {}), "seeds": 2}, "must be less than steps"),
        ({"evolve": 96, "seeds": 2}, "evolve needs every="),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        train(**arguments)


def test_algorithms_that_differ_only_in_traced_values_compile_nothing_new(compilations):
    def trial(rate, gravity):
        algo = jaxrl.ppo("CartPole-v1", **SMALL, learning_rate=rate, env_params={"gravity": gravity})
        run = train(algo, 64, devices=1)
        jaxrl.evaluate(run.policy(), "CartPole-v1", 4, env_params={"gravity": gravity})
        return run.state

    trial(1e-3, 5.0)
    assert compilations
    compilations.clear()
    state = trial(2e-3, 9.8)
    assert compilations == []
    assert (state.settings.learning_rate, state.collector.env_params.gravity) == (
        np.float32(2e-3),
        np.float32(9.8),
    )


def test_a_value_that_is_built_into_a_program_is_never_served_from_another():
    def built(weight):
        return jaxrl.a2c(Clock(), hidden_sizes=(), loss=lambda d, value, *_: (value, {"weight": weight}))

    assert [train(built(x), 128, devices=1).curves["weight"][0] for x in (1.0, 2.0)] == [1, 2]


def test_the_optuna_example_trains_all_its_trials_as_one_population(monkeypatch):
    runs, real = [], jaxrl.train
    monkeypatch.setattr(jaxrl, "train", lambda *a, **k: runs.append(real(*a, **k)) or runs[-1], False)
    search = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "optuna_search.py"))["search"]
    study = search(small_ppo(), steps=64, rounds=1)
    assert [run.state.env_steps.low.shape for run in runs] == [(64,)]
    assert [trial.value for trial in study.trials] == runs[0].returns.tolist()
    assert [trial.params["learning_rate"] for trial in study.trials] == runs[0].table()[
        "learning_rate"
    ].tolist()


def test_waves_stop_resume_and_extend_as_one_wave_does(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)
    algo = jaxrl.a2c(Clock(), preset=False, num_envs=4, decay_steps=500)
    # So that each program is traced once.
    algo = algo._replace(rebuild=functools.cache(algo.rebuild))
    options = {
        "sweep": {"gamma": [0.5, 0.9], "hidden_sizes": [(), (2,), (3,)]},
        "eval_every": 64,
        "devices": 1,
    }
    whole = {steps: train(algo, steps, **options) for steps in (128, 192)}
    monkeypatch.setattr(summary, "PROGRAMS_AT_ONCE", 1)
    assert_identical(train(algo, 128, **options).state, whole[128].state)

    stopped = train(algo, 128, **options, out=tmp_path, callback=lambda point: point["env_steps"][1] < 64)
    assert stopped.env_steps.tolist() == [128, 64, 0] * 2 and stopped.state[2] is None
    with pytest.raises(jaxrl.ConfigError, match="before its turn"):
        stopped.policy(2)
    for steps, expected in whole.items():
        for run in (
            jaxrl.resume(tmp_path, steps, algo=algo, progress=False, devices=1),
            jaxrl.load(tmp_path, algo=algo),
        ):
            assert_identical(run.state, expected.state)
            assert_identical([run.policy(i) for i in range(6)], [expected.policy(i) for i in range(6)])
            pd.testing.assert_frame_equal(run.table(), expected.table())
            pd.testing.assert_frame_equal(run.evaluations, expected.evaluations)
            assert_same_curves(run, expected)
    named = jaxrl.load(tmp_path).state
    assert named["2.state.learner.key"].tolist() == jax.random.key_data(run.state[2].learner.key).tolist()


@given(st.integers(0, 1000), st.floats(0.01, 0.5))
def test_only_the_worst_copy_only_the_best_of_their_own_population(seed, fraction):
    evolve, random = jaxrl.Evolve(1, EVOLVE.ranges, fraction), np.random.default_rng(seed)
    values = np.array([list(evolve.draw(index).values()) for index in range(16)])
    last = Generation(np.arange(16), np.zeros(16), values, np.ones((16, 2)))
    scores = random.normal(size=16)
    totals = 1 + np.stack([3 * scores, np.full(16, 3)], 1)
    totals[0], totals[8] = np.nan, 1
    new = evolve.next_generation(last, totals, 8, (seed,))
    count = max(int(fraction * 7), 1)
    for population in range(1, 8), range(9, 16):
        ranked = sorted(population, key=scores.__getitem__)
        assert {index for index in population if new.parents[index] != index} == set(ranked[:count])
        assert set(new.parents[ranked[:count]]) <= set(ranked[-count:])
    assert new.parents[[0, 8]].tolist() == [0, 8]
    copied = new.parents != np.arange(16)
    assert (new.values[~copied] == values[~copied]).all()
    for child, parent in zip(new.values[copied], values[new.parents[copied]], strict=True):
        assert np.isclose(child[0], np.clip(parent[0] * 100 ** np.array([-0.1, 0.1]), 1e-4, 1e-2)).any()
        assert np.isclose(child[1], np.clip(parent[1] + np.array([-0.01, 0.01]), 0.9, 1)).any()


def test_evolution_copies_weights_records_ancestry_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)
    options = {"seeds": 4, "evolve": EVOLVE}
    unbroken = train(**options)
    train(**options, out=tmp_path, callback=lambda point: point["env_steps"].max() < 192)
    assert main(["resume", str(tmp_path), "--quiet"]) == 0
    run = jaxrl.load(tmp_path)
    assert_identical(run.state, unbroken.state)
    pd.testing.assert_frame_equal(run.ancestry, unbroken.ancestry)
    assert run.ancestry["env_steps"].tolist() == [0, 96, 192, 288] * 4
    assert np.float32(run.table()["learning_rate"]).tolist() == run.state.settings.learning_rate.tolist()
    assert config.build(config.read_config(tmp_path / "settings.toml"))[1]["evolve"]["every"] == 96

    # One step past a selection there has been no further update.
    algo = small_ppo().rebuild(decay_steps=320)
    before, after = (
        train(algo, 192, callback=lambda point: point["env_steps"].max() < 96, **options),
        train(algo, 97, **options),
    )
    parents = after.ancestry.query("env_steps == 96")["parent"].to_numpy()
    assert (parents != np.arange(4)).any()
    old, new = (
        (x.params, x.learner.optimizer_state, x.collector.observation_moments)
        for x in (before.state, after.state)
    )
    assert_identical(new, member(old, parents))
    assert_identical(*((x.state.learner.key, x.state.collector.env_state) for x in (after, before)))
    curves = before.curves.dropna()
    means = curves.eval("total = episode_return * episodes").groupby("member")[["total", "episodes"]].sum()
    np.testing.assert_allclose(
        after.ancestry["score"].dropna(), means["total"] / means["episodes"], rtol=1e-5
    )


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_s_state_can_be_inherited(name):
    algo = ALGORITHMS[name](Clock(continuous=name in ("ddpg", "td3", "sac")), hidden_sizes=())
    job = plan(algo, RunSettings(seeds=2), None, evolve=jaxrl.Evolve(10**5, {"gamma": (0.5, 1)}))
    carry = jax.tree.map(lambda x: x.update(shape=(2, *x.shape)), trace(job.cohorts[0]).carry)
    inherited = jax.eval_shape(inherit, carry, np.int32([0, 0]), {"gamma": np.float32([1, 1])})
    assert jax.tree.map(lambda x: (x.shape, x.dtype), inherited) == jax.tree.map(
        lambda x: (x.shape, x.dtype), carry
    )
