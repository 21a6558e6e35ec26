import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ops
from tests.toys import assert_close


@jax.jit
def diagonal_step(diagonal, gradient):
    return ops.natural_step(lambda v: diagonal * v, gradient, max_kl=0.01)


@pytest.mark.parametrize(
    ("diagonal", "gradient", "step", "residual"),
    [((2, 8), (2, 8), 0.04472, 0), ((2, 8), (0, 0), 0, 0), ((-1, -1), (2, 8), 0, 1)],
    ids=["known", "no gradient", "negative curvature"],
)
def test_the_step_has_its_known_value_and_is_never_nan(diagonal, gradient, step, residual):
    assert_close(
        diagonal_step(np.float32(diagonal), np.float32(gradient)), (np.full(2, step), residual), 1e-4
    )


def test_a_natural_gradient_step_is_a_fixed_multiple_of_the_solution():
    step, _ = jax.jit(lambda g: ops.natural_step(lambda v: jnp.array([2, 8]) * v, g, step_size=0.5))(
        np.ones(2)
    )
    assert_close(step, np.array([0.25, 0.0625]))


@jax.jit
def search(gains_below, kl_at_one, undefined_above):
    def measure(fraction):
        return jnp.where(fraction > undefined_above, jnp.nan, gains_below - fraction), kl_at_one * fraction**2

    return ops.line_search(measure, max_kl=1.0, shrink=0.5, tries=4)


@given(st.sampled_from([0, 0.125, 0.3, 2]), st.sampled_from([0.5, 4, 20, 100]), st.sampled_from([0.3, 2]))
def test_the_line_search_takes_the_first_fraction_that_improves_within_the_limit(gains_below, kl, undefined):
    fits = [f for f in (1, 0.5, 0.25, 0.125) if f < gains_below and kl * f**2 <= 1 and f <= undefined]
    expected = (fits[0], gains_below - fits[0], kl * fits[0] ** 2) if fits else (0, 0, 0)
    assert_close(tuple(search(*np.float32([gains_below, kl, undefined]))), expected)


@jax.jit
def step_towards(target):
    """A unit Gaussian's mean starts at 1. A full step moves it by sqrt(2 * 0.02) = 0.2."""
    return ops.trust_region_step(
        lambda mean, row: distrax.Normal(mean, 1.0),
        lambda distribution, row: (jnp.square(distribution.mean() - row), {}),
        jnp.ones(()),
        jnp.full(4, target),
        max_kl=0.02,
        damping=0.0,
        line_search_steps=3,
        line_search_shrink=0.5,
    )


def test_a_step_that_overshoots_is_shortened():
    mean, metrics = step_towards(1.04)
    expected = {"step_fraction": 0.25, "kl": 0.00125, "improvement": 0.0015, "expected_improvement": 0.004}
    assert_close((mean, {name: metrics[name] for name in expected}), (1.05, expected), 1e-3)


@pytest.mark.parametrize("target", [1.001, 1.0, np.nan], ids=["failed search", "no gradient", "NaN"])
def test_a_failed_step_leaves_the_parameters_as_they_were(target):
    mean, metrics = step_towards(target)
    assert mean == 1
    assert metrics["step_fraction"] == metrics["kl"] == metrics["improvement"] == 0
