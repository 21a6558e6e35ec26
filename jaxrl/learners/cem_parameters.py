"""The cross-entropy method on a policy's weights: no gradients, only a score for each candidate."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl import ops
from jaxrl.collectors.base import Metrics
from jaxrl.collectors.episodes import Scored
from jaxrl.envs.spaces import as_space
from jaxrl.errors import ConfigError
from jaxrl.learners.actors import choose_actor
from jaxrl.learners.base import Learner, LearnerState, make_learner
from jaxrl.learners.cem import EliteSettings, elite_metrics
from jaxrl.learners.checks import check_shapes
from jaxrl.networks.actor_critic import init_params
from jaxrl.settings import setting


class ParameterSettings(EliteSettings):
    initial_std: float = setting(0.5, "First spread of each weight.", at_least=0)
    min_std: float = setting(0.01, "Floor on the spread.", above=0)
    extra_std: float = setting(0.25, "Extra noise on each weight.", at_least=0)
    extra_std_decay: float = setting(0.95, "Share of the extra noise left by a refit.", at_least=0, at_most=1)


class Spread(NamedTuple):
    """The rest of the Gaussian whose mean is the policy, and the key of its next candidates."""

    std: Any
    extra_std: Array
    key: Array


def cem_parameters(
    observation_space: Any,
    action_space: Any,
    settings: ParameterSettings | None = None,
    *,
    population: int = 16,
    network: nn.Module | None = None,
    **changes: Any,
) -> Learner:
    """A learner on `Scored` candidates. `learner.acting_params(state)` gives the next `population`."""
    settings = (settings or ParameterSettings()).parsed(**changes)
    observation_space, action_space = as_space(observation_space), as_space(action_space)
    actor = choose_actor(observation_space, action_space, settings, network)
    if population < 2:
        raise ConfigError(f"Choosing elites takes at least 2 candidates, but got {population}.")

    def method(settings: ParameterSettings) -> ops.CrossEntropyMethod:
        return ops.cross_entropy_method(
            population=population,
            percentile=settings.percentile,
            initial_std=settings.initial_std,
            min_std=settings.min_std,
            extra_std=settings.extra_std,
            extra_std_decay=settings.extra_std_decay,
        )

    def gaussian(state: LearnerState) -> ops.Gaussian:
        return ops.Gaussian(state.params, state.optimizer_state.std, state.optimizer_state.extra_std)

    def init(key: Array, settings: ParameterSettings) -> tuple[Any, Spread]:
        init_key, ask_key = jax.random.split(key)
        mean, std, extra_std = method(settings).init(init_params(actor.network, init_key, observation_space))
        return mean, Spread(std, extra_std, ask_key)

    def ask(state: LearnerState) -> Any:
        return method(state.settings).ask(gaussian(state), state.optimizer_state.key)

    def update(state: LearnerState, batch: Scored) -> tuple[LearnerState, Metrics]:
        check_shapes(batch, score=(len(jax.tree.leaves(batch.candidates)[0]),))
        mean, std, extra_std = method(state.settings).update(gaussian(state), *batch)
        key, ask_key = jax.random.split(state.key)
        elite = ops.select_elites(batch.score, percentile=state.settings.percentile)
        metrics = {**elite_metrics(batch.score, elite), "parameter_std": ravel_pytree(std)[0].mean()}
        return state._replace(params=mean, optimizer_state=Spread(std, extra_std, ask_key), key=key), metrics

    unused = {"initial_log_std": "with search='parameters', whose candidates act greedily"} | actor.unused
    learner = make_learner(init, update, actor.network, settings, given=changes, unused=unused)
    return learner._replace(acting_params=ask)
