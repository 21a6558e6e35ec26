"""Every member of a run, evaluated at every point of a grid of environment parameters."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl import hardware
from jaxrl.caches import Recent
from jaxrl.collectors.episodes import play_policy
from jaxrl.envs.adapter import Env
from jaxrl.envs.hosted import result_of
from jaxrl.envs.parameters import ENV_PREFIX, replace_params
from jaxrl.envs.wrappers import pinned
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy, fit_to
from jaxrl.training import sweeps
from jaxrl.training.compiler import compile_once, compiler_options
from jaxrl.training.evaluation import longest_episode, parse_options, warn_of_cuts

_EPISODES_AT_ONCE, _ON_THE_HOST = 4096, 128
_PROGRAMS = Recent[Any](8)


def evaluate_grid(
    policies: Policy, own: list[dict[str, Any]], env: Env, sweep: Any, *, greedy: bool, **options: Any
) -> Iterator[tuple[int, dict[str, Any]]]:
    """A row of results for each of the stacked `policies` at each point. `own` has each one's parameters."""
    episodes, max_steps, key = parse_options(**options)
    points = sweeps.configurations(sweeps.parse_sweep({}, env, sweep or {}), len(own))
    swept = sweeps.as_arguments(points[0]).get("env_params", {})
    given, env = env, pinned(env, swept).reading(env.info_metrics, None)
    env.refuse_unread(swept)
    pairs = list(itertools.product(range(len(own)), points))
    values = {}
    for name in own[0] | points[0]:
        column = [(own[member] | point)[name] for member, point in pairs]
        if sweeps.keeps_spaces(env, name, sorted(set(column))):
            values[name.removeprefix(ENV_PREFIX)] = np.array(column, jax.dtypes.result_type(*set(column)))
        elif name in points[0]:
            raise ConfigError(
                f"{name} changes the environment's shapes, so one policy cannot be evaluated over it."
            )
    max_steps = max_steps or longest_episode(env, values)

    def score(policy: Policy, values: Mapping[str, Array], key: Array) -> tuple[dict[str, Array], Array]:
        params = env.traced_params(replace_params(env.params, values))
        policy, seen = fit_to(policy, env, params)
        played = play_policy(seen, policy, key, params, episodes=episodes, max_steps=max_steps, greedy=greedy)
        scores = {"return": played.episode_return, **played.info}
        return {name: x.mean() for name, x in scores.items()}, played.is_cut.sum()

    # Batches of one size share a program, and every point meets the same random starts.
    batches = math.ceil(len(pairs) / max((_ON_THE_HOST if env.host else _EPISODES_AT_ONCE) // episodes, 1))
    size = math.ceil(len(pairs) / batches)
    members, cuts = np.array([member for member, _ in pairs]), 0

    def inputs(first: int) -> tuple:
        rows = np.minimum(np.arange(first, first + size), len(pairs) - 1)
        return (
            jax.tree.map(lambda x: x[members[rows]], policies),
            {k: x[rows] for k, x in values.items()},
            key,
        )

    def compiled() -> Any:
        return compile_once(
            jax.jit(jax.vmap(score, (0, 0, None))).trace(*inputs(0)), compiler_options()
        ).result()

    leaves, structure = jax.tree.flatten(inputs(0))
    sizes = episodes, max_steps, greedy, structure, *map(jax.typeof, leaves)
    program = _PROGRAMS.get((given, *swept, sizes, hardware.trace_settings()), compiled)
    for first in range(0, len(pairs), size):
        means, cut = result_of(env.host, program, *inputs(first))
        for row, (member, point) in enumerate(pairs[first : first + size]):
            cuts += int(cut[row])
            scores = {name: float(means[name][row]) for name in ("return", *env.info_metrics)}
            yield member, sweeps.as_arguments(point).get("env_params", {}) | scores
    if cuts:
        warn_of_cuts(cuts, episodes * len(pairs), max_steps, "max_steps")
