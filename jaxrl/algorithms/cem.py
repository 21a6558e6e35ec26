"""The cross-entropy method: whole episodes, joined to a fit to the best of them."""

from typing import Any, Literal

from jaxrl.algorithms.transforms import action_defaults
from jaxrl.assembly import algorithm
from jaxrl.collectors.base import Collector, SoftBoundsSettings
from jaxrl.collectors.episodes import EpisodeSettings, candidate_episodes, episode_limit, episodes
from jaxrl.envs.adapter import Env
from jaxrl.errors import ConfigError
from jaxrl.learners.base import Learner
from jaxrl.learners.cem import CEMSettings
from jaxrl.learners.cem import cem as cem_episodes
from jaxrl.learners.cem_parameters import ParameterSettings, cem_parameters
from jaxrl.settings import setting


class CEM(CEMSettings, ParameterSettings, SoftBoundsSettings, EpisodeSettings):
    search: Literal["episodes", "parameters"] = setting("episodes", "What the elites are.")
    num_envs: int = setting(16, "Episodes, or candidate weights, in each update.", at_least=2)

    def check(self) -> None:
        if self.search == "episodes" and self.memory_size and self.normalize_observations:
            raise ConfigError(
                "normalize_observations would leave remembered episodes on an old scale. Set memory_size=0."
            )


@algorithm(CEM, action_defaults)
def cem(env: Env, settings: CEM, **parts: Any) -> tuple[Collector, Learner]:
    """The cross-entropy method, for discrete or continuous actions."""
    spaces = env.observation_space, env.action_space
    if settings.search == "episodes":
        collector = episodes(env, settings)
        learner = cem_episodes(*spaces, settings, max_steps=episode_limit(env, settings), **parts)
        others = ParameterSettings.rules().keys() - CEMSettings.rules().keys()
    else:
        for name in parts.keys() - {"network"}:
            raise ConfigError(f"{name}= has no effect with search='parameters', which takes no gradients.")
        collector = candidate_episodes(env, settings)
        learner = cem_parameters(*spaces, settings, population=settings.num_envs, **parts)
        others = CEMSettings.rules().keys() - ParameterSettings.rules().keys() - {"gamma"}
    unused = dict.fromkeys(others | {"gsde", "gsde_period"}, f"with search={settings.search!r}")
    return collector._replace(unused={**collector.unused, **unused}), learner
