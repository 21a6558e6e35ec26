"""Stateless maths, usable without the rest of jaxrl, and the functions that run it over a batch."""

from jaxrl.execution import (
    map_rows,
    mean_gradient,
    scan_sums,
    sum_pieces,
    take_rows,
    with_fast_products,
    with_fewer_launches,
)
from jaxrl.ops.counter import Counter
from jaxrl.ops.elites import CrossEntropyMethod, Gaussian, cross_entropy_method, select_elites
from jaxrl.ops.fisher import conjugate_gradient, fisher_product
from jaxrl.ops.losses import approximate_kl, clipped_surrogate, entropy_bonus, explained_variance, value_loss
from jaxrl.ops.moments import Moments, init_moments, normalize, update_moments
from jaxrl.ops.returns import discounted_returns, discounted_sum, gae, k_step_advantages, td_residuals
from jaxrl.ops.shuffle import minibatch_indices, permutation
from jaxrl.ops.trust_region import line_search, natural_step, trust_region_step

__all__ = [
    "Counter",
    "CrossEntropyMethod",
    "Gaussian",
    "Moments",
    "approximate_kl",
    "clipped_surrogate",
    "conjugate_gradient",
    "cross_entropy_method",
    "discounted_returns",
    "discounted_sum",
    "entropy_bonus",
    "explained_variance",
    "fisher_product",
    "gae",
    "init_moments",
    "k_step_advantages",
    "line_search",
    "map_rows",
    "mean_gradient",
    "minibatch_indices",
    "natural_step",
    "normalize",
    "permutation",
    "scan_sums",
    "select_elites",
    "sum_pieces",
    "take_rows",
    "td_residuals",
    "trust_region_step",
    "update_moments",
    "value_loss",
    "with_fast_products",
    "with_fewer_launches",
]
