"""PPO and A2C: rollouts joined to minibatch epochs."""

from typing import Any

from jaxrl import collectors, learners
from jaxrl.algorithms.transforms import OnPolicySettings, on_policy_defaults
from jaxrl.assembly import algorithm
from jaxrl.collectors import Collector
from jaxrl.envs.adapter import Env
from jaxrl.learners import Learner
from jaxrl.learners.minibatches import check_sequences
from jaxrl.networks.recurrent import RecurrentActorCritic


class PPO(learners.PPOSettings, OnPolicySettings):
    def check(self) -> None:
        self.check_batch(self.num_envs * self.num_steps)


@algorithm(PPO, on_policy_defaults)
def ppo(env: Env, settings: PPO, **parts: Any) -> tuple[Collector, Learner]:
    """Proximal policy optimisation, for discrete or continuous actions."""
    learner = learners.ppo(env.observation_space, env.action_space, settings, **parts)
    return _with_rollout(env, settings, learner)


class A2C(learners.A2CSettings, OnPolicySettings):
    num_steps: int = 8

    def check(self) -> None:
        self.check_batch(self.num_envs * self.num_steps)


@algorithm(A2C, on_policy_defaults)
def a2c(env: Env, settings: A2C, **parts: Any) -> tuple[Collector, Learner]:
    """Advantage actor-critic, for discrete or continuous actions."""
    learner = learners.a2c(env.observation_space, env.action_space, settings, **parts)
    return _with_rollout(env, settings, learner)


def _with_rollout(env: Env, settings: PPO | A2C, learner: Learner) -> tuple[Collector, Learner]:
    if isinstance(learner.network, RecurrentActorCritic):
        check_sequences(settings.num_envs, settings)
    return collectors.rollout(env, settings), learner
