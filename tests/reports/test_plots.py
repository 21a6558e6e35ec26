import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

import jaxrl
from jaxrl.reports import markup, tables
from jaxrl.reports.statistics import estimate
from tests.reports.common import STEPS, height, make_run

SWEEP = {"learning_rate": [1e-4, 1e-3], "env_params.g": [5.0, 10.0]}


def labels(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def curves_of(members):
    return height(np.array(members)[:, None], STEPS)


def test_each_setting_gets_its_interquartile_mean_and_band():
    figure = make_run({"hidden_sizes": [[8], [8, 8]], "target_kl": [None]}, seeds=8).plot()
    assert labels(figure) == ["hidden_sizes=(8,), target_kl=none", "hidden_sizes=(8, 8), target_kl=none"]
    (ax,) = figure.axes
    for line, band, members in zip(ax.lines, ax.collections, (range(8), range(8, 16)), strict=True):
        np.testing.assert_array_equal(line.get_xdata(), STEPS)
        np.testing.assert_allclose(line.get_ydata(), stats.trim_mean(curves_of(members), 0.25))
        edge, expected = band.get_paths()[0].vertices[:, 1], estimate(curves_of(members))
        np.testing.assert_allclose([edge.min(), edge.max()], [expected.low[0], expected.high[-1]])


def test_by_pools_the_other_settings():
    run = make_run(SWEEP, seeds=2)
    figure = run.plot("kl", by="g")
    assert labels(figure) == ["env_params.g=5", "env_params.g=10"]
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_ydata(), -stats.trim_mean(curves_of([0, 1, 4, 5]), 0.25)
    )
    assert labels(run.plot(by=[])) == ["ppo"]


def test_members_with_other_steps_or_gaps_are_interpolated_but_never_extended():
    run = make_run(seeds=2)
    second = run.curves["member"] == 1
    run.curves.loc[second, "env_steps"] += 50
    run.curves.loc[second, "episode_return"] = height(1, STEPS + 50)
    run.curves.loc[3, "episode_return"] = np.nan
    steps, values = run.plot().axes[0].lines[0].get_data()
    np.testing.assert_allclose(values, np.r_[height(0, 100), steps[1:-1] / 100 + 0.5, height(1, 1050)])


def test_a_member_in_the_middle_of_a_long_episode_still_counts_at_the_end():
    run = make_run(seeds=2)
    run.curves.loc[[18, 19], "episode_return"] = np.nan
    assert run.plot().axes[0].lines[0].get_ydata()[-1] == (height(0, 1000) + height(1, 800)) / 2


def test_failures_are_named_and_a_few_survivors_do_not_carry_the_line():
    run = make_run(seeds=4)
    for member in run.members[:3]:
        member.update({"failure": {"step": 600, "quantity": "reward"}, "return": None})
    run.curves = run.curves.query("member == 3 or env_steps <= 500")
    figure = run.plot()
    assert labels(figure) == ["ppo (3 of 4 failed)"]
    assert figure.axes[0].lines[0].get_xdata().max() == 500
    assert run.scores().loc[0, ["members", "failed", "iqm"]].tolist() == [4, 3, height(3, 2000)]


def test_smoothing_is_a_centred_moving_average():
    run = make_run(seeds=1)
    run.curves["episode_return"] = [0, 0, 0, 3, 0, 0, 0, 0, 0, 6.0]
    np.testing.assert_allclose(
        run.plot(smooth=3).axes[0].lines[0].get_ydata(), [0, 0, 1, 1, 1, 0, 0, 0, 2, 3]
    )


def test_periodic_evaluations_can_be_drawn():
    run = make_run(seeds=2)
    for index, member in enumerate(run.members):
        member["evaluations"] = [[500, 2.0 * index], [1000, 10.0 * index]]
    np.testing.assert_allclose(
        run.plot("evaluation_return").axes[0].lines[0].get_xydata(), [[500, 1], [1000, 5]]
    )


