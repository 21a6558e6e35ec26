"""The value-based methods: replay joined to DDPG, TD3, SAC or DQN, and rollouts joined to PQN."""

from typing import Any

import jax
import numpy as np

from jaxrl import learners
from jaxrl.assembly import algorithm
from jaxrl.collectors.base import Collector
from jaxrl.collectors.replay import ReplaySettings, replay
from jaxrl.collectors.rollout import RolloutSettings, rollout
from jaxrl.envs.adapter import Env
from jaxrl.envs.bounds import FAR
from jaxrl.errors import ConfigError
from jaxrl.learners.base import Learner


class DDPG(learners.DDPGSettings, ReplaySettings):
    def check(self) -> None:
        self.check_cycles(self.gradient_steps)


@algorithm(DDPG)
def ddpg(env: Env, settings: DDPG, **parts: Any) -> tuple[Collector, Learner]:
    """Deep deterministic policy gradient, for bounded continuous actions."""
    _check_bounded(env)
    return replay(env, settings), learners.td3(env.observation_space, env.action_space, settings, **parts)


class TD3(learners.TD3Settings, ReplaySettings):
    num_steps: int = 2
    gradient_steps: int = 2

    def check(self) -> None:
        self.check_cycles(self.gradient_steps)


@algorithm(TD3)
def td3(env: Env, settings: TD3, **parts: Any) -> tuple[Collector, Learner]:
    """Twin delayed DDPG, for bounded continuous actions."""
    _check_bounded(env)
    return replay(env, settings), learners.td3(env.observation_space, env.action_space, settings, **parts)


class SAC(learners.SACSettings, ReplaySettings):
    pass


@algorithm(SAC)
def sac(env: Env, settings: SAC, **parts: Any) -> tuple[Collector, Learner]:
    """Soft actor-critic, for bounded continuous actions."""
    _check_bounded(env)
    return replay(env, settings), learners.sac(env.observation_space, env.action_space, settings, **parts)


class DQN(learners.DQNSettings, ReplaySettings):
    num_steps: int = 4
    batch_size: int = 64


@algorithm(DQN)
def dqn(env: Env, settings: DQN, **parts: Any) -> tuple[Collector, Learner]:
    """Double deep Q-learning, for discrete actions."""
    return replay(env, settings), learners.dqn(env.observation_space, env.action_space, settings, **parts)


class PQN(learners.PQNSettings, RolloutSettings):
    num_steps: int = 32

    def check(self) -> None:
        self.check_batch(self.num_envs * self.num_steps)


@algorithm(PQN)
def pqn(env: Env, settings: PQN, **parts: Any) -> tuple[Collector, Learner]:
    """Q(lambda) on parallel environments with no replay, for discrete actions."""
    return rollout(env, settings), learners.pqn(env.observation_space, env.action_space, settings, **parts)


def _check_bounded(env: Env) -> None:
    """An actor that ends in tanh could reach only -1 to 1 of an unbounded action."""
    with jax.ensure_compile_time_eval():
        bounds = env.bounds()
    is_known = not any(isinstance(side, jax.core.Tracer) for side in bounds or ())
    if bounds and is_known and np.abs(bounds).max() >= FAR:
        raise ConfigError(
            f"This algorithm needs finite action bounds, but {env.name} has {bounds.low} to {bounds.high}. "
            "Bound its action space, or use ppo, trpo, a2c or cem."
        )
