"""Change an environment. Each function takes a name or an object, and gives a gymnax environment."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxrl.envs import wrappers
from jaxrl.envs.make import make_env
from jaxrl.envs.wrappers import Wrapper

__all__ = ["action_repeat", "frame_stack", "map_observation", "map_reward", "randomize", "time_limit"]


def map_observation(env: Any, function: Callable[[Any], Any], space: Any = None) -> Wrapper:
    """Observe `function(observation)`. Its `space` is found from the result's shapes, unless it is given."""
    return wrappers.MapObservation(make_env(env), function, space)


def map_reward(env: Any, function: Callable[[Array], Any]) -> Wrapper:
    """Receive `function(reward)`. Reported returns are sums of those."""
    return wrappers.MapReward(make_env(env), function)


def frame_stack(env: Any, count: int) -> Wrapper:
    """Observe the last `count` observations, oldest first. An episode starts with copies of its first."""
    return wrappers.FrameStack(make_env(env), count)


def action_repeat(env: Any, count: int) -> Wrapper:
    """Take each action `count` times, or until the episode ends, and sum the rewards."""
    return wrappers.ActionRepeat(make_env(env), count)


def time_limit(env: Any, steps: int) -> Wrapper:
    """Truncate episodes after `steps` steps, in place of `max_steps_in_episode`."""
    return wrappers.TimeLimit(make_env(env), steps)


def randomize(env: Any, function: Callable[[Array, Any], Any] | None = None, /, **ranges: Any) -> Wrapper:
    """Draw parameters anew for each episode: from `NAME=(low, high)`, or by `function(key, params)`.

    A Playground task takes its own randomiser if nothing is given, or one of that form as `model=`.
    """
    return wrappers.Randomize(make_env(env), function, **ranges)
