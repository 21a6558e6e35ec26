"""What the trial measures of some kernels, or of XLA, in a process that may not survive it."""

from typing import Any, NamedTuple

import jax
import numpy as np

import jaxrl
from jaxrl.benchmarking import timing
from jaxrl.benchmarking.isolation import device_to_itself
from jaxrl.execution.kernels import verdicts
from jaxrl.options.run import RunSettings
from jaxrl.storage.names import name_arrays
from jaxrl.training.job import plan
from jaxrl.training.population import Population

_HANG_SECONDS = 40
_TIMED_SECONDS = 0.5
_REPEATS = 5


class Job(NamedTuple):
    """PPO with `settings` calls on these `kernels`."""

    kernels: tuple[str, ...]
    settings: dict[str, Any]
    seeds: int
    updates_to_learn: int
    learning_seeds: int = 32


class Update(NamedTuple):
    changes: dict[str, np.ndarray]
    """To each array of the state and the curves, and the return of the policy after it."""
    repeats: bool
    steps_per_second: float


def one_update(job: Job, allowed: verdicts.Verdict, lock: str) -> Update:
    """With continuous actions, as one rounding can flip a discrete action and part two trajectories."""
    with verdicts.assume(allowed):
        algo = _build(job, "Pendulum-v1", allowed)
        watch = timing.Stopwatch(algo, job.seeds)
    population = watch.population
    with device_to_itself(lock, _HANG_SECONDS):
        population.start()
        start = [_with_varied_weights(carry) for carry in population.snapshot(final=False)]
        ends = []
        for _ in range(_REPEATS):
            population.start(start)
            population.advance(algo.steps_per_update, timing.ENDLESS)
            ends.append(name_arrays(population.snapshot(final=False)) | {"return": population.evaluate()})
        before = name_arrays(start) | {"return": 0}
        return Update(
            {name: end - before[name] if end.dtype.kind == "f" else end for name, end in ends[0].items()},
            all(np.array_equal(end[name], ends[0][name], equal_nan=True) for end in ends for name in end),
            timing.summary(watch.rates(_TIMED_SECONDS))["steps_per_second"],
        )


def learning(job: Job, allowed: verdicts.Verdict, lock: str) -> np.ndarray:
    """Each seed's mean return over the whole of its training on CartPole. A failed seed has none."""
    with verdicts.assume(allowed):
        algo = _build(job, "CartPole-v1", allowed)
        steps = job.updates_to_learn * algo.steps_per_update
        run = RunSettings().replace(steps=steps, seeds=job.learning_seeds, eval_episodes=1)
        population = Population(plan(algo, run, None), None)
        population.begin_compiling()
        population.wait_for_compiler()
    with device_to_itself(lock, _HANG_SECONDS):
        population.start()
        population.advance(steps, algo.steps_per_update)
        curves = population.curves()
    returns = np.nansum(curves["episode_return"], axis=1) / job.updates_to_learn
    returns[list(population.failures())] = np.nan
    return returns


def _build(job: Job, env: str, allowed: verdicts.Verdict) -> jaxrl.Algorithm:
    algo = jaxrl.ppo(env, preset=False, backend="auto" if allowed else "xla", **job.settings)
    if allowed and "fused" not in algo.backend.report.values():
        raise RuntimeError(f"the kernel was not used: {algo.backend.report}")
    return algo


def _with_varied_weights(carry: Any) -> Any:
    """An untrained policy's output is near zero, and would hide a wrong layer."""
    random, learner = np.random.default_rng(0), carry.state.learner
    params = jax.tree.map(lambda x: x + 0.05 * random.standard_normal(x.shape, np.float32), learner.params)
    return carry._replace(state=carry.state._replace(learner=learner._replace(params=params)))
