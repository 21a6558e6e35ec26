"""Each algorithm's collector and learner. Its settings are in the learner's file."""

from typing import Any

import jax
import numpy as np

from jaxrl import collectors, learners
from jaxrl.algorithms.recipe import algorithm
from jaxrl.algorithms.transforms import action_defaults, observation_defaults, on_policy_defaults
from jaxrl.collectors.episodes import episode_limit
from jaxrl.envs.adapter import Env
from jaxrl.envs.bounds import FAR
from jaxrl.errors import ConfigError
from jaxrl.learners.a2c import A2C
from jaxrl.learners.cem import CEM
from jaxrl.learners.checks import check_sequences
from jaxrl.learners.dqn import DQN
from jaxrl.learners.ppo import PPO
from jaxrl.learners.pqn import PQN
from jaxrl.learners.sac import SAC
from jaxrl.learners.td3 import DDPG, TD3
from jaxrl.learners.trpo import TRPO
from jaxrl.networks import RecurrentActorCritic

Pair = tuple[collectors.Collector, learners.Learner]


@algorithm(PPO, on_policy_defaults)
def ppo(env: Env, settings: PPO, **parts: Any) -> Pair:
    """Proximal policy optimisation, for discrete or continuous actions."""
    return _with_rollout(env, settings, learners.ppo(*env.spaces, settings, **parts))


@algorithm(A2C, on_policy_defaults)
def a2c(env: Env, settings: A2C, **parts: Any) -> Pair:
    """Advantage actor-critic, for discrete or continuous actions."""
    return _with_rollout(env, settings, learners.a2c(*env.spaces, settings, **parts))


@algorithm(TRPO, on_policy_defaults)
def trpo(env: Env, settings: TRPO, **parts: Any) -> Pair:
    """Trust region policy optimisation, for discrete or continuous actions."""
    if settings.sampling == "single_path":
        return collectors.rollout(env, settings), learners.trpo(*env.spaces, settings, **parts)
    _check_has_no_critic(env, "sampling='vine'")
    for name in parts.keys() - {"network"}:
        raise ConfigError(
            f"{name}= has no effect with sampling='vine', which has no critic and its own loss."
        )
    return collectors.vine(env, settings), learners.trpo_vine(*env.spaces, settings, **parts)


@algorithm(CEM, action_defaults)
def cem(env: Env, settings: CEM, **parts: Any) -> Pair:
    """The cross-entropy method, for discrete or continuous actions."""
    _check_has_no_critic(env, "cem")
    if settings.search == "episodes":
        learner = learners.cem(*env.spaces, settings, max_steps=episode_limit(env, settings), **parts)
        return collectors.episodes(env, settings), learner
    for name in parts.keys() - {"network"}:
        raise ConfigError(f"{name}= has no effect with search='parameters', which takes no gradients.")
    learner = learners.cem_parameters(*env.spaces, settings, population=settings.num_envs, **parts)
    return collectors.candidate_episodes(env, settings), learner


@algorithm(DDPG)
def ddpg(env: Env, settings: DDPG, **parts: Any) -> Pair:
    """Deep deterministic policy gradient, for bounded continuous actions."""
    return _bounded_replay(env, settings), learners.td3(*env.spaces, settings, **parts)


@algorithm(TD3)
def td3(env: Env, settings: TD3, **parts: Any) -> Pair:
    """Twin delayed DDPG, for bounded continuous actions."""
    return _bounded_replay(env, settings), learners.td3(*env.spaces, settings, **parts)


@algorithm(SAC)
def sac(env: Env, settings: SAC, **parts: Any) -> Pair:
    """Soft actor-critic, for bounded continuous actions."""
    return _bounded_replay(env, settings), learners.sac(*env.spaces, settings, **parts)


@algorithm(DQN, observation_defaults)
def dqn(env: Env, settings: DQN, **parts: Any) -> Pair:
    """Double deep Q-learning, for discrete actions."""
    _check_has_no_critic(env, "dqn")
    return collectors.replay(env, settings), learners.dqn(*env.spaces, settings, **parts)


@algorithm(PQN)
def pqn(env: Env, settings: PQN, **parts: Any) -> Pair:
    """Q(lambda) on parallel environments with no replay, for discrete actions."""
    _check_has_no_critic(env, "pqn")
    return collectors.rollout(env, settings), learners.pqn(*env.spaces, settings, **parts)


def _check_has_no_critic(env: Env, name: str) -> None:
    if env.critic_only:
        raise ConfigError(f"critic_only needs a critic apart from the policy, and {name} has none.")


def _with_rollout(env: Env, settings: PPO | A2C, learner: learners.Learner) -> Pair:
    if isinstance(learner.network, RecurrentActorCritic):
        check_sequences(settings.num_envs, settings)
    return collectors.rollout(env, settings), learner


def _bounded_replay(env: Env, settings: TD3 | SAC) -> collectors.Collector:
    """An actor that ends in tanh could reach only -1 to 1 of an unbounded action."""
    with jax.ensure_compile_time_eval():
        bounds = env.bounds()
    is_known = not any(isinstance(side, jax.core.Tracer) for side in bounds or ())
    if bounds and is_known and np.abs(bounds).max() >= FAR:
        raise ConfigError(
            f"This algorithm needs finite action bounds, but {env.name} has {bounds.low} to {bounds.high}. "
            "Bound its action space, or use ppo, trpo, a2c or cem."
        )
    settings.check_cycles(settings.gradient_steps)
    return collectors.replay(env, settings)
