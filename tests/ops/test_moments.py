import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import ops
from tests.toys import assert_close

update = jax.jit(ops.update_moments)


@given(st.integers(0, 2**32 - 1), st.lists(st.booleans(), min_size=1, max_size=8), st.floats(-100, 100))
def test_merged_batches_have_the_moments_of_all_their_samples(seed, are_large, centre):
    random = np.random.default_rng(seed)
    shapes = [(4, 5, 2) if large else (1, 2) for large in are_large]
    batches = [np.float32(random.normal(centre + drift, 3, shape)) for drift, shape in enumerate(shapes)]
    moments = ops.init_moments((2,))
    for batch in batches:
        moments = update(moments, batch)
    samples = np.concatenate([batch.reshape(-1, 2) for batch in batches], dtype=np.float64)
    assert_close(moments, ops.Moments(samples.mean(0), samples.var(0), len(samples)), 1e-4, 1e-4)


@pytest.mark.parametrize("batches", [1, 3])
def test_a_large_mean_does_not_swamp_the_variance(batches):
    moments = ops.init_moments()
    for batch in np.split(np.float32([10000, 10001, 10002]), batches):
        moments = update(moments, batch)
    assert float(moments.std) == pytest.approx(0.8165, abs=5e-5)


@pytest.mark.parametrize("constant", [0, 0.1, 10000.1, -3e7])
def test_a_constant_feature_normalises_to_zero(constant):
    samples = np.full(7, constant, np.float32)
    moments = update(update(ops.init_moments(), samples), samples)
    np.testing.assert_array_equal(ops.normalize(moments, samples), 0)


def test_normalize_standardises_and_compresses_or_clips():
    moments = ops.Moments(np.float32([1, 10]), np.float32([4, 0.25]), 5)
    values = np.float32([[3, 9], [-99, 99]])
    assert_close(ops.normalize(moments, values, limit=10), np.array([[1, -2], [-10, 10]]))
    assert_close(ops.normalize(moments, values), np.array([[1, -2], [-50, 50 + 50 * np.log(178 / 50)]]))
    assert_close(ops.normalize(ops.init_moments((2,)), np.float32([3, -4])), np.array([3, -4]))


def test_bytes_do_not_wrap():
    assert_close(update(ops.init_moments(), np.uint8([250, 10])), ops.Moments(130, 14400, 2))


def test_samples_of_another_shape_are_refused():
    with pytest.raises(AssertionError):
        ops.update_moments(ops.init_moments((2,)), np.zeros((2, 3)))
