"""What replay costs: step time against capacity, and peak memory against the buffer's size.

python -m benchmarks.replay [time] [memory]
"""

import resource
import subprocess
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.benchmarking.workloads import PLAIN, RAW

# Small networks and batches, so that the buffer's cost cannot hide behind the learner's.
SMALL: dict[str, Any] = {"preset": False, "hidden_sizes": (16,), "batch_size": 32, "learning_starts": 0}
SMALL |= PLAIN | RAW
CAPACITIES = 1000, 1_000_000


def least_seconds(run: Any) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - began)
    return min(times)


def seconds_per_update(capacity: int, seeds: int, updates: int = 5000) -> float:
    algo = jaxrl.dqn("CartPole-v1", **SMALL, buffer_size=capacity)

    def init(key: Any) -> Any:
        # Declared full, so that samples come from all over it.
        state = algo.init(key)
        full = state.collector.buffer._replace(size=jnp.int32(capacity))
        return state._replace(collector=state.collector._replace(buffer=full))

    def loop(state: Any) -> Any:
        return jax.lax.scan(lambda state, _: (algo.update(state)[0], None), state, length=updates)[0]

    key = jax.random.key(0)
    if seeds > 1:
        init, loop, key = jax.vmap(init), jax.vmap(loop), jax.random.split(key, seeds)
    states, advance = [jax.jit(init)(key)], jax.jit(loop, donate_argnums=0)
    return least_seconds(lambda: states.append(advance(states.pop())) or states) / updates


def step_time() -> None:
    for seeds in (1, 4):
        small, large = (seconds_per_update(capacity, seeds) for capacity in CAPACITIES)
        print(f"{seeds} seed(s): {small * 1e6:.1f} and {large * 1e6:.1f} us an update, {large / small:.2f}x")


def peak_bytes(capacity: int, seeds: int) -> None:
    """Print this process's peak after `train`, and the bytes of its buffers."""
    algo = jaxrl.dqn("Breakout-MinAtar", **SMALL, buffer_size=capacity)
    jaxrl.train(algo, 2000, seeds=seeds, eval_episodes=1, progress=False)
    rows = jax.eval_shape(algo.init, jax.random.key(0)).collector.buffer.rows
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", host_peak)
    print(peak, seeds * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(rows)))


def memory() -> None:
    def measure(capacity: int, seeds: int) -> list[int]:
        code = f"from benchmarks.replay import peak_bytes; peak_bytes({capacity}, {seeds})"
        return [int(word) for word in subprocess.check_output([sys.executable, "-c", code]).split()]

    # A population shares the million, to fit a small machine.
    for seeds in (1, 8):
        (base, _), (peak, size) = measure(CAPACITIES[0], seeds), measure(CAPACITIES[1] // seeds, seeds)
        print(
            f"{seeds} seed(s): {size / 2**20:,.0f} MiB of buffer raise the peak from {base / 2**20:,.0f} "
            f"to {peak / 2**20:,.0f} MiB, {(peak - base) / size:.2f}x their size"
        )


if __name__ == "__main__":
    parts = {"time": step_time, "memory": memory}
    for name in sys.argv[1:] or parts:
        parts[name]()
