"""The textbook CEM run: how many iterations until a batch's mean return on CartPole passes 199.

    python -m benchmarks.cem_textbook

16 episodes of at most 200 steps, the 70th percentile, one hidden layer of 128, Adam at 0.01.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

import jaxrl

SEEDS, MOST_ITERATIONS = 32, 500


def main() -> None:
    # This batch size holds every step that could be elite, so each gradient is the textbook's exactly.
    algo = jaxrl.cem("CartPole-v1", env_params={"max_steps_in_episode": 200}, preset=False, batch_size=3200)

    def iterate(carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        state, metrics = algo.update(carry[0])
        return state, carry[1] + 1, metrics["episode_return"]

    @jax.jit
    def iterations(key: Array) -> Array:
        start = algo.init(key), 0, 0.0
        return jax.lax.while_loop(lambda c: (c[1] < MOST_ITERATIONS) & (c[2] <= 199), iterate, start)[1]

    counts = np.array([iterations(jax.random.key(seed)) for seed in range(SEEDS)])
    low, median, high = np.percentile(counts, [25, 50, 75])
    print(f"median {median:g} iterations (quartiles {low:g} and {high:g}); seeds {np.sort(counts).tolist()}")


if __name__ == "__main__":
    main()
