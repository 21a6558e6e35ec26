"""A scale that remembers rare batches.

Dividing each batch by its own scale mutes the one that holds a rare loss, and amplifies all that lack it,
so the policy takes gambles that do not pay. A plain running scale would lag behind a signal that shrinks as
the policy improves. So a scale is remembered only if it stands out from its neighbour's.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.learners.advantages import standardize
from jaxrl.learners.minibatches import fetch
from jaxrl.settings.shared import PolicyGradientSettings

_STANDS_OUT = 3.0


class RunningScale(NamedTuple):
    last: Array
    """The last batch's own scale."""
    period: Array
    """How many periods of `scale_steps` have passed."""
    current: Array
    """The largest scale that stood out in this period."""
    previous: Array

    @property
    def remembered(self) -> Array:
        return jnp.maximum(self.current, self.previous)

    def add(self, scale: Array, steps: ops.Counter, scale_steps: Any) -> "RunningScale":
        period, larger = jnp.floor(steps.as_float() / scale_steps), jnp.maximum(scale, self.last)
        stands_out = (self.period >= 0) & (larger > _STANDS_OUT * jnp.minimum(scale, self.last))
        is_new = period != self.period
        current = jnp.maximum(jnp.where(stands_out, larger, 0.0), jnp.where(is_new, 0.0, self.current))
        return RunningScale(scale, period, current, jnp.where(is_new, self.current, self.previous))


def start_scale(scale_steps: float | None) -> RunningScale | None:
    return (
        None if scale_steps is None else RunningScale(*(jnp.full((), x, jnp.float32) for x in (0, -1, 0, 0)))
    )


def scale_advantages(
    minibatches: Any,
    advantages: Array,
    scale: RunningScale | None,
    settings: PolicyGradientSettings,
    steps: ops.Counter,
) -> tuple[Any, RunningScale | None]:
    """Standardise by all `advantages` and their running `scale` or, with none, in each minibatch."""
    if not settings.normalize_advantages:
        return minibatches, None
    own = fetch(minibatches.advantage)
    if scale is None:
        return minibatches._replace(advantage=standardize(own.reshape(len(own), -1)).reshape(own.shape)), None
    scale = scale.add(advantages.std(), steps, settings.scale_steps)
    spread = jnp.maximum(scale.last, scale.remembered) + 1e-8
    return minibatches._replace(advantage=(own - advantages.mean()) / spread), scale
