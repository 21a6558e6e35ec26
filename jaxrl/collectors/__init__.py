"""Collectors turn a policy and environments into batches."""

from jaxrl.collectors.base import Collector, CollectorState
from jaxrl.collectors.rollout import Rollout, RolloutSettings, rollout

__all__ = ["Collector", "CollectorState", "Rollout", "RolloutSettings", "rollout"]
