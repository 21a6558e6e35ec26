"""The adapter over gymnax, Brax and MuJoCo Playground, and spaces."""

from jaxrl.envs.spaces import Bounds, Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, as_space

__all__ = ["Bounds", "Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete", "Tuple", "as_space"]
