import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS, sharing
from jaxrl.envs.make import make_env
from jaxrl.jaxprs import operations


@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_built_in_algorithm_reads_a_traced_value_as_it_is_built(name):
    def build(**values):
        env = "CartPole-v1" if name in ("dqn", "pqn") else "Pendulum-v1"
        return ALGORITHMS[name](env, preset=False, hidden_sizes=(4,), **values)

    def program(algo):
        return list(
            operations(jax.make_jaxpr(lambda key: algo.update(algo.init(key)))(jax.random.key(0)).jaxpr)
        )

    first = build()
    values = {key: 0.9 * value + 0.001 for key, value in first.init.values.items()}
    shared = build(**values)
    sharing._SHARED.clear()
    fresh = build(**values)
    assert first.update is shared.update is not fresh.update
    assert program(shared) == program(fresh)


def test_each_keeps_its_own_values_and_static_settings_are_never_shared():
    algos = [jaxrl.a2c("CartPole-v1", hidden_sizes=(4,), gamma=gamma) for gamma in (0.5, 0.25)]
    assert [jax.jit(algo.init)(jax.random.key(0)).settings.gamma for algo in algos] == [0.5, 0.25]
    for change in ({"hidden_sizes": (5,)}, {"max_grad_norm": None}, {"env_params": {"gravity": 1.0}}):
        assert algos[0].rebuild(**change).update is not algos[0].update


def test_what_is_built_under_jit_is_not_kept():
    def first_step(rate):
        algo = jaxrl.a2c("Acrobot-v1", hidden_sizes=(3,), learning_rate=rate)
        return algo.init(jax.random.key(0)).settings.learning_rate

    with jax.checking_leaks():
        assert jax.jit(first_step)(0.5) == np.float32(0.5)
    assert make_env("Acrobot-v1") is make_env("Acrobot-v1")
