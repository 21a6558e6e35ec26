"""Stateless maths, usable without the rest of jaxrl."""

from jaxrl.ops.batches import map_rows, mean_gradient, sum_pieces, take_rows
from jaxrl.ops.counter import Counter
from jaxrl.ops.losses import (
    approximate_kl,
    clipped_surrogate,
    entropy_bonus,
    explained_variance,
    value_loss,
)
from jaxrl.ops.moments import Moments, init_moments, normalize, update_moments
from jaxrl.ops.products import with_fast_products
from jaxrl.ops.returns import (
    discounted_returns,
    discounted_sum,
    gae,
    k_step_advantages,
    td_residuals,
)
from jaxrl.ops.shuffle import minibatch_indices, permutation

__all__ = [
    "Counter",
    "Moments",
    "approximate_kl",
    "clipped_surrogate",
    "discounted_returns",
    "discounted_sum",
    "entropy_bonus",
    "explained_variance",
    "gae",
    "init_moments",
    "k_step_advantages",
    "map_rows",
    "mean_gradient",
    "minibatch_indices",
    "normalize",
    "permutation",
    "sum_pieces",
    "take_rows",
    "td_residuals",
    "update_moments",
    "value_loss",
    "with_fast_products",
]
