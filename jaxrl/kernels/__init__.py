"""Triton kernels, generated from the JAX functions that XLA would otherwise run.

Triton itself is imported only when a kernel is launched.
"""

from jaxrl.kernels.backend import Backend, active_backend, attempt, leave_to_xla
from jaxrl.kernels.descent import descend
from jaxrl.kernels.rows import map_rows, play_rows, scan_rows

__all__ = [
    "Backend",
    "active_backend",
    "attempt",
    "descend",
    "leave_to_xla",
    "map_rows",
    "play_rows",
    "scan_rows",
]
