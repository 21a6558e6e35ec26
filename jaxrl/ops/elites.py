"""The cross-entropy method's elite selection, and its derivative-free optimiser of any function.

method = cross_entropy_method(population=64)
state = method.init(guess)
for key in keys:
    candidates = method.ask(state, key)
    state = method.update(state, candidates, jax.vmap(score)(candidates))
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike


def select_elites(scores: ArrayLike, *, percentile: ArrayLike) -> Array:
    """Which of `scores`, `[n]`, reach their `percentile` (0 to 100) and also beat the worst.

    So ties at the top are all kept, and when every score is the same none is. A NaN counts as absent.
    """
    scores = jnp.asarray(scores)
    chex.assert_rank(scores, 1)
    ordered = jnp.sort(scores)
    last = jnp.sum(~jnp.isnan(scores)) - 1
    # The interpolated percentile's rank, rounded up: the same scores pass, and infinities do no harm.
    rank = jnp.sum(100.0 * jnp.arange(len(scores)) < percentile * last)
    return (scores >= ordered[rank]) & (scores > ordered[0])


class Gaussian(NamedTuple):
    """Candidates are drawn from N(mean, std^2 + extra_std^2). `mean` and `std` are like one candidate."""

    mean: Any
    std: Any
    extra_std: Array


class CrossEntropyMethod(NamedTuple):
    """`init(mean) -> state`, `ask(state, key) -> candidates`, `update(state, candidates, scores) -> state`.

    Candidates are pytrees like `mean`, stacked along a first axis. Higher scores are better.
    """

    init: Callable[[Any], Gaussian]
    ask: Callable[[Gaussian, Array], Any]
    update: Callable[[Gaussian, Any, Array], Gaussian]


def cross_entropy_method(
    *,
    population: int = 64,
    percentile: ArrayLike = 70.0,
    initial_std: ArrayLike = 1.0,
    min_std: ArrayLike = 1e-3,
    extra_std: ArrayLike = 0.5,
    extra_std_decay: ArrayLike = 0.95,
) -> CrossEntropyMethod:
    """A diagonal Gaussian, refitted to the elites of each generation. With no elites it stays as it is.

    The extra noise stops it from collapsing early (Szita and Lorincz 2006).
    """

    def init(mean: Any) -> Gaussian:
        flat, unflatten = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, float), mean))
        std = jnp.full_like(flat, jnp.maximum(initial_std, min_std))
        return Gaussian(unflatten(flat), unflatten(std), jnp.asarray(extra_std, flat.dtype))

    def ask(state: Gaussian, key: Array) -> Any:
        mean, unflatten = ravel_pytree(state.mean)
        spread = jnp.hypot(ravel_pytree(state.std)[0], state.extra_std)
        noise = jax.random.normal(key, (population, mean.size), mean.dtype)
        return jax.vmap(lambda row: unflatten(mean + spread * row))(noise)

    def update(state: Gaussian, candidates: Any, scores: Array) -> Gaussian:
        elite = select_elites(scores, percentile=percentile)
        chex.assert_tree_shape_prefix(candidates, elite.shape)
        unflatten = ravel_pytree(state.mean)[1]
        rows = jax.vmap(lambda candidate: ravel_pytree(candidate)[0])(candidates).astype(
            state.extra_std.dtype
        )
        kept = (elite | ~elite.any())[:, None]
        mean, std = rows.mean(0, where=kept), jnp.maximum(rows.std(0, where=kept), min_std)
        refitted = Gaussian(unflatten(mean), unflatten(std), state.extra_std * extra_std_decay)
        return optax.tree.where(elite.any(), refitted, state)

    return CrossEntropyMethod(init, ask, update)
