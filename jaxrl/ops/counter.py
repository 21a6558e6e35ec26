"""A 64-bit count that does not need JAX's 64-bit mode."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Counter(NamedTuple):
    """The count `high * 2**32 + low`. `int(counter)` reads it on the host."""

    high: Array
    low: Array

    @staticmethod
    def of(count: int) -> "Counter":
        return Counter(*(jnp.asarray(np.uint32(word)) for word in divmod(count, 2**32)))

    def add(self, amount: ArrayLike) -> "Counter":
        """The count plus `amount`, which is below 2**32."""
        low = self.low + jnp.asarray(amount, jnp.uint32)
        return Counter(self.high + (low < self.low), low)

    def at_most(self, other: "Counter") -> Array:
        return jnp.where(self.high == other.high, self.low <= other.low, self.high < other.high)

    def as_float(self) -> Array:
        return self.high.astype(jnp.float32) * 2.0**32 + self.low.astype(jnp.float32)

    def total(self) -> np.ndarray:
        """The exact counts, as int64 on the host."""
        return np.asarray(self.high, np.int64) * 2**32 + np.asarray(self.low, np.int64)

    def __int__(self) -> int:
        return int(self.total())
