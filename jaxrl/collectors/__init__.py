"""Collectors turn a policy and environments into batches."""

from jaxrl.collectors.base import Collector, CollectorState
from jaxrl.collectors.episodes import Episodes, EpisodeSettings, Scored, candidate_episodes, episodes
from jaxrl.collectors.replay import ReplaySettings, Transitions, replay
from jaxrl.collectors.rollout import RecurrentRollout, Rollout, RolloutSettings, rollout
from jaxrl.collectors.vine import Branches, VineSettings, vine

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
