"""The half of `check_env` that plays: what only the values can show."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.adapter import Env
from jaxrl.envs.hosted import paused, result_of
from jaxrl.envs.legacy import restarts_by_itself, time_limit
from jaxrl.envs.spaces import Box, Discrete, MultiBinary, Nested, action_example, as_space, mask_size

# Even short episodes are played for this long, to meet more states and some restarts.
_LEAST_STEPS = 200
_FINITE = (
    "Look for a division by zero, or a log or square root of a negative number; jax.debug_nans finds it."
)


class _Episode(NamedTuple):
    """One environment's first episode. `length` is 0 until it has ended."""

    length: Array
    terminated: Array
    truncated: Array
    ended_again: Array


def members(declared: Any, value: Any, label: str = "observation") -> Iterator[tuple[str, Any, Any]]:
    """Each array of an observation: its label, the space that the environment declared, and itself."""
    space = as_space(declared)
    if not isinstance(space, Nested):
        yield label, declared, value
        return
    for position, (name, entry) in enumerate(space.entries(value).items()):
        inner = declared.spaces[position if declared is space else name]
        yield from members(inner, entry, f"{label}[{name!r}]")


def check_episodes(env: Env, episodes: int, max_steps: int, seed: int) -> tuple[list[str], list[str]]:
    """The mistakes and the doubts that random play brings up."""
    limit = time_limit(env.source, env.params)
    steps = max_steps if limit is None else min(max(int(limit) + 2, _LEAST_STEPS), max_steps)
    keys = jax.random.split(jax.random.key(seed), episodes)
    play = jax.jit(jax.vmap(lambda key: _play(env, key, steps)))
    first_seen, episode = result_of(env.host, play.lower(keys).compile(), keys)
    found: dict[bool, list[str]] = {True: [], False: []}
    for (is_mistake, text), times in first_seen.items():
        if times.min() <= steps:
            found[is_mistake].append(text.replace("WHEN", f"after {times.min()} steps"))
    mistakes, doubts = found[True], found[False]

    if env.host and not env.host.pools.repeats():
        mistakes.append(
            "One seed gives two different episodes. Begin reset with super().reset(seed=seed), and draw "
            "random numbers from self.np_random."
        )
    lengths = np.where(episode.length > 0, episode.length, steps)
    if limit is not None and (lengths > int(limit) + 1).any():
        mistakes.append(
            f"An episode never ends at its time limit of {int(limit)} steps. Count steps in state.time."
        )
    elif (episode.length == 0).any():
        mistakes.append(
            f"An episode never ends: it was still going after {steps:,} steps. Give the environment a time "
            "limit, max_steps_in_episode, or raise max_steps= if its episodes are that long."
        )
    elif limit is None and not episode.truncated.any():
        doubts.append("It has no max_steps_in_episode, so a policy that never terminates plays on and on.")
    # A few episodes could all be followed by a one-step episode by chance.
    is_stuck = episodes >= 4 and episode.ended_again.all() and (lengths > 1).all()
    if is_stuck or not restarts_by_itself(env.driver):
        mistakes.append("It stays ended after an episode's end. step must then return a new episode's state.")
    if episode.truncated.any() and episode.terminated[episode.truncated].all():
        doubts.append(
            "Every episode that reached the time limit also terminated, so nothing is bootstrapped there. "
            "Unless the task really ends then, leave the time limit out of terminated."
        )
    return mistakes, doubts


