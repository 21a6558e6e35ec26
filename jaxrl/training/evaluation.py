"""How well a policy does."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.collectors.episodes import episode_returns
from jaxrl.envs.make import make_env
from jaxrl.envs.names import names_code
from jaxrl.kernels import Backend
from jaxrl.networks.policy import Policy, check_fits, check_is_policy
from jaxrl.training.job import RunSettings

# Ends the episodes of an environment that has no time limit of its own.
MAX_EPISODE_STEPS = 100_000

_play = jax.jit(episode_returns, static_argnames=("env", "episodes", "max_steps", "greedy", "backend"))


def evaluate(
    policy: Policy,
    env: Any,
    episodes: int = 128,
    seed: int = 0,
    *,
    greedy: bool = True,
    backend: str = "auto",
    env_params: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """The undiscounted return of each of `episodes` whole episodes."""
    check_is_policy(policy)
    backend = Backend(backend).name
    rules = RunSettings.rules()
    episodes = dataclasses.replace(rules["eval_episodes"], name="episodes").parse(episodes)
    key = jax.random.key(rules["seed"].parse(seed))
    if isinstance(env, str) and not names_code(env) and env_params is None and env_kwargs in (None, {}):
        env = _plain_env(env)
    env = make_env(env, env_params, env_kwargs)
    check_fits(policy, env)
    options = {"episodes": episodes, "max_steps": MAX_EPISODE_STEPS, "greedy": greedy, "backend": backend}
    return np.array(_play(env, policy, key, env.traced_params(), **options))


@functools.cache
def _plain_env(name: str) -> Any:
    """The same object for the same name, so that a second evaluation compiles nothing."""
    return make_env(name)
