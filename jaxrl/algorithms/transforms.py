"""Which transforms of observations, rewards and actions are on by default."""

from collections.abc import Mapping
from typing import Any

from jaxrl.envs.adapter import Env
from jaxrl.envs.nested_spaces import encoded_example, leaf_spaces
from jaxrl.networks.actor_critic import bounds_its_actions


def action_defaults(env: Env, parts: Mapping[str, Any]) -> dict[str, bool]:
    """A network that keeps to -1 to 1 by itself must still reach the bounds."""
    is_bounded = "network" in parts and bounds_its_actions(parts["network"], env.observation_space)
    return {"soft_bounds": False} if is_bounded else {}


def observation_defaults(env: Env, parts: Mapping[str, Any]) -> dict[str, bool]:
    # Images and one-hot vectors have a known scale, and standardising would blow up their rare entries.
    seen = map(encoded_example, leaf_spaces(env.observation_space))
    is_scaled = all(part.dtype == "uint8" or part.ndim > 1 for part in seen)
    return {"normalize_observations": False} if is_scaled else {}


def on_policy_defaults(env: Env, parts: Mapping[str, Any]) -> dict[str, bool]:
    return action_defaults(env, parts) | observation_defaults(env, parts)
