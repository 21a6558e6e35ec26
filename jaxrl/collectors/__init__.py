"""Collectors turn a policy and environments into batches."""

from jaxrl.batches import Branches, Episodes, RecurrentRollout, Rollout, Scored, Transitions
from jaxrl.collectors.base import Collector, CollectorState
from jaxrl.collectors.episodes import candidate_episodes, episodes
from jaxrl.collectors.replay import replay
from jaxrl.collectors.rollout import rollout
from jaxrl.collectors.vine import vine
from jaxrl.settings.shared import EpisodeSettings, ReplaySettings, RolloutSettings, VineSettings

__all__ = [
    "Branches",
    "Collector",
    "CollectorState",
    "EpisodeSettings",
    "Episodes",
    "RecurrentRollout",
    "ReplaySettings",
    "Rollout",
    "RolloutSettings",
    "Scored",
    "Transitions",
    "VineSettings",
    "candidate_episodes",
    "episodes",
    "replay",
    "rollout",
    "vine",
]
