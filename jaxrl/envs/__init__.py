"""The adapter over gymnax, and spaces."""

from jaxrl.envs.spaces import Bounds, Box, Discrete, as_space

__all__ = ["Bounds", "Box", "Discrete", "as_space"]