def test_of_many_settings_the_best_ten_are_named():
    figure = make_run({"tau": list(range(25))}, seeds=1).plot()
    assert labels(figure) == [*(f"tau={value}" for value in range(15, 25)), "15 others"]


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ({}, {"algorithm": "a2c"}, ["ppo", "a2c"]),
        ({}, {"env": "Acrobot-v1"}, ["ppo on CartPole-v1", "ppo on Acrobot-v1"]),
        ({"gsde": True, "seed": 0}, {"gsde": False, "seed": 8}, ["ppo, gsde=True", "ppo, gsde=False"]),
        ({"path": Path("a/old")}, {"path": Path("a/new")}, ["old", "new"]),
        ({}, {}, ["ppo (1)", "ppo (2)"]),
        ({}, {"algorithm": "a2c", "sweep": {"tau": [1, 2]}}, ["ppo", "a2c, tau=1", "a2c, tau=2"]),
    ],
)
def test_compared_runs_are_told_apart(first, second, names):
    assert labels(jaxrl.plot(make_run(**first), make_run(**second))) == names


def test_it_draws_on_given_axes_beside_what_is_there():
    ax = Figure().add_subplot()
    ax.axhline(475, label="solved")
    assert jaxrl.plot([make_run()], ax=ax) is ax.figure
    assert labels(ax.figure) == ["solved", "ppo"]


def test_names_stay_text_in_figures_and_csv(tmp_path):
    # Read as mathtext, the first of these fails to draw.
    names = [r"$\nosuch{$", "_hidden", "=1+1"]
    run = make_run(env=names[0])
    run.curves[names[0]] = run.curves["kl"]
    runs = dict.fromkeys(names, run)
    figure = jaxrl.plot(runs, metric=names[0], out=tmp_path / "a.png")
    assert labels(figure) == names
    for file in (tmp_path / "a.png", io.BytesIO(figure._repr_png_())):
        with Image.open(file) as image:
            assert image.format == "PNG"

    jaxrl.plot(runs, out=tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert table["label"].unique().tolist() == [*names[:2], "'=1+1"]
    np.testing.assert_allclose(table["iqm"][:10], stats.trim_mean(curves_of(range(4)), 0.25))


def test_escaped_column_names_come_back_and_negative_numbers_are_untouched(tmp_path):
    table = pd.DataFrame({"=a": [-1.5], "'b": [2], "@c": [3], "d": [4]})
    text = markup.to_csv(table)
    assert text == "'=a,''b,'@c,d\n-1.5,2,3,4\n"
    (tmp_path / "a.csv").write_text(text)
    pd.testing.assert_frame_equal(tables.read_csv(tmp_path / "a.csv"), table)


def test_scores_has_a_row_for_each_setting():
    run = make_run(SWEEP, seeds=5)
    scores = run.scores()
    assert scores[list(SWEEP)].to_numpy().tolist() == [[1e-4, 5], [1e-4, 10], [1e-3, 5], [1e-3, 10]]
    np.testing.assert_allclose(scores["iqm"], stats.trim_mean(run.returns.reshape(4, 5), 0.25, axis=1))
    assert (scores["low"] < scores["iqm"]).all() and (scores["iqm"] < scores["high"]).all()
    assert run.scores(by="learning_rate")["members"].tolist() == [10, 10]


def test_a_notebook_shows_the_scores_with_names_as_text():
    name = "<i>&"
    page = make_run({name: [name, "plain"]}, algorithm=name, env=name, note=name)._repr_html_()
    assert name not in page and page.count("&lt;i&gt;&amp;") == 5
    assert "<td>22.5</td>" in page
    assert "best 20 of 30" in make_run({"tau": list(range(30))})._repr_html_()


def test_an_unfinished_run_can_be_shown_and_drawn():
    run = make_run()
    for member in run.members:
        member["return"] = None
    assert "nan" not in run._repr_html_().lower()
    assert len(run.plot().axes[0].lines) == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"metric": "episode_retrun"}, "Did you mean 'episode_return'"),
        ({"metric": "evaluation_return"}, "eval_every"),
        ({"by": "gamma"}, "Unknown swept setting 'gamma'"),
        ({"by": 3}, "by must name"),
        ({"smooth": 0}, "smooth must be at least 1"),
        ({"out": "summary.json"}, "must end in"),
        ({"ax": [1, 2]}, "one Matplotlib Axes"),
    ],
)
def test_bad_options_are_named(options, complaint):
    with pytest.raises(jaxrl.ConfigError, match=complaint):
        make_run(SWEEP).plot(**options)


def test_there_must_be_something_to_draw():
    for runs in ((), ("runs/a",), ({},)):
        with pytest.raises(jaxrl.ConfigError, match="plot takes runs"):
            jaxrl.plot(*runs)
    run = make_run()
    run.curves["episode_return"] = np.nan
    with pytest.raises(jaxrl.ConfigError, match="more steps"):
        run.plot()
