"""How much common random numbers lower the variance of the vine's Q differences, on a tabular MDP.

python -m benchmarks.trpo_tabular
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces
from jax import Array

from jaxrl import collectors
from jaxrl.envs.make import make_env
from jaxrl.networks import MLP, Actor, CategoricalHead, Policy

STATES, ACTIONS, GAMMA, BRANCH_STEPS = 5, 2, 0.9, 40


class Tables(NamedTuple):
    transitions: Any
    """[state, action, next state]"""
    rewards: Any
    """[state, action]"""
    max_steps_in_episode: int = 10**6


class Place(NamedTuple):
    state: Array
    time: Array


class Vine(collectors.VineSettings):
    gamma: float = GAMMA


def random_tables(seed: int) -> Tables:
    random = np.random.default_rng(seed)
    return Tables(
        random.dirichlet(np.ones(STATES), (STATES, ACTIONS)), random.uniform(size=(STATES, ACTIONS))
    )


class Tabular(environment.Environment):
    """A Markov decision process that starts anywhere and never ends."""

    def action_space(self, params: Any = None) -> Any:
        return spaces.Discrete(ACTIONS)

    def observation_space(self, params: Any = None) -> Any:
        return spaces.Discrete(STATES)

    @property
    def default_params(self) -> Any:
        return random_tables(0)

    def reset_env(self, key: Array, params: Any) -> tuple[Array, Any]:
        state = jax.random.randint(key, (), 0, STATES)
        return state, Place(state, jnp.int32(0))

    def step_env(self, key: Array, place: Any, action: Any, params: Any) -> Any:
        state = jax.random.choice(key, STATES, p=params.transitions[place.state, action])
        return state, Place(state, place.time + 1), params.rewards[place.state, action], False, {}


def exact_q_values(tables: Tables, policy: np.ndarray, steps: int) -> np.ndarray:
    """The discounted return of `steps` steps, [state, action], in float64."""
    q_values = np.zeros((STATES, ACTIONS))
    for _ in range(steps):
        q_values = tables.rewards + GAMMA * tables.transitions @ (policy * q_values).sum(1)
    return q_values


def sample_branches(tables: Tables, logits: np.ndarray, count: int, *, common: bool) -> tuple[Any, Any]:
    """`count` states of a vine under the softmax of `logits`, and its estimates of Q at each."""
    sizes = {"num_envs": count // 4, "num_steps": 4, "num_states": count, "branch_steps": BRANCH_STEPS}
    env, settings = make_env(Tabular()), Vine(common_random_numbers=common, **sizes)
    collector = collectors.vine(env, settings)
    params = {"params": {"head": {"Dense_0": {"kernel": np.float32(logits), "bias": jnp.zeros(ACTIONS)}}}}
    network = Actor(MLP(()), CategoricalHead(ACTIONS))
    policy = Policy(params, None, None, network, env.observation_space, env.action_space)

    @jax.jit
    def collect(tables: Tables) -> collectors.Branches:
        state = collector.init(jax.random.key(0), tables, policy, settings)
        return collector.collect(state, policy, settings)[1]

    branches = collect(tables)
    return np.argmax(branches.observation, 1), np.float64(branches.q_value)


def difference_variance(states: np.ndarray, q_values: np.ndarray) -> float:
    """The variance of Q(s, 1) - Q(s, 0) at one state, averaged over states."""
    return np.mean([np.diff(q_values[states == state]).var(ddof=1) for state in range(STATES)]).item()


def main() -> None:
    for seed in range(5):
        tables, logits = random_tables(seed), np.random.default_rng(seed).normal(size=(STATES, ACTIONS))
        apart, shared = (
            difference_variance(*sample_branches(tables, logits, 16_384, common=common))
            for common in (False, True)
        )
        print(f"MDP {seed}: variance {apart:.4f} apart, {shared:.4f} in common: {apart / shared:.1f}x lower")


if __name__ == "__main__":
    main()
