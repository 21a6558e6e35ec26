"""The on-policy methods normalise by default, as they learn poorly from data of an unknown scale."""

from collections.abc import Mapping
from typing import Any

from jaxrl.collectors.rollout import RolloutSettings
from jaxrl.envs.adapter import Env
from jaxrl.envs.nested_spaces import encoded_example, leaf_spaces


class NormalizedSettings(RolloutSettings):
    normalize_observations: bool = True
    normalize_rewards: bool = True


def leave_raw(env: Env, parts: Mapping[str, Any]) -> dict[str, bool]:
    """The normalisers that stay off unless a preset or the user asks for them."""
    if parts.keys() & {"network", "loss"}:
        # A user's own code may rely on the environment's units.
        return {"normalize_observations": False, "normalize_rewards": False}
    parts_seen = map(encoded_example, leaf_spaces(env.observation_space))
    if all(part.dtype == "uint8" or part.ndim > 1 for part in parts_seen):
        # Images and one-hot vectors have a known scale, and standardising would blow up their rare entries.
        return {"normalize_observations": False}
    return {}
