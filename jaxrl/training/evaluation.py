"""How well a policy does."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.collectors.episodes import episode_returns
from jaxrl.envs.make import make_env
from jaxrl.envs.spaces import encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy
from jaxrl.training.job import RunSettings

# Ends the episodes of an environment that has no time limit of its own.
MAX_EPISODE_STEPS = 100_000

_play = jax.jit(episode_returns, static_argnames=("env", "episodes", "max_steps", "greedy"))


def evaluate(
    policy: Policy,
    env: Any,
    episodes: int = 128,
    seed: int = 0,
    *,
    greedy: bool = True,
    env_params: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """The undiscounted return of each of `episodes` whole episodes."""
    if not isinstance(policy, Policy):
        raise ConfigError(f"Expected a Policy, such as run.policy(), but got {type(policy).__name__}.")
    rules = RunSettings.rules()
    episodes = dataclasses.replace(rules["eval_episodes"], name="episodes").parse(episodes)
    key = jax.random.key(rules["seed"].parse(seed))
    if isinstance(env, str) and env_params is None and not env_kwargs:
        env = _plain_env(env)
    env = make_env(env, env_params, env_kwargs)
    shapes = {encoded_example(part.observation_space).shape for part in (policy, env)}
    if len(shapes) > 1 or policy.action_space != env.action_space:
        raise ConfigError(
            f"The policy maps {policy.observation_space} to {policy.action_space}, but {env.name} "
            f"needs {env.observation_space} to {env.action_space}."
        )
    params = env.traced_params()
    return np.array(
        _play(env, policy, key, params, episodes=episodes, max_steps=MAX_EPISODE_STEPS, greedy=greedy)
    )


@functools.cache
def _plain_env(name: str) -> Any:
    """The same object for the same name, so that a second evaluation compiles nothing."""
    return make_env(name)
