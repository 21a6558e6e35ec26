"""The variants in `examples/` are short, use public names alone, learn, and get all that `train` offers."""

import functools
import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import learners, testing
from tests.toys import Clock, assert_close
from tests.training.common import assert_identical, train

FOLDER = Path(__file__).parents[1] / "examples"
MOST_LINES = {"kl_ppo": 30, "rnd": 40, "droq": 20, "tqc": 50, "expected_sarsa": 60, "optuna_search": 40}
ROLLOUTS = {"num_envs": 8, "num_steps": 8, "learning_rate": 3e-3}
REPLAY = {"num_envs": 8, "batch_size": 16, "learning_starts": 16, "learning_rate": 3e-3, "tau": 0.05}
REPLAY |= {"hidden_sizes": (32,), "entropy_coefficient": 0.05, "buffer_size": 4000}
# Each one's settings, and the sweep that it is trained with.
CASES = {
    "kl_ppo": (ROLLOUTS | {"hidden_sizes": (16,)}, {"kl_goal": [0.003, 0.03]}),
    "rnd": (ROLLOUTS | {"hidden_sizes": (16,)}, {"curiosity": [0.01, 0.1]}),
    "droq": (
        REPLAY | {"num_envs": 20, "gradient_steps": 2, "policy_delay": 2},
        {"learning_rate": [3e-3, 5e-3]},
    ),
    "tqc": (REPLAY | {"num_quantiles": 5, "dropped": 1, "num_critics": 2}, {"huber_delta": [0.5, 1.0]}),
    "expected_sarsa": (ROLLOUTS, {"learning_rate": [2e-3, 3e-3]}),
}


@functools.cache
def example(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_it_is_short_and_uses_public_names(path):
    text = path.read_text()
    assert len(text.splitlines()) <= MOST_LINES[path.stem]
    assert (
        "from jaxrl." not in text and "import jaxrl." not in text and not re.search(r"\._(?!replace)", text)
    )
    assert set(re.findall(r"jaxrl\.(\w+)", text)) <= set(jaxrl.__all__)
    for package, name in re.findall(r"\b(collectors|envs|learners|networks|ops)\.(\w+)", text):
        assert name in getattr(jaxrl, package).__all__


@pytest.mark.parametrize("name", CASES)
def test_it_learns_in_a_sweep_and_resumes_exactly(name, tmp_path):
    (settings, sweep), continuous = CASES[name], name in ("droq", "tqc")
    steps, probe = 4000 if continuous else 8000, testing.Probe(continuous=continuous)
    bandit = probe.default_params.replace(**testing.probes.probe_params("bandit"))
    algo = example(name)[name](probe, env_params=bandit, decay_steps=steps, **settings)
    options = {"sweep": sweep, "eval_episodes": 32, "devices": 1}
    train(algo, steps // 2, out=tmp_path, **options)
    resumed = jaxrl.resume(tmp_path, steps, algo=algo, progress=False, devices=1)
    assert_identical(resumed.state, train(algo, steps, **options).state)
    assert any((leaf[0] != leaf[1]).any() for leaf in jax.tree.leaves(resumed.state.params))
    for member in (0, 1):
        for index, room in enumerate(testing.PROBES["bandit"]):
            action = resumed.policy(member)(testing.probes.observation_of(index))
            width = testing.probes.HIGH - testing.probes.LOW
            assert np.all(abs(action - np.array(room.aim)) < 0.15 * width) if continuous else action == index


def test_the_new_algorithm_conforms():
    def value(algo, state, observation):
        policy, values = algo.policy(state).network.apply(state.params, observation)
        return policy.probs @ values

    recipe = example("expected_sarsa")["expected_sarsa"]
    passed = testing.check_algorithm(recipe, value=value, steps=10_000, num_envs=8, temperature=0.3)
    assert list(passed) == ["discrete"] and "time_limit_values" in passed["discrete"]


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_kl_penalty_is_exact_and_its_weight_adapts(recurrent):
    sizes = {"num_envs": 2, "num_steps": 4, "num_epochs": 2, "num_minibatches": 1, "hidden_sizes": (4,)}
    algo = example("kl_ppo")["kl_ppo"](Clock(), recurrent=recurrent, **sizes)

    def run(rate):
        state, metrics = algo.update(algo.init(jax.random.key(0), learning_rate=rate))
        return state.learner.beta, metrics["exact_kl"]

    beta, kl = jax.jit(jax.vmap(run))(np.float32([0, 1]))
    assert beta.tolist() == [0.5, 2] and abs(kl[0]) < 1e-6 and kl[1] > 0.015


def test_the_quantile_loss_and_target_are_the_paper_s():
    tqc, random = example("tqc"), np.random.default_rng(0)
    settings = tqc["TQCSettings"](num_critics=2, num_quantiles=3, dropped=1)
    atoms, quantiles = np.float32(2 * random.normal(size=(2, 3))), np.float32(random.normal(size=3))
    kept = sorted(atoms.ravel())[:4]
    assert_close(tqc["truncated"](jnp.asarray(atoms), settings), np.array(kept))
    terms = [
        abs((2 * m + 1) / 6 - (y < q)) * ((y - q) ** 2 / 2 if abs(y - q) < 1 else abs(y - q) - 0.5)
        for m, q in enumerate(quantiles)
        for y in kept
    ]
    sample = learners.TargetSample(None, None, jnp.array(kept))
    assert_close(tqc["quantile_loss"](None, jnp.asarray(quantiles), sample, settings)[0], np.mean(terms))
