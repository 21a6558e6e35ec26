import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ops
from tests.toys import assert_close

select = jax.jit(lambda scores, percentile: ops.select_elites(scores, percentile=percentile))


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=11), st.integers(0, 100))
def test_elites_reach_numpy_s_percentile_and_beat_the_worst(scores, percentile):
    padded = np.float32([np.nan] * (11 - len(scores)) + scores)
    expected = (padded >= np.percentile(scores, percentile) - 1e-9) & (padded > min(scores))
    np.testing.assert_array_equal(select(padded, percentile), expected)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 0, 0, 0, 0], [0, 0, 0, 0, 0]),
        ([0, 0, 0, 0, 1], [0, 0, 0, 0, 1]),
        ([9, 9, 9, 9, 1], [1, 1, 1, 1, 0]),
        ([-np.inf, -np.inf, -np.inf, 2, np.inf], [0, 0, 0, 1, 1]),
        ([np.nan] * 5, [0, 0, 0, 0, 0]),
    ],
)
def test_ties_and_infinities(scores, expected):
    np.testing.assert_array_equal(select(np.float32(scores), 70), np.bool(expected))


METHOD = ops.cross_entropy_method(percentile=50, initial_std=7, min_std=0.1, extra_std=2, extra_std_decay=0.5)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([5, 6, 0, 1], (2, 1, 1)), ([0, 6, 0, 0], (3, 0.1, 1)), ([4, 4, 4, 4], (0, 7, 2))],
    ids=["two elites", "one elite", "none"],
)
def test_the_gaussian_is_refitted_to_the_elites(scores, expected):
    state = jax.jit(METHOD.update)(METHOD.init(0), np.float32([1, 3, 50, np.nan]), np.float32(scores))
    assert_close(tuple(state), expected)


def test_candidates_are_independent_and_have_the_spread_and_the_extra_noise():
    method = ops.cross_entropy_method(population=20_000, initial_std=3, extra_std=4)
    candidates = jax.jit(lambda key: method.ask(method.init((1.0, -2.0)), key))(jax.random.key(0))
    assert_close(np.mean(candidates, 1), np.array([1, -2]), atol=0.15)
    assert_close(np.cov(candidates), 25 * np.eye(2), atol=1)


def test_it_optimises_a_function_of_a_pytree_that_has_no_gradient():
    method, best = ops.cross_entropy_method(), {"a": np.array([3.0, -4.0]), "b": np.array(0.5)}

    def score(candidate):
        return -jnp.round(
            100 * (jnp.abs(candidate["a"] - best["a"]).sum() + jnp.abs(candidate["b"] - best["b"]))
        )

    def generation(state, key):
        candidates = method.ask(state, key)
        return method.update(state, candidates, jax.vmap(score)(candidates)), None

    start = {"a": np.zeros(2), "b": 0}
    state, _ = jax.jit(lambda key: jax.lax.scan(generation, method.init(start), jax.random.split(key, 100)))(
        jax.random.key(0)
    )
    assert_close(state.mean, best, atol=0.02)
