import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.options.run import RunSettings
from jaxrl.storage import checkpoints, migrations, names
from jaxrl.training.job import plan
from jaxrl.training.tracing import trace

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = {"preset": False, "hidden_sizes": ()}
CASES = {
    "ppo": ("ppo", "Pendulum-v1", {"recurrent": True, "shared_torso": True, "gsde": True}),
    "trpo": ("trpo", "CartPole-v1", {}),
    "cem": ("cem", "CartPole-v1", {"memory_size": 2}),
    "cem-parameters": ("cem", "CartPole-v1", {"search": "parameters"}),
    "td3": ("td3", "Pendulum-v1", {}),
    "sac": ("sac", "Pendulum-v1", {}),
    "dqn": ("dqn", "CartPole-v1", {"normalize_observations": False}),
    "pqn": ("pqn", "CartPole-v1", {}),
}


def names_of(case):
    name, env, options = CASES[case]
    job = plan(getattr(jaxrl, name)(env, **SMALL, **options), RunSettings(), None)
    return sorted(names.name_arrays([trace(job.cohorts[0]).carry]))


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_keeps_its_names(case):
    """If the code has moved a part, say where in `names._PLACES`. Only a new part may add to this file."""
    assert names_of(case) == json.loads((FIXTURES / "names.json").read_text())[case]


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("v1/*/")), ids=lambda path: path.name)
def test_every_number_of_an_earlier_checkpoint_reaches_the_state_in_its_order(saved):
    arrays = checkpoints.load_latest(saved / "checkpoints")
    state = jaxrl.load(saved).state
    learner = (state[0] if isinstance(state, list) else state).learner
    loaded = [
        np.ravel(leaf) for leaf in jax.tree.leaves(learner.replace(key=None)) if leaf.dtype == "float32"
    ]
    # Of the first member, and end to end, as a flat vector held them.
    members = len(learner.steps.low)
    everything = np.concatenate([leaf[: len(leaf) // members] for leaf in loaded]).tobytes()
    for name, array in arrays.items():
        if name.startswith("0.state.learner") and array.dtype == np.float32:
            assert array[0].tobytes() in everything, name


def test_a_padded_vector_becomes_its_layers_and_one_of_another_size_does_not():
    shapes = {"0.mu.a": (2, 100, 200), "0.mu.b": (2, 3)}
    vector = np.arange(2 * 23_040.0).reshape(2, -1)
    layers = migrations.checkpoint({"0.mu": vector}, shapes)
    assert layers["0.mu.a"][1, 1, 2] == 23_040 + 202
    assert layers["0.mu.b"].tolist() == vector[:, 20_000:20_003].tolist()
    assert list(migrations.checkpoint({"0.mu": vector[:, 1:]}, shapes)) == ["0.mu"]
