"""What a Dict observation costs: PPO's time per update on the same numbers, as a Dict and as one Box.

python -m benchmarks.dict_observations
"""

import time
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

import jaxrl
from jaxrl.benchmarking.workloads import RAW

# Environment, number of environments, and updates in one timing.
CASES = [("CartPole-v1", 4, 40), ("SpaceInvaders-MinAtar", 64, 2)]
REPEATS = 15


class Reshaped(environment.Environment):
    """Gives each slice of the last axis as an entry of a Dict, or else all of them as one vector."""

    def __init__(self, name: str, *, as_dict: bool):
        self.inner, self.params = gymnax.make(name)
        self.as_dict = as_dict

    @property
    def default_params(self) -> Any:
        return self.params

    def action_space(self, params: Any) -> Any:
        return self.inner.action_space(params)

    def observation_space(self, params: Any) -> Any:
        example = self._arrange(np.zeros(self.inner.observation_space(params).shape))
        boxes = jax.tree.map(lambda leaf: spaces.Box(-jnp.inf, jnp.inf, leaf.shape), example)
        return spaces.Dict(boxes) if self.as_dict else boxes

    def reset_env(self, key: Any, params: Any) -> Any:
        observation, state = self.inner.reset_env(key, params)
        return self._arrange(observation), state

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        observation, *rest = self.inner.step_env(key, state, action, params)
        return self._arrange(observation), *rest

    def _arrange(self, observation: Any) -> Any:
        if not self.as_dict:
            return observation.ravel()
        return {f"entry {index}": observation[..., index] for index in range(observation.shape[-1])}


def timer(env: Reshaped, num_envs: int, updates: int) -> Any:
    algo = jaxrl.ppo(env, num_envs=num_envs, **RAW)
    start = jax.jit(algo.init)(jax.random.key(0))
    run = jax.jit(
        lambda state: jax.lax.scan(lambda state, _: algo.update(state), state, length=updates),
        compiler_options=jaxrl.compiler_options(),
    )

    def milliseconds() -> float:
        began = time.perf_counter()
        jax.block_until_ready(run(start))
        return (time.perf_counter() - began) / updates * 1000

    milliseconds()
    return milliseconds


def main() -> None:
    for name, num_envs, updates in CASES:
        timers = [timer(Reshaped(name, as_dict=as_dict), num_envs, updates) for as_dict in (False, True)]
        # The two take turns, so that a slow spell of the machine falls on both.
        flat, nested = np.median([[each() for each in timers] for _ in range(REPEATS)], axis=0)
        print(
            f"{name}, {num_envs} environments: Box {flat:.2f} ms, Dict {nested:.2f} ms, {nested / flat:.2f}x"
        )


if __name__ == "__main__":
    main()
