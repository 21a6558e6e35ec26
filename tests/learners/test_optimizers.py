import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl import ConfigError, ops
from jaxrl.learners import Optimizer, OptimizerSettings
from jaxrl.learners.optimizers import adam, clip_norm, rate_at
from tests.toys import assert_close

PARAMS = {"a": np.float32(1), "b": np.float32([2, 3])}


def descend(optimizer, rows, *, steps=0, stop=None, **settings):
    """Steps on a loss whose gradient is the row: its first entry for "a", and the rest for "b"."""
    descent, settings = Optimizer(optimizer), OptimizerSettings(**settings).traced()

    def loss(params, row):
        return params["a"] * row[0] + params["b"] @ row[1:], {"first": row[0]}

    def run(params, minibatches):
        state = descent.init(params, settings)
        return descent.descend(loss, params, state, minibatches, settings, ops.Counter.of(steps), stop)

    return jax.jit(run)(PARAMS, np.float32(rows)[:, None])


@pytest.mark.parametrize(
    ("gradient", "limit", "expected"),
    [((3, 4), 1, (0.6, 0.8)), ((3, 4), 6, (3, 4)), ((3, 4), None, (3, 4)), ((0, 0), 1, (0, 0))],
)
def test_the_norm_is_clipped_and_not_the_elements(gradient, limit, expected):
    assert_close(clip_norm(tuple(map(jnp.float32, gradient)), limit), expected)


@pytest.mark.parametrize(("steps", "rate"), [(0, 2), (2**32, 1.1), (2**33, 0.2), (2**40, 0.2)])
def test_the_rate_falls_in_a_line_to_a_floor(steps, rate):
    settings = OptimizerSettings(learning_rate=2, decay_steps=2**33, final_rate_fraction=0.1).traced()
    assert_close(rate_at(settings, ops.Counter.of(steps)), rate)
    assert_close(rate_at(OptimizerSettings(learning_rate=2).traced(), ops.Counter.of(steps)), 2)


def test_a_function_of_the_rate_gets_the_schedule_and_the_clipping():
    schedule = {"learning_rate": 2, "decay_steps": 100, "final_rate_fraction": 0.5}
    params, _, _ = descend(optax.sgd, [[3, 4, 0]], steps=50, max_grad_norm=1, **schedule)
    assert_close(params, {"a": 1 - 1.5 * 0.6, "b": np.array([2 - 1.5 * 0.8, 3])})


def test_flat_adam_equals_optax_s():
    rows = np.float32(np.random.default_rng(0).normal(size=(5, 3)))
    plain, expected = optax.adam(0.1, eps=1e-5), PARAMS
    state = plain.init(expected)
    for row in rows:
        updates, state = jax.jit(plain.update)({"a": row[0], "b": row[1:]}, state)
        expected = jax.tree.map(np.add, expected, updates)
    assert_close(descend(adam, rows, learning_rate=0.1, max_grad_norm=None)[0], expected)


def test_an_optimizer_sees_the_parameters_by_name():
    decay = optax.add_decayed_weights(-0.5, mask={"a": False, "b": True})
    assert_close(descend(decay, [[0, 0, 0]])[0], {"a": 1, "b": np.array([1, 1.5])})


def test_after_a_stop_nothing_moves_and_nothing_is_averaged():
    rows = [[1, 0, 0], [2, 0, 0], [9, 0, 0], [1, 0, 0]]
    stopped = descend(adam, rows, learning_rate=0.1, stop=lambda metrics: metrics["first"] > 5)
    assert_close(stopped[:2], descend(adam, rows[:2], learning_rate=0.1)[:2])
    assert_close(stopped[2]["first"], 4)


@pytest.mark.parametrize("optimizer", ["adam", lambda rate: rate])
def test_what_is_not_an_optimizer_is_refused(optimizer):
    with pytest.raises(ConfigError, match="optimizer= must be"):
        Optimizer(optimizer)


def test_a_function_that_takes_no_rate_is_refused():
    with pytest.raises(ConfigError, match="optimizer= must be"):
        Optimizer(lambda: optax.adam(1e-3))
