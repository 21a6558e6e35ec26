"""The trust-region step (Schulman et al. 2015, section 6 and appendix C), for any parameters.

    maximise L(params)   subject to   mean KL(old || new) <= max_kl

With L linear and the KL quadratic, the answer points along F^-1 g. A line search then checks the real ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl.execution import mean_gradient, sum_pieces
from jaxrl.ops.fisher import Matvec, PolicyFunction, conjugate_gradient, fisher_product


class Trial(NamedTuple):
    """A fraction of the full step, with the surrogate's gain and the mean KL there."""

    fraction: Array
    improvement: Array
    kl: Array


def natural_step(
    fisher: Matvec,
    gradient: Any,
    *,
    max_kl: ArrayLike = 0.01,
    step_size: ArrayLike | None = None,
    iterations: int = 10,
) -> tuple[Any, Array]:
    """The step sqrt(2 max_kl / x'Fx) x, where F x = g, and the solve's residual |F x - g| / |g|.

    With `step_size`, the step is `step_size * x`. It is zero if g is, or if F has no positive curvature.
    """
    direction = conjugate_gradient(fisher, gradient, iterations=iterations)
    product = fisher(direction)
    if step_size is None:
        curvature = _dot(direction, product)
        step_size = jnp.sqrt(2 * max_kl / jnp.where(curvature > 0, curvature, jnp.inf))
    norm = optax.tree.norm(gradient)
    residual = optax.tree.norm(optax.tree.sub(product, gradient)) / jnp.where(norm > 0, norm, 1)
    return optax.tree.scale(step_size, direction), residual


def line_search(
    measure: Callable[[Array], tuple[Array, Array]],
    *,
    max_kl: ArrayLike,
    shrink: ArrayLike = 0.8,
    tries: int = 10,
) -> Trial:
    """The first of the fractions 1, shrink, shrink^2, ... that improves within `max_kl`; zeros if none does.

    `measure(fraction)` gives the improvement and the KL.
    """

    def acceptable(trial: Trial) -> Array:
        return jnp.isfinite(trial.improvement) & (trial.improvement > 0) & (trial.kl <= max_kl)

    def try_next(carry: tuple[int, Trial]) -> tuple[int, Trial]:
        tried, last = carry
        fraction = jnp.where(tried == 0, 1.0, last.fraction * shrink)
        return tried + 1, Trial(fraction, *measure(fraction))

    no_step = Trial(*jnp.zeros(3))
    _, trial = jax.lax.while_loop(lambda c: (c[0] < tries) & ~acceptable(c[1]), try_next, (0, no_step))
    return optax.tree.where(acceptable(trial), trial, no_step)


def trust_region_step(
    policy: PolicyFunction,
    loss: Callable[[distrax.Distribution, Any], tuple[Array, dict[str, Array]]],
    params: Any,
    batch: Any,
    *,
    max_kl: ArrayLike = 0.01,
    damping: ArrayLike = 0.1,
    cg_iterations: int = 10,
    line_search_steps: int = 10,
    line_search_shrink: ArrayLike = 0.8,
    step_size: ArrayLike | None = None,
    fisher_batch: Any = None,
    least_norm: ArrayLike = 0.0,
) -> tuple[Any, dict[str, Array]]:
    """Lower the mean loss over the rows of `batch`, within a mean KL of `max_kl`: (params, metrics).

    `policy(params, row)` gives a distrax distribution, and `loss(distribution, row)` gives the
    negated surrogate and a dict of metrics. F is averaged over `fisher_batch`, all rows by default.
    With `step_size` this is the natural policy gradient: no KL limit and no line search. Otherwise, a
    gradient whose "natural_norm", sqrt(g' F^-1 g), is below `least_norm` takes that share of the full step.
    """

    def row_loss(params: Any, row: Any) -> tuple[Array, dict[str, Array]]:
        return loss(policy(params, row), row)

    uphill, metrics = mean_gradient(row_loss, params, batch)
    gradient = optax.tree.scale(-1, uphill)
    fisher = fisher_product(policy, params, batch if fisher_batch is None else fisher_batch, damping=damping)
    step, residual = natural_step(
        fisher, gradient, max_kl=max_kl, step_size=step_size, iterations=cg_iterations
    )
    if step_size is None:
        norm = _dot(gradient, step) / jnp.sqrt(2 * max_kl)
        step = optax.tree.scale(
            jnp.where(norm < least_norm, norm / jnp.maximum(least_norm, 1e-30), 1.0), step
        )
        metrics = {**metrics, "natural_norm": norm}

    def measure(fraction: Array) -> tuple[Array, Array]:
        moved = optax.tree.add_scale(params, fraction, step)

        def compare(row: Any, weight: Array) -> Array:
            old, new = policy(params, row), policy(moved, row)
            return weight * jnp.stack([loss(old, row)[0] - loss(new, row)[0], old.kl_divergence(new)])

        improvement, kl = sum_pieces(lambda *piece: jax.vmap(compare)(*piece).sum(0), batch)
        return improvement, kl

    if step_size is None:
        trial = line_search(measure, max_kl=max_kl, shrink=line_search_shrink, tries=line_search_steps)
    else:
        trial = Trial(jnp.ones(()), *measure(jnp.ones(())))
    # A rejected step may hold NaNs, which multiplying by zero would keep.
    taken = jax.tree.map(lambda leaf: jnp.where(trial.fraction > 0, trial.fraction * leaf, 0), step)
    return optax.apply_updates(params, taken), {
        **metrics,
        "kl": trial.kl,
        "improvement": trial.improvement,
        "expected_improvement": _dot(gradient, taken),
        "step_fraction": trial.fraction,
        "cg_residual": residual,
    }


def _dot(a: Any, b: Any) -> Array:
    """A sum of products, because an accelerator rounds the operands of a matrix product."""
    return optax.tree.sum(optax.tree.mul(a, b))
