import json
import shutil
import struct
from pathlib import Path

import distrax
import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import jaxrl
from tests.toys import Clock, assert_close
from tests.training.common import SMALL, assert_identical, small_ppo, train

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_saved_run_opens_whole(tmp_path):
    folder = tmp_path / "lr0.001"
    run = train(seeds=2, sweep={"learning_rate": [1e-3, 3e-3]}, out=folder, eval_every=160)
    loaded = jaxrl.load(folder)
    assert_identical(loaded.state, run.state)
    for name in ("curves", "evaluations"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(run, name))
    pd.testing.assert_frame_equal(loaded.table(), run.table())
    assert_identical([loaded.policy(i) for i in range(4)], [run.policy(i) for i in range(4)])
    assert_identical(jaxrl.load_policy(folder / "policy.npz"), run.policy())

    summary = json.loads((folder / "summary.json").read_text())
    assert summary["train_seconds"] > 0 and summary["compile_seconds"] > 0
    assert summary["versions"]["jax"] == jax.__version__ and summary["devices"]
    last = summary["members"][3]
    assert (last["seed"], last["env_steps"], last["return"]) == (1, 320, run.returns[3])
    assert (last["settings"]["learning_rate"], last["settings"]["decay_steps"]) == (3e-3, 320)

    data, losses, tags = next((folder / "tensorboard").iterdir()).read_bytes(), {}, set()
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        tags |= {value.tag for value in event.summary.value}
        losses.update(
            (event.step, value.simple_value) for value in event.summary.value if value.tag == "loss"
        )
    assert losses == pytest.approx(run.curves.groupby("env_steps")["loss"].mean().to_dict(), rel=1e-5)
    assert "evaluation_return/learning_rate=0.003" in tags


class Linear(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return distrax.Categorical(logits=nn.Dense(3)(observation)), nn.Dense(1)(observation)


def test_own_parts_are_passed_back_in(tmp_path):
    settings = {name: value for name, value in SMALL.items() if name != "hidden_sizes"}
    algo = jaxrl.ppo(
        Clock(), **settings, network=Linear(), env_params={"offset": 100.0}, normalize_observations=True
    )
    run = train(algo, out=tmp_path)
    bare = jaxrl.load(tmp_path)
    assert len(bare.curves) == 10 and bare.returns == run.returns
    np.testing.assert_array_equal(
        bare.state["0.state.learner.params.params.Dense_0.kernel"],
        run.state.params["params"]["Dense_0"]["kernel"],
    )
    with pytest.raises(jaxrl.ConfigError, match="network="):
        bare.policy()
    with pytest.raises(jaxrl.ConfigError, match="own network and env"):
        jaxrl.resume(tmp_path, 640)
    for loaded in jaxrl.load(tmp_path, network=Linear()), jaxrl.load(tmp_path, algo=algo):
        assert_identical(loaded.policy(), run.policy())
    assert_close(run.policy().normalizer.mean, np.array([101, 100.5]), atol=0.2)
    assert jaxrl.resume(tmp_path, 640, algo=algo, progress=False).env_steps == 640


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no run summary"),
        ('{"format_ver', "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 99}', "Upgrade"),
    ],
)
def test_a_bad_summary_is_named(text, message, tmp_path):
    if text:
        (tmp_path / "summary.json").write_text(text)
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.load(tmp_path)


def test_a_metric_cannot_smuggle_a_formula_into_the_csv():
    def loss(*arguments):
        total, _ = jaxrl.learners.ppo_loss(*arguments)
        return total, {"=1+1": total}

    with pytest.raises(jaxrl.ConfigError, match="plain name"):
        train(small_ppo().rebuild(loss=loss))


@pytest.mark.parametrize(
    "saved", sorted(FIXTURES.glob("v*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_runs_saved_by_releases_still_open(saved, tmp_path):
    """These folders are never regenerated. See `tests/fixtures/README.md`."""
    expected = json.loads(saved.with_suffix(".json").read_text())
    run = jaxrl.load(shutil.copytree(saved, tmp_path / "run"))
    assert run.returns.tolist() == expected["returns"] and len(run.curves) == expected["curve_rows"]
    assert run.state.env_steps.total().tolist() == run.env_steps.tolist()
    for policy in run.policy(), jaxrl.load_policy(saved / "policy.npz"):
        actions = jax.vmap(lambda x, p=policy: p.step(x, p.initial_memory())[0])(
            np.float32(expected["observations"])
        )
        assert_close(actions, np.array(expected["actions"]), atol=1e-5)
    if expected["resume"]:
        assert (
            jaxrl.resume(run.path, 2 * run.summary["config"]["steps"], progress=False).env_steps
            > run.env_steps
        ).all()


def test_an_algo_takes_what_it_leaves_unsaid_from_a_run_of_an_earlier_release(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1" / "ppo", tmp_path / "run")
    saved = jaxrl.load(folder)
    config, algo = saved.summary["config"], jaxrl.ppo(saved.summary["config"]["env"])
    assert algo.settings["hidden_sizes"] != tuple(config["hidden_sizes"])
    assert_identical(jaxrl.load(folder, algo=algo).state, saved.state)
    with pytest.raises(jaxrl.ConfigError, match="gamma"):
        jaxrl.resume(folder, 2 * config["steps"], algo=algo.rebuild(gamma=0.5))
    resumed = jaxrl.resume(folder, 2 * config["steps"], algo=algo, progress=False)
    assert resumed.members[0]["settings"] == saved.members[0]["settings"]
    assert_identical(jaxrl.load(folder, algo=algo).state, resumed.state)


def test_a_run_of_0_2_goes_on_with_the_transforms_that_it_began_with(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1" / "trpo", tmp_path / "run")
    for steps in 256, 512, 768:
        run = jaxrl.resume(folder, steps, progress=False)
        policy, settings = jaxrl.load(folder).policy(), run.state.settings
        assert (settings.reward_clip, settings.scale_steps) == (10, None)
        assert policy.normalize(np.full(3, 1e6)).tolist() == [10] * 3
        assert policy.action_space.decode(np.ones(1), policy.bounds) == 2
