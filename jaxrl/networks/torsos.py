"""Flax modules that turn one observation into a feature vector."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import hardware
from jaxrl.envs.array_spaces import has_channels_first
from jaxrl.envs.spaces import Nested
from jaxrl.networks.initializers import orthogonal
from jaxrl.settings.shared import Activation, ChannelAxis, Precision

# Mnih et al. 2015.
NATURE_CHANNELS, NATURE_WINDOWS = (32, 64, 64), ((8, 4), (4, 2), (3, 1))
_PRODUCTS: dict[str, Any] = {"default": None, "bfloat16": jax.lax.DotAlgorithmPreset.BF16_BF16_F32}


def dense(size: int, gain: float = math.sqrt(2), precision: Precision = "default") -> nn.Dense:
    if precision == "bfloat16" and not hardware.current().has_bfloat16:
        return nn.Dense(size, kernel_init=orthogonal(gain), dot_general=_product_of_rounded)
    return nn.Dense(size, kernel_init=orthogonal(gain), precision=_PRODUCTS[precision])


def _product_of_rounded(left: Array, right: Array, *args: Any, **options: Any) -> Array:
    """The values of a bfloat16 product, without its speed."""
    left, right = (jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7) for x in (left, right))
    return jax.lax.dot_general(left, right, *args, **options)


class MLP(nn.Module):
    """Dense layers over the flattened observation."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    layer_norm: bool = False
    precision: Precision = "default"

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        features = observation.reshape(-1)
        for size in self.hidden_sizes:
            features = _activate(
                dense(size, precision=self.precision)(features), self.activation, self.layer_norm
            )
        return features


class CNN(nn.Module):
    """Convolutions over an image, then an MLP.

    `windows` has the size and stride of each. By default they are 3x3, with stride 2 while the image is
    over 16 pixels on both sides.
    """

    channels: tuple[int, ...] = (16,)
    hidden_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu"
    layer_norm: bool = False
    precision: Precision = "default"
    channel_axis: ChannelAxis = "auto"
    windows: tuple[tuple[int, int], ...] = ()

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        image = observation.reshape(*observation.shape[:2], -1)
        if observation.ndim == 3 and (
            has_channels_first(observation.shape)
            if self.channel_axis == "auto"
            else self.channel_axis == "first"
        ):
            image = jnp.moveaxis(image, 0, -1)
        for layer, size in enumerate(self.channels):
            side = min(image.shape[:2])
            window, stride = self.windows[layer] if self.windows else (3, 2 if side > 16 else 1)
            convolution = nn.Conv(
                size,
                kernel_size=(window, window),
                strides=stride,
                padding="VALID" if side >= window else "SAME",
                kernel_init=orthogonal(math.sqrt(2)),
            )
            image = _activate(convolution(image), self.activation, self.layer_norm)
        return MLP(self.hidden_sizes, self.activation, self.layer_norm, self.precision)(image)


class NestedCNN(nn.Module):
    """For a Dict or Tuple: convolutions over each of its images, then an MLP over those and the rest."""

    space: Nested
    channels: tuple[int, ...] = (16,)
    hidden_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu"
    layer_norm: bool = False
    precision: Precision = "default"
    channel_axis: ChannelAxis = "auto"
    windows: tuple[tuple[int, int], ...] = ()

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        layers = self.channels, (), self.activation, self.layer_norm
        parts = [
            CNN(*layers, channel_axis=self.channel_axis, windows=self.windows)(part)
            if is_image(part)
            else part.ravel()
            for part in jax.tree.leaves(self.space.unflatten(observation))
        ]
        return MLP(self.hidden_sizes, self.activation, self.layer_norm, self.precision)(
            jnp.concatenate(parts)
        )


def is_image(array: Array) -> bool:
    return array.ndim in (2, 3)


def _activate(values: Array, activation: Activation, layer_norm: bool) -> Array:
    return getattr(jax.nn, activation)(nn.LayerNorm()(values) if layer_norm else values)
