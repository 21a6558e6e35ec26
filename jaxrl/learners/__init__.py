"""Learners: `init` and `update(state, batch)` pairs that know spaces but no environment."""

from jaxrl.collectors.rollout import Rollout
from jaxrl.learners.a2c import A2CSettings, a2c, a2c_loss
from jaxrl.learners.advantages import Sample
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.optimizers import Optimizer, OptimizerSettings
from jaxrl.learners.ppo import PPOSettings, ppo, ppo_loss

__all__ = [
    "A2CSettings",
    "Learner",
    "LearnerState",
    "Optimizer",
    "OptimizerSettings",
    "PPOSettings",
    "Rollout",
    "Sample",
    "a2c",
    "a2c_loss",
    "make_learner",
    "ppo",
    "ppo_loss",
]
