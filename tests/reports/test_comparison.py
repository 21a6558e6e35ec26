import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxrl
from jaxrl import cli
from jaxrl.reports import aggregates
from tests.reports.common import make_run


def scored(scores, **options):
    run = make_run(seeds=len(scores), **options)
    for member, score in zip(run.members, scores, strict=True):
        member |= {"return": score, "failure": None if score is not None else {"step": 1}}
    return run


@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 9))
def test_the_aggregates_are_scipys(seed, tasks, seeds):
    random = np.random.default_rng(seed)
    first, second = random.integers(6, size=(2, tasks, seeds)) / 5
    one, other = (aggregates.resample(list(x), random) for x in (first, second))
    assert aggregates.interquartile_mean(one).value == pytest.approx(stats.trim_mean(first.ravel(), 0.25))
    assert aggregates.profile(one, np.array([0.4])).value == pytest.approx([(first > 0.4).mean()])
    wins = np.mean([stats.mannwhitneyu(x, y).statistic for x, y in zip(first, second, strict=True)])
    assert aggregates.improvement(one, other).value == pytest.approx(wins / seeds**2)


def test_the_interval_is_scipys_bootstrap_within_each_task():
    scores = list(np.random.default_rng(0).normal([[0], [1], [5]], 0.5, (3, 8)))
    ours = aggregates.interquartile_mean(aggregates.resample(scores, np.random.default_rng(1)))

    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    low, high = stats.bootstrap(scores, iqm, method="percentile", random_state=2).confidence_interval
    assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_a_task_with_more_seeds_counts_no_more():
    sample = aggregates.resample([np.zeros(2), np.ones(30)], np.random.default_rng(0))
    assert aggregates.interquartile_mean(sample).value == pytest.approx(0.5)


def test_tables_and_figures_over_tasks(tmp_path):
    name = "=a_b & $c$ | [d]"
    runs = {
        name: [scored([10, 20], env="A"), scored([-5, None], env="B")],
        "other": [scored([0, 5], env="A"), scored([-3, -1], env="B")],
    }
    comparison = jaxrl.compare(runs)
    table = comparison.table(tmp_path / "table.csv")
    # Normalised, they are [0.5, 1], [0, 0] and [0, 0.25], [0.5, 1].
    assert table[["A", "B", "iqm", "failed"]].values.tolist() == [[15, -5, 0.25, 1], [2.5, -2, 0.375, 0]]
    assert pd.read_csv(tmp_path / "table.csv")["method"][0] == f"'{name}"
    assert r"| =a_b \& \$c\$ \| \[d\] (1 failed) | 15.0 | -5 | 0.25 (" in comparison.text("md")
    assert r"=a\_b \& \$c\$ \textbar{} {[}d] (1 failed) & 15.0" in comparison.text("tex")
    assert comparison.improvement()["probability"].tolist() == [0.5, 0.5]
    assert jaxrl.compare(runs, ranges={"A": (0, 10), "B": (-5, 5)}).table()["iqm"].tolist() == pytest.approx(
        [0.5, 0.3]
    )
    figure = comparison.plot(out=tmp_path / "figure.svg")
    assert [ax.get_title() for ax in figure.axes] == ["A", "B", "All tasks"]
    assert [[line.get_color() for line in ax.lines] for ax in figure.axes[:2]] == [["C0", "C1"]] * 2
    assert comparison.profile().axes[0].lines[0].get_ydata()[[0, 50, -1]].tolist() == [1, 0.5, 0]


def test_swept_settings_are_methods_and_swept_parameters_are_tasks():
    comparison = jaxrl.compare([make_run({"gamma": [0.5, 1.0], "env_params.g": [1, 2]})])
    assert comparison.methods == ["ppo, gamma=0.5", "ppo, gamma=1"]
    assert comparison.tasks == ["CartPole-v1, g=1", "CartPole-v1, g=2"]
    assert jaxrl.compare({"mine": {"small": make_run(), "large": [make_run()]}}).tasks == ["small", "large"]


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ({"a": make_run(env="A"), "b": make_run(env="B")}, "a has no run on B"),
        ([make_run(), make_run()], "seed 0 twice"),
        ({"a": [make_run(gamma=1), make_run(gamma=0)]}, "differ in gamma"),
        ({"a": "runs/a"}, "takes runs"),
    ],
)
def test_mistakes_are_named(runs, cause):
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.compare(runs)


def test_the_command_writes_every_form(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jaxrl, "load", lambda path: make_run(algorithm=path.parts[0], env=path.name), False)
    assert cli.main(["compare", "ppo/A", "ppo/B", "sac/A", "sac/B", "--out", str(tmp_path)]) == 0
    assert "| Method | A | B |" in capsys.readouterr().out
    assert len(list(tmp_path.iterdir())) == 6
