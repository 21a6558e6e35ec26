"""One piece of work, stated for both jaxrl and Rejax."""

from collections.abc import Callable
from typing import Any, NamedTuple

# The peers do not normalise unless asked.
RAW = {"normalize_observations": False, "normalize_rewards": False}


class Workload(NamedTuple):
    algorithm: str
    env: str
    settings: dict[str, Any]
    """For jaxrl, with no preset."""
    rejax_settings: dict[str, Any]
    """For the `create` of Rejax's class of the same name."""
    steps: tuple[int, int]
    """Per seed: on a CPU, and on an accelerator. A whole number of updates."""
    seeds: tuple[int, int] = (1, 1)
    adjust_rejax: Callable[[Any], Any] = lambda algo: algo
    """For what `create` cannot set."""
