import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import hardware, ops
from jaxrl.execution import XLA, choose_backend, plain, xla
from jaxrl.execution.xla import CPU_PIECE_ROWS
from tests.toys import GPU, assert_close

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


def walk(position, push):
    return jnp.tanh(position @ MIXER) + push, position.sum()


def halve(total, term):
    return (total / 2 + term,) * 2


def countdown(carry, fixed, time):
    alive, total = carry
    output = jnp.where(alive, fixed * time, 0.0)
    return (alive & (time < 2 + fixed), total + output), output


def fit(weights, row):
    return jnp.sum((row["x"] @ weights["w"] + weights["b"] - row["y"]) ** 2), {"y": row["y"][0]}


def momentum(carry, gradient, metrics):
    weights, (speed, total) = carry
    speed = jax.tree.map(lambda speed, gradient: 0.5 * speed + gradient, speed, gradient)
    return jax.tree.map(lambda x, speed: x - 0.1 * speed, weights, speed), (speed, total + metrics["loss"])


def weighted_gradient(weights, rows, shares):
    return jax.grad(lambda w: shares @ jnp.tanh(rows["x"] @ w).sum(1) ** 2)(weights)


def descend(on, weights, batch):
    carry = {"w": weights, "b": weights[0]}, ({"w": weights, "b": weights[1]}, 0.0)
    return on.descend(fit, momentum, carry, {name: jnp.stack([x, -x]) for name, x in batch.items()}, True)


MIXER = np.float32([[0.5, -1, 0], [1, 0.3, 0], [0, 0.2, 1]])
FORMS = {
    "map_rows": lambda on, w, b: on.map_rows(lambda row: row["x"] @ w, b),
    "scan_rows": lambda on, w, b: on.scan_rows(walk, b["x"], jnp.stack([b["x"], -b["x"]])),
    "scan_sums": lambda on, w, b: on.scan_sums(halve, b["y"][:, 0], b["x"].T, reverse=True),
    "play_rows": lambda on, w, b: on.play_rows(
        countdown, (b["x"][:, 0] > -1, b["y"][:, 0]), b["y"][:, 1], 50, lambda carry: carry[0]
    ),
    "descend": descend,
    "mean_gradient": lambda on, w, b: on.mean_gradient(fit, {"w": w, "b": w[0]}, b),
    "sum_pieces": lambda on, w, b: on.sum_pieces(lambda rows, shares: shares @ rows["x"], b),
    "linearize_pieces": lambda on, w, b: on.linearize_pieces(weighted_gradient, w, b)(w[::-1]),
}


def test_every_plain_form_is_compared():
    functions = inspect.getmembers(plain, inspect.isfunction)
    assert set(FORMS) == {name for name, function in functions if function.__module__ == plain.__name__}


@pytest.mark.parametrize("device", [hardware.current(), GPU], ids=["here", "gpu"])
@pytest.mark.parametrize("name", FORMS)
def test_xla_s_forms_equal_the_plain_ones(name, device):
    # Enough rows for several pieces, and padding.
    inputs = regression(2051)
    with hardware.assume(device):
        fast, expected = jax.jit(lambda *x: [FORMS[name](on, *x) for on in (xla, plain)])(*inputs)
    assert_close(fast, expected, rtol=1e-4, atol=1e-5)


def test_rows_that_play_in_pieces_end_as_they_would_together(monkeypatch):
    monkeypatch.setattr(xla, "_PLAYED_BYTES", 1)
    # Two members, whose rows end in each round, and some only at a limit that the rounds do not divide.
    lives = np.random.default_rng(0).uniform(-2, [[70], [30]], (2, 45)).astype(np.float32)

    def play(on, lives):
        return on.play_rows(countdown, (lives > 0, lives), lives, 57, lambda carry: carry[0])

    fast, expected = jax.jit(jax.vmap(lambda x: [play(on, x) for on in (xla, plain)]))(lives)
    assert_close(fast, expected, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in FORMS if hasattr(XLA, name)])
def test_the_kernels_equal_the_plain_forms(name):
    pytest.importorskip("triton")
    fused = choose_backend("fused")
    fast, expected = jax.jit(lambda *x: [FORMS[name](on, *x) for on in (fused, plain)])(*regression(19))
    assert_close(fast, expected, rtol=1e-4, atol=1e-5)
    assert set(fused.report.values()) == {"fused"}
