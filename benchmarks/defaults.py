"""Each algorithm's defaults, beside those of jaxrl 0.2.0 and of Stable-Baselines3, on tasks that tuned none.

    python -m benchmarks.defaults [ALGORITHM ...]

jaxrl runs all three. A score is 0 for random actions, and 1 for the best seed of any of them.
"""

import functools
import sys
from typing import Any

import jax

import jaxrl
from jaxrl.benchmarking.workloads import PLAIN, RAW
from jaxrl.networks.explorers import UniformActor

SEEDS, EPISODES = 4, 64
DISCRETE = ["FrozenLake-misc", "FourRooms-misc", "Breakout-MinAtar"]
CONTINUOUS = ["Reacher-misc", "Swimmer-misc"]
# The tasks and the steps.
WORK = {
    **dict.fromkeys(("ppo", "trpo", "cem"), (DISCRETE + CONTINUOUS, 100_000)),
    "a2c": (DISCRETE + CONTINUOUS, 200_000),
    "pqn": (DISCRETE, 100_000),
    "dqn": (DISCRETE, 50_000),
    **dict.fromkeys(("sac", "td3", "ddpg"), (CONTINUOUS, 10_000)),
}
# Their own sizes would take twenty times as long.
NARROW = {"hidden_sizes": (64, 64), "batch_size": 128}

_HARD = {"soft_bounds": False, "scale_steps": None}
_CLIPPED = _HARD | {"observation_clip": 10.0, "reward_clip": 10.0}
_PLAIN_A2C = {"max_grad_norm": 0.5, "layer_norm": False, "gae_lambda": 1.0, "learning_rate": 7e-4}
EARLIER: dict[str, dict[str, Any]] = {
    "ppo": _CLIPPED | {"learning_rate": 1e-3},
    "a2c": _CLIPPED | _PLAIN_A2C | {"entropy_coefficient": 0.01},
    "trpo": _CLIPPED,
    "cem": {"soft_bounds": False},
    "pqn": {"max_grad_norm": 10.0},
    "dqn": PLAIN | RAW | {"max_grad_norm": 10.0, "learning_rate": 1e-3, "target_period": 100},
    **dict.fromkeys(("sac", "td3", "ddpg"), PLAIN),
}

_HELD = {"num_envs": 1, "final_rate_fraction": 1.0}
_RAW = _HELD | _HARD | RAW
_ON_POLICY = _RAW | {"initial_log_std": 0.0, "entropy_coefficient": 0.0, "gae_lambda": 0.95}
_OFF_POLICY = _HELD | PLAIN | {"learning_starts": 100, "learning_rate": 1e-3}
STABLE_BASELINES: dict[str, dict[str, Any]] = {
    "ppo": _ON_POLICY
    | {"num_steps": 2048, "num_minibatches": 32, "num_epochs": 10}
    | {"learning_rate": 3e-4, "value_coefficient": 1.0},
    "a2c": _ON_POLICY | _PLAIN_A2C | {"num_steps": 5, "value_coefficient": 1.0},
    "trpo": _ON_POLICY
    | {"num_steps": 2048, "num_minibatches": 16, "cg_iterations": 15, "max_kl": 0.01, "learning_rate": 1e-3},
    "dqn": EARLIER["dqn"]
    | _HELD
    | {"learning_rate": 1e-4, "learning_starts": 100, "batch_size": 32, "target_period": 2500}
    | {"exploration_fraction": 0.1, "double": False, "huber_delta": 1.0},
    "sac": _OFF_POLICY | {"learning_rate": 3e-4},
    "td3": _OFF_POLICY | {"noise_scale": 0.0},
    "ddpg": _OFF_POLICY | {"noise_scale": 0.0},
}


def train(name: str, task: str, settings: dict[str, Any]) -> jaxrl.Run:
    recipe, steps = getattr(jaxrl, name), WORK[name][1]
    settings = settings | (NARROW if name in ("sac", "td3", "ddpg") else {})
    declared = recipe(task, preset=False).declared.replace(**settings)
    unused = declared.without_effect(continuous=task in CONTINUOUS)
    algo = recipe(task, preset=False, **{key: x for key, x in settings.items() if key not in unused})
    return jaxrl.train(algo, steps, seeds=SEEDS, eval_episodes=EPISODES, progress=False)


@functools.cache
def random_return(task: str) -> float:
    algo = jaxrl.ppo(task, preset=False)
    policy = algo.policy(algo.init(jax.random.key(0)))
    uniform = policy.replace(network=UniformActor(algo.env.action_space), params={})
    return float(jaxrl.evaluate(uniform, task, 1000, greedy=False).mean())


def main(*names: str) -> None:
    for name in names or WORK:
        sides = {"now": {}, "0.2.0": EARLIER[name], "Stable-Baselines3": STABLE_BASELINES.get(name)}
        runs = {
            side: {task: train(name, task, settings) for task in WORK[name][0]}
            for side, settings in sides.items()
            if settings is not None
        }
        ranges = {
            task: (random_return(task), max(float(own[task].returns.max()) for own in runs.values()))
            for task in WORK[name][0]
        }
        table = jaxrl.compare(runs, ranges=ranges).table()
        # Where no seed beats random actions, the scale would be upside down.
        is_scored = all(low < high for low, high in ranges.values())
        shown = table if is_scored else table[WORK[name][0]]
        print(f"{name}, over {ranges}\n{shown.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
