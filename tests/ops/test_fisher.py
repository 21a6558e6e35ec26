import functools

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec
from jaxlib.xla_client import make_cpu_client
from scipy import special

from jaxrl import ops
from jaxrl.execution import shards
from tests.toys import assert_close


@functools.partial(jax.jit, static_argnums=2)
def solve(matrix, b, iterations):
    def matvec(tree):
        product = matrix @ jnp.concatenate([tree["a"], tree["b"].ravel()])
        return {"a": product[:2], "b": product[2:].reshape(2, 2)}

    x = ops.conjugate_gradient(matvec, {"a": b[:2], "b": b[2:].reshape(2, 2)}, iterations=iterations)
    return jnp.concatenate([x["a"], x["b"].ravel()])


@given(st.integers(0, 2**16), st.sampled_from([1e-25, 1.0, 1e25]), st.sampled_from([10, 500]))
def test_conjugate_gradient_equals_a_dense_solve_at_any_scale_and_past_convergence(seed, scale, iterations):
    random = np.random.default_rng(seed)
    root, b = random.normal(size=(6, 6)), random.normal(size=6)
    matrix = root @ root.T + np.eye(6)
    assert_close(
        np.float64(solve(matrix, scale * b, iterations)) / scale, np.linalg.solve(matrix, b), 1e-3, 1e-4
    )


@pytest.mark.parametrize(
    ("matrix", "b", "expected"),
    [(1, 0, 0), (2, 1, 0.5), (-1, 1, 0), (0, 1, 0)],
    ids=["zero b", "exact after one iteration", "negative", "singular"],
)
def test_conjugate_gradient_never_divides_by_zero(matrix, b, expected):
    np.testing.assert_array_equal(solve(matrix * np.eye(6), np.full(6, float(b)), 10), expected)


def categorical(weights, row):
    return distrax.Categorical(logits=jnp.where(jnp.arange(3) < 2, row @ weights, -jnp.inf))


def test_products_over_padded_pieces_and_devices_equal_the_closed_form_with_a_masked_action():
    random = np.random.default_rng(0)
    weights, vector, rows = (np.float32(random.normal(size=(n, 3))) for n in (3, 3, 6151))
    chances = np.pad(special.softmax(np.float64(rows @ weights)[:, :2], axis=1), [(0, 0), (0, 1)])
    moved = rows @ np.float64(vector)
    expected = (
        rows.T @ (chances * (moved - (chances * moved).sum(1, keepdims=True))) / len(rows) + 0.1 * vector
    )

    def product(weights, rows, vector):
        return ops.fisher_product(categorical, weights, rows, damping=0.1)(vector)

    mesh, whole = Mesh(make_cpu_client(num_devices=3).devices(), (shards.AXIS,)), PartitionSpec()
    shared = jax.shard_map(product, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    assert_close(jax.jit(product)(weights, rows, vector), expected, atol=1e-5)
    placed = jax.device_put((weights, rows, vector), jax.sharding.NamedSharding(mesh, whole))
    assert_close(jax.jit(shared)(*placed), expected, atol=1e-5)


@pytest.mark.parametrize(
    "gaussian",
    [lambda *arrays: distrax.Independent(distrax.Normal(*arrays), 1), distrax.MultivariateNormalDiag],
    ids=["Independent", "MultivariateNormalDiag"],
)
def test_a_gaussian_s_fisher_matrix_is_one_over_the_variance_and_two(gaussian):
    def policy(params, row):
        return gaussian(params[0] * row, jnp.exp(params[1]))

    params, rows = (np.float32([3, -1]), np.log(np.float32([0.5, 2]))), np.float32([1, 3])
    product = jax.jit(lambda: ops.fisher_product(policy, params, rows)((jnp.ones(2), jnp.ones(2))))()
    assert_close(product, (np.array([5 / 0.25, 5 / 4]), np.array([2, 2])))


def test_a_product_does_not_run_the_network_again():
    def policy(weights, row):
        return distrax.Categorical(logits=jnp.tanh(row @ weights))

    def linearized(weights, rows):
        programs.append(str(jax.make_jaxpr(ops.fisher_product(policy, weights, rows))(weights)))

    programs = []
    assert "tanh" in str(jax.make_jaxpr(linearized)(np.ones((5, 3)), np.ones((8, 5))))
    assert "dot_general" in programs[0]
    assert "tanh" not in programs[0]
