"""Translated functions give what JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl.execution.kernels.code import Untranslatable
from jaxrl.execution.kernels.rows import map_rows
from tests.execution.kernels.programs import FAMILIES

pytest.importorskip("triton")


def assert_translates(function, batch, rtol=2e-5, atol=1e-6):
    fused, plain = jax.jit(lambda batch: (map_rows(function, batch), jax.vmap(function)(batch)))(batch)
    for (path, one), other in zip(jax.tree.leaves_with_path(fused), jax.tree.leaves(plain), strict=True):
        name = jax.tree_util.keystr(path)
        assert (one.dtype, one.shape) == (other.dtype, other.shape), name
        if one.dtype == np.float32:
            np.testing.assert_allclose(one, other, rtol, atol, err_msg=name)
        else:
            np.testing.assert_array_equal(one, other, err_msg=name)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_primitive_at_its_edges(family):
    function, inputs = FAMILIES[family]
    assert_translates(function, inputs())


# Each takes two float vectors and two integer vectors. Floats stay bounded, so rounding cannot grow.
STEPS = [
    lambda x, y, i, j: (jnp.tanh(x * y + 0.3), i ^ j),
    lambda x, y, i, j: (jnp.where(i > j, x, -y), i * j + 12345),
    lambda x, y, i, j: (jnp.sin(x.sum() + y), i >> (j & 7)),
    lambda x, y, i, j: (x[i % 3], j[::-1] // (i | 1)),
    lambda x, y, i, j: (x.at[i[0] % 3].set(y[1]), jnp.cumsum(j)),
    lambda x, y, i, j: (jax.nn.softmax(x - y), jnp.maximum(i, j) % 1000),
    lambda x, y, i, j: (jnp.concatenate([x[1:], y[:1]]), jnp.roll(i, 1) - j.min()),
    lambda x, y, i, j: (jax.grad(lambda x: jnp.cos(x @ y))(x), (i < j).astype(jnp.int32) << 31),
    lambda x, y, i, j: (jax.random.uniform(jax.random.key(i[0]), (3,)), ~j),
    lambda x, y, i, j: (jnp.clip((i % 7 - 3) / 2 * x, -1, 1), jax.lax.select(i[0] > 0, i, j)),
]
PICK = st.integers(0, 99)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(range(len(STEPS))), PICK, PICK), min_size=3, max_size=8), PICK)
def test_random_programs(program, seed):
    def function(row):
        values = [row]
        for step, first, second in program:
            (x, i), (y, j) = values[-1 - first % 2 % len(values)], values[second % len(values)]
            values.append(STEPS[step](x, y, i, j))
        return values

    random = np.random.default_rng(seed)
    batch = np.float32(random.uniform(-1, 1, (9, 3))), random.integers(-(2**31), 2**31, (9, 3), np.int32)
    assert_translates(function, batch, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("precision", "error"), [("highest", (0, 1e-5)), ("BF16_BF16_F32", (1e-4, 5e-2))])
def test_layers_follow_the_precision_asked_for(precision, error):
    random = np.random.default_rng(0)
    x, first, second = (np.float32(random.normal(size=shape)) for shape in [(9, 5), (5, 20), (3, 20)])

    def network(x):
        hidden = jnp.tanh(jnp.dot(x, first, precision=precision) / 4)
        return jnp.dot(second, hidden / hidden.std(), precision="highest")

    hidden = np.tanh(np.float64(x) @ first / 4)
    found = np.abs(map_rows(network, x) - (hidden / hidden.std(1, keepdims=True)) @ second.T).max()
    assert error[0] <= found <= error[1]


def test_members_share_one_launch_however_they_are_nested():
    def member(scale, offset):
        return map_rows(lambda x: x * scale + offset, jnp.arange(3.0))

    nested = jax.vmap(jax.vmap(member, (0, None)), (None, 0))
    scales, offsets = np.float32([2, 3]), np.float32([10, 20, 30, 40])
    expected = np.arange(3) * scales[None, :, None] + offsets[:, None, None]
    np.testing.assert_array_equal(nested(scales, offsets), expected)
    text = jax.jit(nested).lower(scales, offsets).as_text()
    assert text.count("custom_call @") == 1 and "while" not in text


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jnp.sort(x) + 1, "primitive sort"),
        (lambda x: jax.lax.while_loop(lambda v: v.sum() < 9, jnp.exp, x), "primitive while"),
        (lambda x: jax.debug.print("{}", x) or x, "primitive debug_"),
        (lambda x: x.astype(jnp.float16) * 2, "no float16"),
        (lambda x: x @ jnp.asarray(np.ones((3, 200), np.float32)), "200 wide"),
        (lambda x: jax.lax.fori_loop(0, 10**7, lambda _, v: jnp.sin(v), x), "over 50,000"),
    ],
)
def test_a_refusal_names_its_cause(function, cause):
    with pytest.raises(Untranslatable, match=cause):
        jax.eval_shape(lambda batch: map_rows(function, batch), jnp.ones((2, 3)))


def test_what_is_never_used_need_not_translate():
    assert_translates(lambda x: (jnp.sort(x), x + 1)[1], jnp.ones((2, 3)))
