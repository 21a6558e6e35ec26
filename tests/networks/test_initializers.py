import jax
import numpy as np
import pytest

from jaxrl.networks.initializers import orthogonal, orthonormalize
from tests.toys import assert_close


@pytest.mark.parametrize("shape", [(1, 5), (4, 64), (64, 64)])
def test_gram_schmidt_equals_qr_with_a_positive_diagonal(shape):
    rows = np.random.default_rng(0).normal(size=shape)
    q, r = np.linalg.qr(rows.T)
    assert_close(orthonormalize(rows), (q * np.sign(np.diag(r))).T, atol=1e-4)


@pytest.mark.parametrize("shape", [(4, 64), (64, 4), (256, 256), (3, 3, 2, 5)])
def test_weights_are_orthogonal_with_their_gain(shape):
    weights = np.float64(jax.jit(orthogonal(2.0), static_argnums=1)(jax.random.key(0), shape))
    assert weights.shape == shape
    assert_close(np.linalg.svd(weights.reshape(-1, shape[-1]), compute_uv=False).max(), 2)
    assert_close(np.linalg.svd(weights.reshape(-1, shape[-1]), compute_uv=False).min(), 2)


def test_no_direction_is_favoured():
    draw = jax.jit(jax.vmap(lambda key: orthogonal(1.0)(key, (3, 3))))
    weights = np.asarray(draw(jax.random.split(jax.random.key(0), 4000)))
    # Five standard errors.
    assert_close(weights.mean(0), np.zeros((3, 3)), atol=0.046)
    assert_close(np.square(weights).mean(0), np.full((3, 3), 1 / 3), atol=0.024)
