"""Learners: `init` and `update(state, batch)` pairs that know spaces but no environment."""

from jaxrl.batches import Branches, Episodes, RecurrentRollout, Rollout, Transitions
from jaxrl.learners.a2c import A2CSettings, a2c, a2c_loss
from jaxrl.learners.advantages import Sample, estimate_advantages, make_forward
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.cem import CEMSettings, CEMState, ParameterSettings, cem, cem_loss
from jaxrl.learners.cem_parameters import SearchState, cem_parameters
from jaxrl.learners.dqn import DQNSettings, DQNState, dqn
from jaxrl.learners.minibatches import shuffle
from jaxrl.learners.optimizers import Optimizer
from jaxrl.learners.ppo import PPOSettings, PPOState, ppo, ppo_loss
from jaxrl.learners.pqn import PQNSettings, PQNState, pqn
from jaxrl.learners.sac import SACSettings, SACState, sac
from jaxrl.learners.targets import TargetSample, td_loss
from jaxrl.learners.td3 import DDPGSettings, TD3Settings, TD3State, ddpg, td3
from jaxrl.learners.trpo import TRPOSettings, TRPOState, trpo, trpo_loss
from jaxrl.learners.trpo_vine import trpo_vine
from jaxrl.settings.shared import AdvantageSettings, EpochSettings, OptimizerSettings

__all__ = [
    "A2CSettings",
    "AdvantageSettings",
    "Branches",
    "CEMSettings",
    "CEMState",
    "DDPGSettings",
    "DQNSettings",
    "DQNState",
    "Episodes",
    "EpochSettings",
    "Learner",
    "LearnerState",
    "Optimizer",
    "OptimizerSettings",
    "PPOSettings",
    "PPOState",
    "PQNSettings",
    "PQNState",
    "ParameterSettings",
    "RecurrentRollout",
    "Rollout",
    "SACSettings",
    "SACState",
    "Sample",
    "SearchState",
    "TD3Settings",
    "TD3State",
    "TRPOSettings",
    "TRPOState",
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
    "shuffle",
    "td3",
    "td_loss",
    "trpo",
    "trpo_loss",
    "trpo_vine",
]
