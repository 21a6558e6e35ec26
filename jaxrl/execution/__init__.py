"""How a function of one sample runs over a batch. Nothing here knows of reinforcement learning.

`plain` defines each way in a few lines of `vmap` and `scan`. `xla` has the forms that XLA runs fastest,
and `kernels` those in Triton. A `Backend` chooses between the two.
"""

from jaxrl.execution.backend import XLA, Backend, choose_backend
from jaxrl.execution.launches import with_fewer_launches
from jaxrl.execution.products import with_fast_products
from jaxrl.execution.xla import linearize_pieces, map_rows, mean_gradient, scan_sums, sum_pieces, take_rows

__all__ = [
    "XLA",
    "Backend",
    "choose_backend",
    "linearize_pieces",
    "map_rows",
    "mean_gradient",
    "scan_sums",
    "sum_pieces",
    "take_rows",
    "with_fast_products",
    "with_fewer_launches",
]
