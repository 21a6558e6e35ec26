"""Per-sample functions that use every primitive the translator has, and inputs that reach their edges."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

FLOATS = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 1.5, 1e-3, 7.25, 3e9, -3e9, np.inf, -np.inf, np.nan])
INTEGERS = np.int32([0, 1, -1, 2, 3, -7, 31, 32, 33, 255, 2**24 + 1, 2**31 - 1, 1 - 2**31])
TABLE = np.arange(60, dtype=np.float32).reshape(5, 4, 3) ** 2

UNARY = "abs neg sign floor ceil exp exp2 expm1 log log1p sqrt rsqrt tanh logistic erf erf_inv square"
UNARY += " asin acos atan sinh cosh asinh acosh atanh is_finite round"
COMPARISONS = "lt le gt ge eq ne"


def pairs(values):
    return tuple(grid.ravel() for grid in np.meshgrid(values, values))


def floats(row):
    x, y = row
    results = {name: getattr(lax, name)(x) for name in UNARY.split()}
    results |= {name: getattr(lax, name)(jnp.clip(x, -9, 9)) for name in ("sin", "cos", "tan")}
    binary = f"add sub mul div rem max min pow atan2 {COMPARISONS}"
    results |= {name: getattr(lax, name)(x, y) for name in binary.split()}
    results |= {kind: x.astype(kind) for kind in ("int32", "uint32", "uint8", "int8", "bool")}
    return results | {
        "powers": [x**n for n in (0, 3, -2)],
        "even": jnp.round(x),
        "clamp": lax.clamp(-1.0, x, y),
        "bits": lax.bitcast_convert_type(jnp.nan_to_num(x), jnp.uint32),
        "next": lax.nextafter(jnp.float32(1), y) > 1,
        "constants": jnp.array([-0.0, np.inf, np.nan]) + x,
        "search": jnp.searchsorted(jnp.array([-1.0, 0.0, 1.0]), x),
        "best": [jnp.argmax(jnp.stack([x, y, x])), jnp.argmin(jnp.stack([x, y, 0.0]))],
    }


def integers(row):
    binary = f"add sub mul div rem max min bitwise_and bitwise_or bitwise_xor {COMPARISONS}"
    binary += " shift_left shift_right_logical shift_right_arithmetic"
    results = {}
    for kind in ("int32", "uint32", "uint8"):
        x, y = (value.astype(kind) for value in row)
        results[kind] = {name: getattr(lax, name)(x, y) for name in binary.split()}
        results[kind] |= {"others": [~x, -x, lax.sign(x), x**2, x.astype(float), x // y, x % y]}
    p, q = (value > 1 for value in row)
    chosen = lax.select_n(jnp.clip(row[0], 0, 2), row[1], -row[1], abs(row[1]))
    return results | {"flags": [p & q, p | q, p ^ q, ~p, p == q, p < q, jnp.maximum(p, q)], "chosen": chosen}


def arrays(row):
    x, i, j = row
    both = jnp.stack([i, j])

    def turn(total, column):
        return total * 2 + column, total.sum()

    return {
        "moves": [x.T, x[::-1, 1::2], x.reshape(3, 2), jnp.tile(x[0], 2), jnp.concatenate([x, x], 1)],
        "pads": [jnp.pad(x, ((1, 0), (0, 2))), lax.pad(x, 9.0, ((0, 0, 1), (-1, 1, 0)))],
        "parts": [jnp.split(x, [1], 1), jnp.unstack(x[0]), jnp.arange(3) * x[1]],
        "folds": [x.sum(0), x.prod(1), x.max(), x.min(1), (x > 0).any(0), (x > 0).all(), x.argmax(1)],
        "running": [x.cumsum(1), lax.cummax(x, 1, reverse=True), x.cumprod(0)],
        "products": [
            x @ x.T,
            x[0] @ x[1],
            jnp.einsum("ij,ij->i", x, x),
            jnp.einsum("i,j->ji", x[0], x[:, 0]),
        ],
        "reads": [x[i], x[i, j], x[:, both], jnp.take(x, both, 1), lax.dynamic_slice(x, (i, j), (1, 2))],
        "batched": jnp.take_along_axis(x, both[:, None], 1),
        "table": [jnp.asarray(TABLE)[i, j], jnp.asarray(TABLE)[both, 1, both]],
        "writes": [x.at[i, j].set(5), x.at[:, both].add(1), x.at[i].max(0), x.at[i].mul(2, mode="clip")],
        "block": lax.dynamic_update_slice(x, x[:1, :2], (i, j)),
        "gradient": jax.grad(lambda x: jnp.sin(x[i, j]) * jax.nn.logsumexp(x[0]))(x),
        "branch": [lax.cond(i > 0, jnp.sin, jnp.cos, x), lax.switch(j, [jnp.abs, jnp.exp, jnp.square], x)],
        "loop": [lax.scan(turn, x[:, 0], x.T, reverse=True), lax.fori_loop(0, 3, lambda n, v: v * n + x, x)],
    }


def array_inputs():
    i, j = pairs(np.int32([-5, -1, 0, 1, 2, 9]))
    return np.random.default_rng(0).normal(size=(len(i), 2, 3)).astype(np.float32), i, j


def randoms(key):
    first, second = jax.random.split(key)
    return {
        "keys": jax.random.key_data(jax.random.fold_in(first, 7)),
        "bits": jax.random.bits(second, (2,)),
        "seeded": jax.random.bits(jax.random.key(jax.random.bits(second, (2,))[0])),
        "uniform": jax.random.uniform(second, (2,), minval=-2.0),
        "normal": jax.random.normal(second, (2,)),
        "integer": jax.random.randint(first, (), -3, 100),
        "choice": jax.random.choice(second, 3, p=jnp.array([0.2, 0.5, 0.3])),
        "categorical": jax.random.categorical(second, jnp.array([0.0, 1.0])),
    }


FAMILIES = {
    "floats": (floats, lambda: pairs(FLOATS)),
    "integers": (integers, lambda: pairs(INTEGERS)),
    "arrays": (arrays, array_inputs),
    "randoms": (randoms, lambda: jax.random.split(jax.random.key(0), 70)),
}
