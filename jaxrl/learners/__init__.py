"""Learners: `init` and `update(state, batch)` pairs that know spaces but no environment."""

from jaxrl.collectors import Branches, Episodes, RecurrentRollout, Rollout, Transitions
from jaxrl.learners.a2c import A2CSettings, a2c, a2c_loss
from jaxrl.learners.advantages import AdvantageSettings, Sample, estimate_advantages, make_forward
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.cem import CEMSettings, cem, cem_loss
from jaxrl.learners.cem_parameters import ParameterSettings, cem_parameters
from jaxrl.learners.dqn import DQNSettings, dqn
from jaxrl.learners.optimizers import Optimizer, OptimizerSettings
from jaxrl.learners.ppo import PPOSettings, ppo, ppo_loss
from jaxrl.learners.pqn import PQNSettings, pqn
from jaxrl.learners.sac import SACSettings, sac
from jaxrl.learners.targets import TargetSample, td_loss
from jaxrl.learners.td3 import DDPGSettings, TD3Settings, ddpg, td3
from jaxrl.learners.trpo import TRPOSettings, trpo, trpo_loss
from jaxrl.learners.trpo_vine import trpo_vine

__all__ = [
    "A2CSettings",
    "AdvantageSettings",
    "Branches",
    "CEMSettings",
    "DDPGSettings",
    "DQNSettings",
    "Episodes",
    "Learner",
    "LearnerState",
    "Optimizer",
    "OptimizerSettings",
    "PPOSettings",
    "PQNSettings",
    "ParameterSettings",
    "RecurrentRollout",
    "Rollout",
    "SACSettings",
    "Sample",
    "TD3Settings",
    "TRPOSettings",
    "TargetSample",
    "Transitions",
    "a2c",
    "a2c_loss",
    "cem",
    "cem_loss",
    "cem_parameters",
    "ddpg",
    "dqn",
    "estimate_advantages",
    "make_forward",
    "make_learner",
    "ppo",
    "ppo_loss",
    "pqn",
    "sac",
    "td3",
    "td_loss",
    "trpo",
    "trpo_loss",
    "trpo_vine",
]
