"""One optimiser step, with gradient clipping and the learning-rate schedule, for every learner."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Params
from jaxrl.errors import ConfigError
from jaxrl.learners.minibatches import by_index
from jaxrl.settings.shared import OptimizerSettings

OptimizerLike: TypeAlias = optax.GradientTransformation | Callable[[Array], optax.GradientTransformation]

adam = functools.partial(optax.adam, eps=1e-5)
rmsprop = functools.partial(optax.rmsprop, decay=0.99, eps=1e-5, eps_in_sqrt=False)


class Optimizer:
    """An Optax transformation, or a function from the learning rate to one, behind `max_grad_norm`."""

    def __init__(self, optimizer: OptimizerLike):
        self.takes_rate = not isinstance(optimizer, optax.GradientTransformation)
        self._at_rate: Any = optimizer if self.takes_rate else lambda rate: optimizer
        if not _makes_a_transformation(self._at_rate):
            raise ConfigError(
                "optimizer= must be an Optax transformation or a function from the learning rate "
                f"to one, but got {optimizer!r}."
            )

    def init(self, params: Params, settings: OptimizerSettings) -> optax.OptState:
        return self._at_rate(settings.learning_rate).init(params)

    def step(
        self,
        gradient: ArrayTree,
        params: Any,
        state: optax.OptState,
        settings: OptimizerSettings,
        steps: ops.Counter,
    ) -> tuple[Any, optax.OptState]:
        """The parameters and the optimiser's state after one step against `gradient`."""
        return self._move(gradient, params, state, rate_at(settings, steps), settings)

    def descend(
        self,
        loss: Callable[[Params, Any], tuple[Array, Metrics]],
        params: Params,
        state: optax.OptState,
        minibatches: ArrayTree,
        settings: OptimizerSettings,
        steps: ops.Counter,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[Params, optax.OptState, Metrics]:
        """One step on the mean of `loss(params, row)` for each of `minibatches`, `[steps, rows, ...]`.

        Returns the parameters, the optimiser's state and the mean metrics. The first minibatch
        whose metrics satisfy `stop` takes no step, nor does any after it.
        """
        rate, (loss, minibatches) = rate_at(settings, steps), by_index(loss, minibatches)
        row = jax.tree.map(lambda leaf: leaf[0, 0], minibatches)
        names = [*jax.eval_shape(loss, params, row)[1], "loss"]

        def advance(carry: tuple, gradient: ArrayTree, metrics: Metrics) -> tuple:
            params, (state, running, totals) = carry
            learned = self._move(gradient, params, state, rate, settings)
            row = jnp.stack([1.0, *(metrics[name] for name in names)], dtype=jnp.float32)
            if stop is not None:
                row = jnp.where(running, row, 0.0)
                running &= ~stop(metrics)
                learned = optax.tree.where(running, learned, (params, state))
            return learned[0], (learned[1], running, totals + row)

        start = params, (state, True, jnp.zeros(1 + len(names), jnp.float32))
        elementwise = self._at_rate in (adam, rmsprop)
        params, (state, _, totals) = settings.backend.descend(loss, advance, start, minibatches, elementwise)
        return params, state, dict(zip(names, totals[1:] / totals[0], strict=True))

    def _move(
        self,
        gradient: ArrayTree,
        params: Any,
        state: optax.OptState,
        rate: Array,
        settings: OptimizerSettings,
    ) -> tuple[Any, optax.OptState]:
        updates, state = self._at_rate(rate).update(
            clip_norm(gradient, settings.max_grad_norm), state, params
        )
        return optax.apply_updates(params, updates), state


def _makes_a_transformation(function: Callable) -> bool:
    try:
        return isinstance(function(1e-3), optax.GradientTransformation)
    except TypeError:
        return False


def clip_norm(gradient: ArrayTree, limit: float | None) -> ArrayTree:
    """`gradient`, shrunk as a whole if its global norm is over `limit`."""
    if limit is None:
        return gradient
    return optax.tree.scale(limit / jnp.maximum(optax.tree.norm(gradient), limit), gradient)


def rate_at(settings: OptimizerSettings, steps: ops.Counter) -> Array:
    """The learning rate: linear from its first value to its floor, then held."""
    rate = jnp.asarray(settings.learning_rate)
    if settings.decay_steps is None:
        return rate
    progress = jnp.minimum(steps.as_float() / settings.decay_steps, 1.0)
    return rate * (1 - progress * (1 - settings.final_rate_fraction))
