"""TRPO: single paths or vines, joined to the trust-region step."""

from typing import Any, Literal

from jaxrl.algorithms.transforms import OnPolicySettings, on_policy_defaults
from jaxrl.assembly import algorithm
from jaxrl.collectors.base import Collector
from jaxrl.collectors.rollout import rollout
from jaxrl.collectors.vine import BranchSettings, VineSettings, vine
from jaxrl.envs.adapter import Env
from jaxrl.errors import ConfigError
from jaxrl.learners.base import Learner
from jaxrl.learners.trpo import StepSettings, TRPOSettings
from jaxrl.learners.trpo import trpo as trpo_single_path
from jaxrl.learners.trpo_vine import trpo_vine
from jaxrl.settings import setting


class TRPO(TRPOSettings, OnPolicySettings, VineSettings):
    sampling: Literal["single_path", "vine"] = setting("single_path", "How Q-values are sampled.")

    def check(self) -> None:
        if self.sampling == "single_path":
            self.check_batch(self.num_envs * self.num_steps)


@algorithm(TRPO, on_policy_defaults)
def trpo(env: Env, settings: TRPO, **parts: Any) -> tuple[Collector, Learner]:
    """Trust region policy optimisation, for discrete or continuous actions."""
    spaces = env.observation_space, env.action_space
    if settings.sampling == "single_path":
        collector, learner = rollout(env, settings), trpo_single_path(*spaces, settings, **parts)
        others = set(BranchSettings.rules())
    else:
        for name in parts.keys() - {"network"}:
            raise ConfigError(
                f"{name}= has no effect with sampling='vine', which has no critic and its own loss."
            )
        collector, learner = vine(env, settings), trpo_vine(*spaces, settings, **parts)
        others = TRPOSettings.rules().keys() - StepSettings.rules().keys() - {"gamma"}
        others |= {"gsde", "gsde_period"}
    unused = dict.fromkeys(others, f"with sampling={settings.sampling!r}")
    return collector._replace(unused={**collector.unused, **unused}), learner
