import functools
import math

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl import ops

# A fair shuffle fails any one of these tests once in a million seeds.
LEVEL = 1e-6


@functools.cache
def orders(size, count):
    return np.asarray(jax.jit(ops.permutation, static_argnums=(1, 2))(jax.random.key(0), size, (count,)))


@pytest.mark.parametrize("size", [1, 2, 3, 17, 255, 257, 1000, 4096, 65_537])
def test_every_index_appears_once(size):
    np.testing.assert_array_equal(np.sort(orders(size, 3)), np.tile(np.arange(size), (3, 1)))


@pytest.mark.parametrize("size", [3, 4, 5, 6])
def test_all_orders_of_a_few_items_are_as_likely(size):
    _, counts = np.unique(orders(size, 50_000) @ size ** np.arange(size), return_counts=True)
    assert len(counts) == math.factorial(size)
    assert stats.chisquare(counts).pvalue > LEVEL


@pytest.mark.parametrize("size", [60, 256, 300])
def test_every_index_is_as_likely_in_every_place(size):
    counts = np.bincount((orders(size, 8000) + size * np.arange(size)).ravel(), minlength=size**2)
    # Rows and columns both have fixed sums.
    statistic = stats.chisquare(counts).statistic * (size - 1) / size
    assert stats.chi2.sf(statistic, (size - 1) ** 2) > LEVEL


@pytest.mark.parametrize("size", [60, 256, 300])
@pytest.mark.parametrize("gap", [1, 2, 8, 16, 32])
def test_neighbours_do_not_stay_together(size, gap):
    places = np.argsort(orders(size, 8000))
    distances = (places[:, gap] - places[:, 0]) % size
    assert stats.chisquare(np.bincount(distances, minlength=size)[1:]).pvalue > LEVEL


@pytest.mark.parametrize("size", [60, 256, 300])
def test_a_minibatch_holds_a_fair_share_of_a_block_and_of_a_stride(size):
    first = orders(size, 8000)[:, : size // 4]
    variance = stats.hypergeom(size, size // 4, size // 4).var()
    for members in (first < size // 4, first % 4 == 0):
        # The estimate's standard error is 1.6%.
        assert members.sum(1).var() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize("num_minibatches", [1, 4])
def test_each_epoch_uses_every_index_once(num_minibatches):
    draw = functools.partial(ops.minibatch_indices, size=20, num_epochs=3, num_minibatches=num_minibatches)
    indices = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0))))
    assert indices.shape == (2, 3 * num_minibatches, 20 // num_minibatches)
    epochs = indices.reshape(6, 20)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(20), (6, 1)))
    assert len(np.unique(epochs, axis=0)) == (6 if num_minibatches > 1 else 1)


def test_nothing_is_sorted():
    assert "sort" not in str(jax.make_jaxpr(lambda key: ops.permutation(key, 1000))(jax.random.key(0)))
