import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import ops
from tests.toys import assert_close


def test_the_surrogate_is_flat_only_where_the_ratio_has_gained_too_much():
    ratio, advantage = np.float32([0.5, 1, 1.5, 0.5, 1, 1.5]), np.float32([2, 2, 2, -2, -2, -2])
    surrogate = jax.value_and_grad(lambda r, a: ops.clipped_surrogate(r, a, clip_range=0.2))
    value, slope = jax.jit(jax.vmap(surrogate))(ratio, advantage)
    assert_close(value, np.array([1, 2, 2.4, -1.6, -2, -3]))
    assert_close(slope, np.array([2, 2, 0, 0, -2, -2]))


def test_the_clipped_value_loss_is_the_worse_of_the_two():
    value, target = np.float32([0.1, 2, -2, 2]), np.float32([1, 3, 3, 0])
    assert_close(ops.value_loss(value, target), np.array([0.405, 0.5, 12.5, 2]))
    clipped = ops.value_loss(value, target, old_value=np.zeros(4, np.float32), clip_range=0.5)
    assert_close(clipped, np.array([0.405, 3.125, 12.5, 2]))
    with pytest.raises(ValueError, match="old_value"):
        ops.value_loss(value, target, clip_range=0.5)


@pytest.mark.parametrize(
    "loss",
    [
        ops.value_loss,
        ops.explained_variance,
        lambda row, column: ops.value_loss(row, row, old_value=column, clip_range=1.0),
        lambda row, column: ops.clipped_surrogate(row, column, clip_range=0.2),
    ],
)
def test_a_column_is_not_broadcast_against_a_row(loss):
    with jax.numpy_rank_promotion("allow"), pytest.raises(AssertionError, match="shape"):
        loss(np.float32([1, 2]), np.float32([[1], [2]]))


def test_the_entropy_bonus():
    uniform = distrax.Categorical(logits=jnp.zeros(4))
    assert_close(ops.entropy_bonus(uniform, coefficient=0.1), 0.1 * np.log(4))


def test_the_kl_estimate_is_unbiased_and_never_negative():
    old, new = np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.3, 0.1])
    assert_close(old @ np.asarray(ops.approximate_kl(np.log(new / old))), old @ np.log(old / new))
    assert ops.approximate_kl(np.linspace(-1e-4, 1e-4, 101, dtype=np.float32)).min() >= 0


@pytest.mark.parametrize(
    ("values", "targets", "expected"),
    [
        ([1, 2, 3], [1, 2, 3], 1),
        ([0, 0, 0], [1, 2, 3], 0),
        ([3, 2, 1], [1, 2, 3], -3),
        ([1, 2, 3], [5, 5, 5], 0),
    ],
)
def test_explained_variance(values, targets, expected):
    assert_close(ops.explained_variance(np.float32(values), np.float32(targets)), expected)
