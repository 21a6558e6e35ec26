import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import ops
from tests.toys import assert_close


@pytest.mark.parametrize("axes", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_products_keep_their_values(axes):
    # (rows, terms, columns): few terms, a large result, either operand the smaller, and vectors.
    sizes = [(5, 1, 3), (5, 4, 3), (70, 3, 40), (3, 9, 7), (7, 9, 3), (1, 9, 3), (3, 0, 2)]
    random = np.random.default_rng(0)
    pairs = [(random.normal(size=(m, k)), random.normal(size=(k, n))) for m, k, n in sizes]
    operands = [(a if axes[0] else a.T, b.T if axes[1] else b) for a, b in pairs]

    def products(operands):
        return [jax.lax.dot_general(a, b, ((axes[:1], axes[1:]), ((), ()))) for a, b in operands]

    assert_close(jax.jit(ops.with_fast_products(products))(operands), [a @ b for a, b in pairs], atol=1e-5)


def test_a_product_of_few_terms_is_rewritten():
    program = jax.make_jaxpr(ops.with_fast_products(jnp.dot))(np.ones((5, 4)), np.ones((4, 3)))
    assert "dot_general" not in str(program)


def test_batched_and_integer_products_are_left_alone():
    a, b = np.arange(12).reshape(2, 2, 3), np.arange(12).reshape(2, 3, 2)
    products = ops.with_fast_products(lambda a, b: (a[0] @ b[0], (1.0 * a) @ (1.0 * b)))
    exact, batched = jax.jit(products)(a, b)
    assert exact.dtype == np.int32
    assert_close((exact, batched), (a[0] @ b[0], a @ b))


def test_closures_vmap_and_grad_pass_through():
    random = np.random.default_rng(0)
    weights, inputs = random.normal(size=(2, 3, 6)), random.normal(size=(9, 3))

    def run(wrap):
        def outer(weights):
            inner = jax.grad(lambda inputs, weights: jnp.tanh(inputs @ weights).sum(), 1)
            return jnp.sum(wrap(lambda inputs: inner(inputs, weights))(inputs) ** 2)

        return jax.jit(jax.vmap(jax.value_and_grad(outer)))(weights)

    assert_close(run(ops.with_fast_products), run(lambda function: function), 1e-4, 1e-4)


@pytest.mark.parametrize("options", [{}, {"strides": 2, "padding": "VALID"}, {"feature_group_count": 2}])
def test_convolutions_keep_their_gradients_and_get_the_usual_axes(options):
    layer, images = nn.Conv(6, (3, 2), **options), np.random.default_rng(0).normal(size=(5, 7, 8, 4))
    inputs = layer.init(jax.random.key(0), images), images
    gradient = jax.grad(lambda params, images: jnp.sin(layer.apply(params, images)).sum(), (0, 1))
    rewritten = jax.jit(ops.with_fast_products(gradient))
    assert_close(rewritten(*inputs), jax.jit(gradient)(*inputs), 1e-4, 1e-4)
    orders = re.findall(r"dim_numbers = (.*?), window", rewritten.lower(*inputs).as_text())
    assert orders == ["[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"] * 3
