"""The other tests compile with XLA's optimisations off, to save time. These use what `train` ships with."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

SCRIPT = """
import json, jax, numpy as np, jaxrl

assert jaxrl.compiler_options() or jax.default_backend() == "tpu"
small = {"preset": False, "hidden_sizes": (16,), "decay_steps": 500, "backend": "xla"}
pairs = []
for algo in (
    jaxrl.ppo("Pendulum-v1", num_envs=4, num_steps=16, **small),
    jaxrl.sac("Pendulum-v1", num_envs=4, batch_size=16, learning_starts=16, **small),
):
    run = jaxrl.train(algo, algo.initial_steps + 3 * algo.steps_per_update, seeds=2, progress=False)
    plain = {"xla_backend_optimization_level": 0}
    state = jax.jit(algo.init, compiler_options=plain)(jax.random.key(1))
    update = jax.jit(algo.update, compiler_options=plain)
    for _ in range(3):
        state = update(state)[0]
    trees = jax.tree.map(lambda leaf: leaf[1], run.state.params), state.params
    pairs.append([np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]).tolist() for tree in trees])
print(json.dumps(pairs))
"""


@pytest.mark.slow
def test_train_agrees_with_a_loop_over_update():
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, check=True, stdout=subprocess.PIPE
    )
    for trained, looped in json.loads(result.stdout):
        np.testing.assert_allclose(trained, looped, atol=1e-4)
