import sys
import time
import types
from unittest import mock

import numpy as np
import pytest

import jaxrl
from jaxrl import caches, cli
from jaxrl.envs.make import make_env
from jaxrl.options.run import RunSettings
from jaxrl.training import kept_traces, tracing
from jaxrl.training.job import plan
from tests.toys import Clock
from tests.training.common import SMALL, small_ppo, train


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "keeps_traces", True)
    monkeypatch.setattr(kept_traces, "_folder", lambda: tmp_path)
    monkeypatch.setattr(kept_traces, "_code", lambda: "one release")
    tracing._TRACED.clear()
    yield tmp_path
    tracing._TRACED.clear()


def key_of(env="CartPole-v1", recipe=jaxrl.ppo, **options):
    cohort = plan(recipe(env, **SMALL | options), RunSettings(), None).cohorts[0]
    return kept_traces.kept_for(cohort.algo, [(name, x.dtype) for name, x in cohort.inputs[1].items()]).key


@pytest.mark.slow
def test_a_kept_program_trains_the_same_with_no_trace_of_its_update(folder, monkeypatch):
    first = train(seeds=2)
    tracing._TRACED.clear()
    with monkeypatch.context() as patch:
        patch.setattr(tracing.TracedAlgorithm, "_update", property(lambda _: pytest.fail("traced again")))
        again = train(seeds=2)
    tracing._TRACED.clear()
    monkeypatch.setattr(caches, "keeps_traces", False)
    plain = train(small_ppo(), seeds=2)
    for run in (first, again):
        np.testing.assert_array_equal(run.returns, plain.returns)
        np.testing.assert_allclose(run.curves["value_loss"], plain.curves["value_loss"], rtol=1e-5)


def test_whatever_changes_a_trace_changes_its_key(folder, monkeypatch):
    keys = [
        key_of(),
        key_of("Acrobot-v1"),
        key_of("CartPole-v1 | frame_stack(2)"),
        key_of(recipe=jaxrl.a2c),
        key_of(activation="relu"),
        key_of(max_grad_norm=None),
        key_of(env_params={"max_steps_in_episode": 9}),
    ]
    assert key_of(learning_rate=0.123) == keys[0]
    monkeypatch.setenv("XLA_FLAGS", "--other")
    keys.append(key_of())
    monkeypatch.setattr(kept_traces, "_code", lambda: "another release")
    keys.append(key_of())
    assert None not in keys
    assert len(set(keys)) == len(keys)


def test_nothing_is_kept_of_a_users_code(folder):
    assert key_of(Clock()) is None
    assert key_of("tests.toys:Clock") is None
    assert key_of(learning_rate=lambda steps: 1e-3) is None
    assert kept_traces.Kept("key").under(env=make_env(Clock())).key is None
    algo = jaxrl.ppo("CartPole-v1")
    assert kept_traces.kept_for(algo, ()).key
    for name in "init", "update", "policy":
        assert kept_traces.kept_for(algo._replace(**{name: lambda state: state}), ()).key is None


def test_only_the_command_as_a_whole_process_keeps_traces(folder, monkeypatch):
    monkeypatch.setattr(caches, "keeps_traces", False)
    monkeypatch.setattr(cli, "gc", mock.Mock())
    monkeypatch.setattr(sys, "argv", ["jaxrl", "list"])
    assert cli.main() == 0 and key_of() is None
    with pytest.raises(SystemExit):
        cli.run()
    assert key_of()


def test_an_edit_to_any_loaded_module_changes_the_digest(tmp_path, monkeypatch):
    file, digest = tmp_path / "library.py", kept_traces._code.__wrapped__
    file.write_text("gravity = 1")
    modules = {"library": types.SimpleNamespace(__file__=str(file))}
    monkeypatch.setattr(kept_traces, "sys", types.SimpleNamespace(modules=modules, version=sys.version))
    # It may have been imported before the edit.
    assert digest() is None
    monkeypatch.setattr("psutil.Process.create_time", lambda _: time.time() + 60)
    before = digest()
    assert before is not None and digest() == before
    file.write_text("gravity = 10")
    assert digest() not in (before, None)


def test_a_damaged_file_is_made_again_and_old_files_go(folder, monkeypatch):
    kept = kept_traces.Kept("key")
    assert [kept.fact(lambda: 1), kept.fact(lambda: 2)] == [1, 1]
    (file,) = folder.iterdir()
    for number, damaged in enumerate([b"", file.read_bytes()[:-5], b"not gzip"], 3):
        file.write_bytes(damaged)
        assert kept.fact(lambda number=number: number) == number
    monkeypatch.setattr(kept_traces, "_MOST_FILES", 2)
    for number in range(4):
        kept.under(number).fact(lambda: 0)
    assert len(list(folder.iterdir())) == 2
