"""How smooth each kind of exploration is: the mean change between successive actions, at equal variance.

    python -m benchmarks.smoothness

Each kind drives Pendulum from an untrained policy. Independent noise gets the same variance as gSDE
in every state, and changes are in units of the noise's standard deviation.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.collectors.rollout import run_envs

SEEDS, ENVS, STEPS = 8, 64, 200


def changes(algo: Any, key: Any) -> Any:
    """Mean |a[t + 1] - a[t]| as explored, and with independent noise of the same variance."""
    init_key, noise_key = jax.random.split(key)
    state = algo.init(init_key)
    policy = algo.policy(state)
    _, raw, _ = run_envs(algo.env, state.collector, policy, state.settings, STEPS)

    def moments(observation: Any) -> Any:
        distribution = policy.forward(observation)[0]
        return distribution.mean(), distribution.stddev()

    mean, std = jax.vmap(jax.vmap(moments))(raw.observation)
    independent = mean + std * jax.random.normal(noise_key, mean.shape)
    unit = jnp.sqrt(jnp.square(std).mean())
    return jnp.stack(
        [jnp.abs(jnp.diff(actions, axis=0)).mean() / unit for actions in (raw.action, independent)]
        + [(raw.action - mean).std() / (independent - mean).std()]
    )


def main() -> None:
    shared: dict[str, Any] = {"env": "Pendulum-v1", "preset": False, "num_envs": ENVS}
    algos = {f"gSDE, period {n}": jaxrl.ppo(**shared, gsde=True, gsde_period=n) for n in (1, 4, 16, 64)}
    algos["Ornstein-Uhlenbeck"] = jaxrl.td3(**shared, noise="ou", hidden_sizes=(64, 64), learning_starts=0)
    for name, algo in algos.items():
        keys = jax.random.split(jax.random.key(0), SEEDS)
        own, independent, spread = jax.jit(jax.vmap(functools.partial(changes, algo)))(keys).mean(0)
        print(f"{name:20} {own:.2f} against {independent:.2f} for independent noise; spread {spread:.2f}x")


if __name__ == "__main__":
    main()
