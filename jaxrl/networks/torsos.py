"""Flax modules that turn one observation into a feature vector."""

import math
from typing import Literal

import flax.linen as nn
import jax
from jax import Array

from jaxrl.networks.initializers import orthogonal

Activation = Literal["tanh", "relu", "elu", "gelu", "swish"]


def dense(size: int, gain: float = math.sqrt(2)) -> nn.Dense:
    return nn.Dense(size, kernel_init=orthogonal(gain))


class MLP(nn.Module):
    """Dense layers over the flattened observation."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        features = observation.reshape(-1)
        for size in self.hidden_sizes:
            features = _activate(dense(size)(features), self.activation, self.layer_norm)
        return features


class CNN(nn.Module):
    """3x3 convolutions over a `[height, width, channels]` image, then an MLP.

    A convolution has stride 2 while the image is over 16 pixels on both sides.
    """

    channels: tuple[int, ...] = (16,)
    hidden_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        image = observation.reshape(*observation.shape[:2], -1)
        for size in self.channels:
            convolution = nn.Conv(
                size,
                kernel_size=(3, 3),
                strides=2 if min(image.shape[:2]) > 16 else 1,
                padding="VALID" if min(image.shape[:2]) >= 3 else "SAME",
                kernel_init=orthogonal(math.sqrt(2)),
            )
            image = _activate(convolution(image), self.activation, self.layer_norm)
        return MLP(self.hidden_sizes, self.activation, self.layer_norm)(image)


def _activate(values: Array, activation: Activation, layer_norm: bool) -> Array:
    return getattr(jax.nn, activation)(nn.LayerNorm()(values) if layer_norm else values)
