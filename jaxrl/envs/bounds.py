"""From a network's action, on a scale where the bounds are -1 and 1, to one within the true bounds."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# A side beyond this is open.
FAR = 1e30
# `SoftBounds` leave an action as it is up to this share of the way from the middle to a bound.
_KNEE = 0.5


class Bounds(NamedTuple):
    """The limits of a continuous action. They are arrays, as they can depend on swept parameters."""

    low: Array
    high: Array

    def place(self, action: Array, *, whole: bool = False) -> Array:
        """The action within the bounds. A dimension with an open side is not rescaled.

        If it is to be rounded to a `whole` number, those at the bounds get as wide a share as the others.
        """
        closed = jnp.maximum(jnp.abs(self.low), jnp.abs(self.high)) < FAR
        low, high = (self.low - 0.5, self.high + 0.5) if whole else self
        low, high = jnp.where(closed, low, -1.0), jnp.where(closed, high, 1.0)
        return jnp.clip((high + low) / 2 + (high - low) / 2 * self._bend(action, closed), self.low, self.high)

    def _bend(self, action: Array, closed: Array) -> Array:
        return action


class SoftBounds(Bounds):
    """Bounds that an action nears ever more slowly.

    Clipping would give every sample beyond a bound the same reward, so a Gaussian that has strayed there
    could not learn its way back. Here its noise also shrinks near a bound, where the best action may be.
    """

    def _bend(self, action: Array, closed: Array) -> Array:
        beyond = jnp.maximum(jnp.abs(action) - _KNEE, 0.0) / (1 - _KNEE)
        between = jnp.where(beyond > 0, jnp.sign(action) * (1 - (1 - _KNEE) * jnp.exp(-beyond)), action)
        # With an open side, it is a softplus that starts from the allowed action nearest to zero.
        free = action + jnp.clip(0.0, self.low, self.high)
        inwards = jnp.where(self.low > -FAR, 1.0, -1.0)
        distance = jnp.abs(free - jnp.where(self.low > -FAR, self.low, self.high))
        beside = jnp.clip(free, self.low, self.high) + inwards * jnp.log1p(jnp.exp(-distance))
        return jnp.where(closed, between, beside)


class Confined(NamedTuple):
    """A policy's `own` bounds, when it plays in an environment that `allows` others."""

    own: Bounds
    allows: Bounds

    def place(self, action: Array, *, whole: bool = False) -> Array:
        return jnp.clip(self.own.place(action, whole=whole), *self.allows)
