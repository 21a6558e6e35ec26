import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import ops
from jaxrl.ops.batches import CPU_PIECE_ROWS
from tests.toys import assert_close

SIZES = [1, 7, CPU_PIECE_ROWS, CPU_PIECE_ROWS + 1, 2 * CPU_PIECE_ROWS + 7]


def regression(size):
    random = np.random.default_rng(size)
    return random.normal(size=(3, 2)), {
        "x": random.normal(size=(size, 3)),
        "y": random.normal(size=(size, 2)),
    }


@pytest.mark.parametrize("size", SIZES)
def test_mean_gradient_equals_the_closed_form(size):
    def loss(weights, row):
        error = row["x"] @ weights - row["y"]
        return jnp.sum(error**2) / 2, {"error": error[0], "positive": row["y"][0] > 0}

    weights, batch = regression(size)
    gradient, metrics = jax.jit(ops.mean_gradient, static_argnums=0)(loss, weights, batch)
    errors = batch["x"] @ weights - batch["y"]
    assert_close(gradient, batch["x"].T @ errors / size, atol=1e-5)
    expected = {
        "loss": np.sum(errors**2) / 2 / size,
        "error": errors[:, 0].mean(),
        "positive": np.mean(batch["y"][:, 0] > 0),
    }
    assert_close(metrics, expected, atol=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_map_rows_keeps_every_row_in_order(size):
    _, batch = regression(size)
    result = jax.jit(lambda batch: ops.map_rows(lambda row: (2 * row["x"], row["y"][1]), batch))(batch)
    assert_close(result, (2 * batch["x"], batch["y"][:, 1]))


def test_padding_does_not_poison_a_loss_that_is_undefined_at_zero():
    def loss(scale, row):
        return scale * jnp.log(row), {}

    rows = np.full(CPU_PIECE_ROWS + 1, np.e)
    assert_close(jax.jit(ops.mean_gradient, static_argnums=0)(loss, 2.0, rows), (1, {"loss": 2}))


def test_take_rows():
    _, batch = regression(7)
    rows = np.array([[6, 0], [3, 3]])
    assert_close(jax.jit(ops.take_rows)(batch, rows), {name: leaf[rows] for name, leaf in batch.items()})
