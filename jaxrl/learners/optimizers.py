"""One optimiser step, with gradient clipping and the learning-rate schedule, for every learner."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import hardware, kernels, ops
from jaxrl.collectors.base import Metrics
from jaxrl.errors import ConfigError
from jaxrl.settings import Settings, setting

OptimizerLike: TypeAlias = optax.GradientTransformation | Callable[[Array], optax.GradientTransformation]


class OptimizerSettings(Settings):
    learning_rate: float = setting(3e-4, "The optimiser's first step size.", at_least=0)
    max_grad_norm: float | None = setting(0.5, "Limit on the gradient's global norm.", above=0)
    decay_steps: float | None = setting(
        None, "Environment steps over which the rate falls; `train` uses its budget.", at_least=1
    )
    final_rate_fraction: float = setting(
        0.05, "Share of the learning rate left after the decay; 1 holds it.", above=0, at_most=1
    )


class Flat(NamedTuple):
    """Marks an elementwise optimiser. It steps one flat vector: a few kernels, not a few per layer."""

    at_rate: Callable[[Array], optax.GradientTransformation]

    def __call__(self, learning_rate: Array) -> optax.GradientTransformation:
        return self.at_rate(learning_rate)


# For networks of 256x256, where a flat vector costs a CPU more in copies than it saves in kernels.
layerwise_adam = functools.partial(optax.adam, eps=1e-5)
adam = Flat(layerwise_adam)
rmsprop = Flat(functools.partial(optax.rmsprop, decay=0.99, eps=1e-5, eps_in_sqrt=False))


class Optimizer:
    """An Optax transformation, or a function from the learning rate to one, behind `max_grad_norm`."""

    def __init__(self, optimizer: Any):
        self.unused: dict[str, str] = {}
        self._at_rate = optimizer
        if isinstance(optimizer, optax.GradientTransformation):
            self._at_rate = lambda rate: optimizer
            reason = "with a finished optimizer=; pass a function of the rate, such as optax.adam"
            self.unused = dict.fromkeys(("learning_rate", "decay_steps", "final_rate_fraction"), reason)
        elif not _makes_a_transformation(optimizer):
            raise ConfigError(
                "optimizer= must be an Optax transformation or a function from the learning rate "
                f"to one, but got {optimizer!r}."
            )

    def init(self, params: Any, settings: OptimizerSettings) -> Any:
        return self._at_rate(settings.learning_rate).init(self._pack(params)[0])

    def step(
        self, gradient: Any, params: Any, state: Any, settings: OptimizerSettings, steps: ops.Counter
    ) -> tuple[Any, Any]:
        """The parameters and the optimiser's state after one step against `gradient`."""
        kernels.leave_to_xla("gradient", "optimizer", reason="only descent over minibatches has a kernel")
        packed, unpack = self._pack(params)
        packed, state = self._move(self._pack(gradient)[0], packed, state, rate_at(settings, steps), settings)
        return unpack(packed), state

    def descend(
        self,
        loss: Callable[[Any, Any], tuple[Array, Metrics]],
        params: Any,
        state: Any,
        minibatches: Any,
        settings: OptimizerSettings,
        steps: ops.Counter,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[Any, Any, Metrics]:
        """One step on the mean of `loss(params, row)` for each of `minibatches`, `[steps, rows, ...]`.

        Returns the parameters, the optimiser's state and the mean metrics. The first minibatch
        whose metrics satisfy `stop` takes no step, nor does any after it.
        """
        rate = rate_at(settings, steps)
        row = jax.tree.map(lambda leaf: leaf[0, 0], minibatches)
        names = [*jax.eval_shape(loss, params, row)[1], "loss"]

        def advance(carry: Any, gradient: Any, metrics: Metrics) -> Any:
            params, (state, running, totals) = carry
            learned = self._move(gradient, params, state, rate, settings)
            row = jnp.stack([1.0, *(metrics[name] for name in names)], dtype=jnp.float32)
            if stop is not None:
                row = jnp.where(running, row, 0.0)
                running &= ~stop(metrics)
                learned = optax.tree.where(running, learned, (params, state))
            return learned[0], (learned[1], running, totals + row)

        def step(carry: Any, minibatch: Any) -> tuple[Any, None]:
            gradient, metrics = ops.mean_gradient(loss, unpack(carry[0]), minibatch)
            return advance(carry, gradient if by_layer else self._pack(gradient)[0], metrics), None

        backend = kernels.active_backend()
        # On an accelerator, cutting a flat vector into layers at every step costs more than it saves.
        by_layer = backend or (not hardware.is_cpu() and len(jax.tree.leaves(minibatches)[0]) > 1)
        layered = self._layers_of(state, params) if by_layer else state
        start, unpack = (params, _same) if by_layer else self._pack(params)
        carry = start, (layered, True, jnp.zeros(1 + len(names), jnp.float32))
        fused = backend and backend.attempt(
            "gradient",
            kernels.descend,
            loss,
            advance,
            carry,
            minibatches,
            attempt=functools.partial(backend.attempt, "optimizer"),
        )
        end, (layered, _, totals) = fused or jax.lax.scan(step, carry, minibatches)[0]
        state = self._vectors_of(layered, state) if by_layer else layered
        return unpack(end), state, dict(zip(names, totals[1:] / totals[0], strict=True))

    def _layers_of(self, state: Any, params: Any) -> Any:
        """The state with a tree like `params` in the place of each flat vector."""
        unpack = self._pack(params)[1]
        return jax.tree.map(lambda leaf: unpack(leaf) if jnp.ndim(leaf) else leaf, state)

    def _vectors_of(self, layered: Any, like: Any) -> Any:
        return jax.tree.map(lambda old, new: self._pack(new)[0] if jnp.ndim(old) else new, like, layered)

    def _move(
        self, gradient: Any, packed: Any, state: Any, rate: Array, settings: OptimizerSettings
    ) -> tuple[Any, Any]:
        gradient = clip_norm(gradient, settings.max_grad_norm)
        updates, state = self._at_rate(rate).update(gradient, state, packed)
        return optax.apply_updates(packed, updates), state

    def _pack(self, tree: Any) -> tuple[Any, Callable[[Any], Any]]:
        if not isinstance(self._at_rate, Flat):
            return tree, _same
        # XLA splits a long vector between cores, and vectorises only if the parts come out equal.
        size = sum(jnp.size(leaf) for leaf in jax.tree.leaves(tree))
        flat, unravel = ravel_pytree((tree, jnp.zeros(-size % 3840 if size > 2**14 else 0, jnp.float32)))
        return flat, lambda flat: unravel(flat)[0]


def _same(tree: Any) -> Any:
    return tree


def _makes_a_transformation(function: Any) -> bool:
    try:
        return isinstance(function(1e-3), optax.GradientTransformation)
    except TypeError:
        return False


def clip_norm(gradient: Any, limit: float | None) -> Any:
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
