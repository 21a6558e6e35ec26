"""Default settings on one-step problems whose best action is known.

python -m benchmarks.known_answers [ALGORITHM ...]
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.envs.gymnax_import import Environment, spaces

SEEDS = 8


class Bandit(Environment):
    def __init__(self, actions: Any, reward: Callable[..., Any]):
        self.actions, self.reward = actions, reward

    def action_space(self, params: Any) -> Any:
        return self.actions

    def observation_space(self, params: Any) -> Any:
        return spaces.Box(0, 0, (1,))

    def reset_env(self, key: jax.Array, params: Any) -> Any:
        return jnp.zeros(1), ()

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> Any:
        return jnp.zeros(1), (), self.reward(key, action), True, {}

    def is_truncated(self, state: Any, params: Any) -> Any:
        return False


def gamble(key: jax.Array, action: jax.Array) -> jax.Array:
    return action * jnp.where(jax.random.uniform(key) < 1 / 2000, -5000.0, 1.0)


def actions(name: str, env: Bandit, seeds: int, **settings: Any) -> np.ndarray:
    run = jaxrl.train(getattr(jaxrl, name)(env, **settings), seeds=seeds, eval_episodes=1, progress=False)
    return np.array([run.policy(member)([0.0]) for member in range(seeds)]).ravel()


def main(*names: str) -> None:
    for name in names or ("ppo", "a2c", "trpo", "dqn", "pqn"):
        taken = actions(name, Bandit(spaces.Discrete(2), gamble), SEEDS, hidden_sizes=(16,))
        print(f"{name}: declines the gamble on {SEEDS - taken.sum()} of {SEEDS} seeds", flush=True)
        for high in () if name.endswith("qn") else (np.inf, 100, 10_000):
            env = Bandit(spaces.Box(5, high, (1,)), lambda key, action: -((action[0] - 7) ** 2))
            print(f"{name}: acts at {actions(name, env, 1)[0]:.2f} within [5, {high}]", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
