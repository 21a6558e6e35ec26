"""The cross-entropy method on a policy's weights: no gradients, only a score for each candidate."""

from typing import Any

import flax.linen as nn
import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import ops
from jaxrl.batches import Metrics, Params, Scored
from jaxrl.envs.spaces import Space, as_space
from jaxrl.errors import ConfigError
from jaxrl.learners import checks
from jaxrl.learners.actors import LoneActor
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.cem import ParameterSettings, elite_metrics
from jaxrl.networks import unused_network_settings


class SearchState(LearnerState):
    """A Gaussian over weights, whose mean is `params`. It has no optimiser."""

    settings: ParameterSettings
    std: Params
    extra_std: Array
    candidates_key: Array

    @property
    def gaussian(self) -> ops.Gaussian:
        return ops.Gaussian(self.params, self.std, self.extra_std)


def update(state: SearchState, batch: Scored) -> tuple[SearchState, Metrics]:
    mean, std, extra_std = _method(state.settings, len(batch.score)).update(state.gaussian, *batch)
    key, candidates_key = jax.random.split(state.key)
    elite = ops.select_elites(batch.score, percentile=state.settings.percentile)
    metrics = {**elite_metrics(batch.score, elite), "parameter_std": ravel_pytree(std)[0].mean()}
    return state.replace(
        params=mean, std=std, extra_std=extra_std, candidates_key=candidates_key, key=key
    ), metrics


def _method(settings: ParameterSettings, population: int) -> ops.CrossEntropyMethod:
    names = "percentile", "initial_std", "min_std", "extra_std", "extra_std_decay"
    return ops.cross_entropy_method(
        population=population, **{name: getattr(settings, name) for name in names}
    )


def cem_parameters(
    observation_space: Space,
    action_space: Space,
    settings: ParameterSettings | None = None,
    *,
    network: nn.Module | None = None,
    population: int = 16,
    **changes: Any,
) -> Learner:
    """A learner on `Scored` candidates. `learner.acting_params(state)` gives the next `population`."""
    settings = (settings or ParameterSettings()).parsed(**changes)
    spaces = as_space(observation_space), as_space(action_space)
    actor = LoneActor(*spaces, settings, network)
    if population < 2:
        raise ConfigError(f"Choosing elites takes at least 2 candidates, but got {population}.")
    unused = unused_network_settings(settings, spaces[1], network, search="parameters")

    def init(key: Array, settings: ParameterSettings) -> tuple:
        init_key, candidates_key = jax.random.split(key)
        mean, std, extra_std = _method(settings, population).init(actor.init(init_key))
        return mean, None, std, extra_std, candidates_key

    def ask(state: SearchState) -> Params:
        return _method(state.settings, population).ask(state.gaussian, state.candidates_key)

    def check(batch: Scored) -> None:
        checks.check_shapes(batch, score=(len(jax.tree.leaves(batch.candidates)[0]),))

    learner = make_learner(
        init, update, actor.network, settings, state=SearchState, check=check, given=changes, unused=unused
    )
    return learner._replace(acting_params=ask)
