"""The forms for an accelerator, run on the CPU, give the values of the plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl import hardware, ops
from jaxrl.execution.draws import draw_ahead
from jaxrl.execution.packing import Packing
from tests.toys import GPU, assert_close


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def rewritten(function, *args):
    """The results, and the text of the jaxpr."""
    with hardware.assume(GPU):
        traced = jax.jit(ops.with_fewer_launches(function)).trace(*args)
    return traced.lower().compile()(*args), str(traced.jaxpr)


@settings(max_examples=60)
@given(st.data())
def test_any_product_is_numpys(data):
    axes = [
        data.draw(st.sampled_from(x)) for x in (["", "b"], ["", "i", "ij"], ["", "k", "kl"], ["", "m", "mn"])
    ]
    batch, own, summed, other = axes
    sizes = {name: data.draw(st.sampled_from([1, 2, 3, 11])) for name in "".join(axes)}
    names = ["".join(data.draw(st.permutations(batch + free + summed))) for free in (own, other)]
    left, right = (normal(*(sizes[name] for name in x), seed=i) for i, x in enumerate(names))
    numbers = [[[x.index(name) for name in kind] for x in names] for kind in (summed, batch)]
    kept = batch + "".join(name for name in "".join(names) if name in own + other)
    result, _ = rewritten(lambda *arrays: jax.lax.dot_general(*arrays, numbers), left, right)
    assert_close(result, np.einsum(f"{names[0]},{names[1]}->{kept}", np.float64(left), right), atol=1e-4)


@pytest.mark.parametrize(("members", "rows"), [(1, 40), (70, 128)])
def test_a_networks_gradient_keeps_only_its_wide_products(members, rows):
    def loss(layers, x):
        for weights, bias in layers:
            x = jnp.tanh(x @ weights + bias[None])
        return jnp.square(x).mean()

    sides = [(4, 64), (64, 64), (64, 2)]
    layers = [(normal(members, *x, seed=i) / 8, normal(members, x[1], seed=i)) for i, x in enumerate(sides)]
    gradient, inputs = jax.vmap(jax.grad(loss)), normal(members, rows, 4)
    result, text = rewritten(gradient, layers, inputs)
    assert_close(result, jax.jit(gradient)(layers, inputs), rtol=1e-4)
    assert text.count("dot_general") == (3 if members == 1 else 5)


@given(st.lists(st.sampled_from([0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]), min_size=12, max_size=12))
def test_short_reductions_keep_ties_infinities_and_nans(numbers):
    def reduce(x, xp=jnp):
        return [f(x, axis=1) for f in (xp.sum, xp.max, xp.min, xp.argmax)], (x > 0).all(1), (x > 0).any(1)

    values = np.float32(numbers).reshape(4, 3)
    result, text = rewritten(reduce, values)
    with np.errstate(invalid="ignore"):
        jax.tree.map(np.testing.assert_array_equal, result, reduce(values, np))
    assert "reduce_" not in text and "argmax" not in text


@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("operation", ["set", "add"])
def test_one_write_to_each_small_table(operation, mode):
    def write(table, row, column):
        cell = getattr(table.at[row, column], operation)(7.0, mode=mode)
        return cell, getattr(table.at[row], operation)(jnp.arange(4.0), mode=mode)

    args = normal(5, 3, 4), np.int32([0, 2, -1, 3, -9]), np.int32([3, 4, 0, 1, -2])
    result, text = rewritten(jax.vmap(write), *args)
    assert_close(result, jax.vmap(write)(*args))
    assert "scatter" not in text


def test_writes_that_can_collide_are_left_alone():
    result, _ = rewritten(lambda rows: jnp.zeros(3).at[rows].add(1.0), np.int32([2, 0, 2]))
    assert result.tolist() == [1, 0, 2]


@pytest.mark.parametrize("count", [2, 7, 14])
def test_sums_are_joined_unless_one_needs_the_other(count):
    def sums(arrays):
        totals = [x.sum(1) for x in arrays]
        return totals, (arrays[0] - totals[1][:, None]).sum(1)

    arrays = [normal(3, 9 + i, seed=i) for i in range(count)]
    result, text = rewritten(sums, arrays)
    assert_close(result, sums([np.float64(x) for x in arrays]), atol=1e-5)
    assert text.count("reduce_sum") + text.count("reduce[") <= 3


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 37])
def test_a_scan_over_mixed_types(length, reverse):
    def step(carry, x):
        value, count, flag, key, small = carry
        key, own = jax.random.split(key)
        value = 0.5 * value + x + jax.random.normal(own, (3,))
        return (value, count - 1, ~flag, key, small + 1), (value.sum(), flag, count)

    def run(inputs):
        start = jnp.zeros(3), 0, True, jax.random.key(0), jnp.uint8(250)
        (*end, key, small), rows = jax.lax.scan(step, start, inputs, reverse=reverse)
        return end, jax.random.key_data(key), small, rows

    assert_close(rewritten(run, normal(length, 3))[0], jax.jit(run)(normal(length, 3)), atol=1e-5)


def test_a_while_loop_ends_at_the_same_turn():
    def collatz(n):
        def step(carry):
            n, turns, peak = carry
            return jnp.where(n % 2, 3 * n + 1, n // 2), turns + 1, jnp.maximum(peak, n * 1.0)

        return jax.lax.while_loop(lambda carry: carry[0] > 1, step, (n, 0, 0.0))[1:]

    assert_close(rewritten(collatz, 27)[0], (111, 9232))
    assert_close(
        rewritten(jax.vmap(collatz), np.int32([27, 1]))[0], (np.array([111, 0]), np.array([9232, 0]))
    )


def test_callbacks_keep_their_order():
    seen = []

    def run(x):
        for total in x.sum(), 2 * x.sum():
            jax.debug.callback(lambda value: seen.append(float(value)), total, ordered=True)

    rewritten(run, np.ones(20, np.float32))
    jax.effects_barrier()
    assert seen == [20, 40]


@pytest.mark.parametrize("multiple", [1, 4])
def test_packing_keeps_every_bit(multiple):
    tree = [np.float32([np.nan, -0.0, 1e-45]), np.array([[True, False]]), np.int32(-7), np.uint8([200])]
    packing = Packing(tree, [True] * 4, multiple)
    packed = packing.pack(tree)
    assert packed.words.shape == (6 if multiple == 1 else 12,) and len(packed.others) == 1
    for new, old in zip(packing.unpack(packed), tree, strict=True):
        assert (new.shape, new.dtype, new.tobytes()) == (old.shape, old.dtype, old.tobytes())


@pytest.mark.parametrize(("room", "draws_left"), [(1000, 1), (5, 2)])
def test_numbers_drawn_ahead_are_the_same_and_a_key_that_follows_the_data_waits(room, draws_left):
    def step(carry):
        free, bound, value = carry
        free, own = jax.random.split(jax.random.wrap_key_data(free))
        bound = jax.random.fold_in(jax.random.wrap_key_data(bound), value.sum() > 0)
        value = value + jax.random.normal(own, (3,)) + jax.random.uniform(bound)
        return jax.random.key_data(free), jax.random.key_data(bound), value

    start = jnp.uint32([0, 1]), jnp.uint32([0, 2]), jnp.zeros(3)
    ahead = draw_ahead(step, start, 6, room)
    expected = jax.lax.fori_loop(0, 6, lambda _, carry: step(carry), start)
    assert_close(jax.lax.fori_loop(0, 6, lambda turn, carry: ahead(carry, turn), start), expected, rtol=0)
    names = [equation.params.get("name") for equation in jax.make_jaxpr(ahead)(start, 0).eqns]
    assert names.count("_normal") + names.count("_uniform") == draws_left