def _play(env: Env, key: Array, steps: int) -> tuple[dict[tuple[bool, str], Array], _Episode]:
    """For each fault, the step at which it first showed, or `steps + 1`; and the first episode."""
    params, never = env.traced_params(), steps + 1

    def step(carry: Any, inputs: tuple[Array, Array]) -> tuple[Any, None]:
        (observation, state, first_seen, episode), (time, key) = carry, inputs
        action_key, step_key = jax.random.split(key)
        action = env.action_space.decode(_random_action(env, observation, action_key), env.bounds())
        # Steps on the host are dear, so they stop once the first episode has shown what it can.
        is_over = (
            bool(env.host) & (episode.length > 0) & (time > jnp.maximum(episode.length + 1, _LEAST_STEPS))
        )
        observation, state, *outcome, info = _step(env, step_key, paused(state, is_over), action, params)
        reward, terminated, truncated = (jnp.reshape(value, ()) for value in outcome)
        done = jnp.logical_or(terminated, truncated)
        faults = _faults(env, observation, reward, info["final_observation"])
        first_seen = {
            name: jnp.minimum(first_seen[name], jnp.where(faults[name] & ~is_over, time, never))
            for name in faults
        }
        ends = done & (episode.length == 0)
        episode = _Episode(
            jnp.where(ends, time, episode.length),
            episode.terminated | (ends & (terminated != 0)),
            episode.truncated | (ends & (truncated != 0)),
            episode.ended_again | (done & (episode.length > 0) & (time == episode.length + 1)),
        )
        return (observation, env.typed(state), first_seen, episode), None

    reset_key, key = jax.random.split(key)
    observation, state = env.driver.reset(reset_key, params)
    first_seen = {name: jnp.where(bad, 0, never) for name, bad in _faults(env, observation, 0.0).items()}
    start = observation, env.typed(state), first_seen, _Episode(jnp.zeros((), jnp.int32), *jnp.zeros(3, bool))
    return jax.lax.scan(step, start, (jnp.arange(1, never), jax.random.split(key, steps)))[0][2:]


def _step(env: Env, key: Array, state: Any, action: Any, params: Any) -> Any:
    """gymnax's `step`, which on the host would open a new copy each time."""
    if not env.host:
        return env.driver.step(key, state, action, params)
    final, state, *outcome, _ = env.go_on(key, state, action, params)
    reset = functools.partial(env.driver.reset, key)
    start = env.restart_if(outcome[1] | outcome[2], (final, state), reset, params)
    return *start, *outcome, {"final_observation": final}


def _faults(env: Env, observation: Any, reward: Any, *finals: Any) -> dict[tuple[bool, str], Array]:
    """(is a mistake, what to say) -> whether it happened."""
    faults = {(True, f"The reward is not finite WHEN. {_FINITE}"): ~jnp.isfinite(reward)}
    declared = env.source.observation_space(env.params)
    for label, space, value in (leaf for each in (observation, *finals) for leaf in members(declared, each)):
        ours, value = as_space(space), jnp.asarray(value, jnp.float32)
        checks = {(True, f"{label} is not finite WHEN. {_FINITE}"): ~jnp.isfinite(value)}
        if isinstance(ours, Box) and hasattr(space, "low"):
            low, high = (jnp.broadcast_to(jnp.float32(side), value.shape) for side in (space.low, space.high))
            text = f"{label} leaves its space's bounds WHEN. Training ignores them; widen them to be exact."
            checks[False, text] = (value < low) | (value > high)
        elif not isinstance(ours, Box | MultiBinary):
            text = f"{label} is outside {ours} WHEN, where a network cannot see it. Enlarge the space."
            checks[True, text] = (value < 0) | (value >= np.reshape(ours.sizes, value.shape))
        faults |= {name: faults.get(name, False) | bad.any() for name, bad in checks.items()}
    if masks := _masks(env, observation):
        text = "action_mask allows no action WHEN, in an episode that goes on. End it, or allow a pass."
        faults[True, text] = ~jnp.stack([mask.any() for mask in masks]).all()
    return faults


def _masks(env: Env, observation: Any) -> list[Array]:
    """The mask of each of the action's entries."""
    if not (size := mask_size(env.observation_space)) or isinstance(env.action_space, Box):
        return []
    flags = env.observation_space.encode(observation)[-size:] != 0
    return jnp.split(flags, np.cumsum(env.action_space.sizes)[:-1])


def _random_action(env: Env, observation: Any, key: Array) -> Array:
    space = env.action_space
    if isinstance(space, Box):
        return jax.random.uniform(key, action_example(space).shape, minval=-1.0, maxval=1.0)
    masks = _masks(env, observation) or [jnp.ones(size, bool) for size in space.sizes]
    keys = jax.random.split(key, len(masks))
    picks = [jax.random.categorical(key, jnp.log(mask * 1.0)) for key, mask in zip(keys, masks, strict=True)]
    return picks[0] if isinstance(space, Discrete) else jnp.stack(picks)
