"""How well a policy does."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl import hardware
from jaxrl.collectors.episodes import play_policy
from jaxrl.collectors.play import Played
from jaxrl.envs.adapter import Env
from jaxrl.envs.hosted import result_of
from jaxrl.envs.legacy import LIMIT_NAMES, time_limit
from jaxrl.envs.make import make_env
from jaxrl.execution import choose_backend
from jaxrl.networks.policy import Policy, check_is_policy, fit_to
from jaxrl.options.run import RunSettings
from jaxrl.training.compiler import compile_once

# Ends the episodes of an environment that has no time limit of its own.
_MAX_EPISODE_STEPS = 100_000


def evaluate(
    policy: Policy,
    env: Any,
    episodes: int = 128,
    seed: int = 0,
    *,
    greedy: bool = True,
    max_steps: int | None = None,
    backend: str = "auto",
    env_params: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """The undiscounted return of each of `episodes` whole episodes.

    One that passes `max_steps` is cut off, with a warning. By default that is 100,000 steps, or the
    environment's time limit if that is later.
    """
    check_is_policy(policy)
    env = make_env(env, env_params, env_kwargs)
    return np.array(
        play(policy, env, episodes, seed, max_steps, greedy=greedy, backend=backend).episode_return
    )


def play(
    policy: Policy, env: Env, episodes: Any, seed: Any, max_steps: Any, *, greedy: bool, backend: str = "auto"
) -> Played:
    backend = choose_backend(backend).name
    episodes, max_steps, key = parse_options(episodes, max_steps, seed)
    policy, env = fit_to(policy, env)
    max_steps = max_steps or longest_episode(env)
    inputs, structure = jax.tree.flatten((jax.device_get(policy), key, env.traced_params()))
    options = {"episodes": episodes, "max_steps": max_steps, "greedy": greedy, "backend": backend}
    player = _player(env, structure, tuple(map(jax.typeof, inputs)), hardware.trace_settings(), **options)
    played = result_of(env.host, player, *inputs)
    if cut := int(played.is_cut.sum()):
        warn_of_cuts(cut, episodes, max_steps, "max_steps")
    return played


def parse_options(episodes: Any, max_steps: Any, seed: Any) -> tuple[int, int | None, jax.Array]:
    rules = RunSettings.rules()
    episodes = dataclasses.replace(rules["eval_episodes"], name="episodes", kind=int).parse(episodes)
    max_steps = dataclasses.replace(rules["eval_max_steps"], name="max_steps").parse(max_steps)
    return episodes, max_steps, jax.random.key(rules["seed"].parse(seed))


def longest_episode(env: Env, swept: Mapping[str, np.ndarray] = {}) -> int:
    """The default cap, which is past every time limit. Some environments end one step after theirs."""
    limits = [time_limit(env.source, env.params) or 0, *(swept[x].max() for x in LIMIT_NAMES if x in swept)]
    return int(min(max(_MAX_EPISODE_STEPS, float(max(limits)) + 1), 2**31 - 1))


def warn_of_cuts(cut: int, episodes: int, max_steps: int, argument: str) -> None:
    warnings.warn(
        f"{cut:,} of {episodes:,} episodes had not ended after {max_steps:,} steps, so their returns cover "
        f"only those. Raise {argument}, or give the environment a time limit.",
        stacklevel=3,
    )


@functools.lru_cache(maxsize=8)
def _player(env: Env, structure: Any, types: tuple, trace_settings: str, **options: Any) -> Callable:
    def play(*inputs: jax.Array) -> Played:
        return play_policy(env, *jax.tree.unflatten(structure, inputs), **options)

    return compile_once(jax.jit(play).trace(*types), {}).result()
