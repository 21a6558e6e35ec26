import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl.ops import Counter

add = jax.jit(Counter.add)
counts = st.builds(lambda high, low: high * 2**32 + low % 2**32, st.integers(0, 3), st.integers(-99, 99))


def test_the_count_does_not_wrap():
    assert int(add(Counter.of(2**31 - 64), 128)) == 2_147_483_712


@given(counts, st.integers(0, 2**32 - 1))
def test_adding_is_exact(start, amount):
    total = add(Counter.of(start), np.uint32(amount))
    assert int(total) == start + amount
    assert float(total.as_float()) == pytest.approx(start + amount, rel=2e-7)


@given(counts, counts)
def test_comparing_is_exact(first, second):
    assert bool(Counter.of(first).at_most(Counter.of(second))) == (first <= second)
    assert Counter.of(first).at_most(Counter.of(first))


def test_each_member_has_its_own_count():
    totals = jax.vmap(Counter.of(2**32 - 1).add)(np.int32([0, 1, 5])).total()
    assert totals.tolist() == [2**32 - 1, 2**32, 2**32 + 4]
