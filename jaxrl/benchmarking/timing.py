"""Time the very program that `train` runs."""

import dataclasses
import statistics
import time
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxrl.algorithms.algorithm import Algorithm, State
from jaxrl.batches import Metrics
from jaxrl.collectors.base import CollectorState
from jaxrl.collectors.rollout import RolloutState, run_envs
from jaxrl.errors import NonFiniteError
from jaxrl.execution import choose_backend
from jaxrl.networks.explorers import UniformActor
from jaxrl.options.run import RunSettings
from jaxrl.training.job import plan
from jaxrl.training.population import Population

ENDLESS = 2**53
ROUNDS = 5
_STEPS_OF_THE_ENVIRONMENT_ALONE = 128


class Stopwatch:
    """`seeds` runs of an algorithm, compiled and ready to be timed."""

    def __init__(self, algo: Algorithm, seeds: int, devices: int | None = None):
        began = time.perf_counter()
        job = plan(algo, RunSettings().replace(steps=ENDLESS, seeds=seeds, eval_episodes=1), None)
        self.population = Population(job, devices)
        self.population.begin_compiling()
        self.population.finish_compiling()
        self.compile_seconds = time.perf_counter() - began
        self.population.wait_for_compiler()
        self._limit = 0

    def rates(self, seconds: float, start: State | None = None) -> list[float]:
        """Environment steps per second, of all seeds together, in rounds that take about `seconds` in all."""
        with self.population.session.open():
            return self._rates(seconds, start)

    def _rates(self, seconds: float, start: State | None) -> list[float]:
        self.population.start()
        if start is not None:
            self.population.start([self.population.snapshot(final=True)[0]._replace(state=start)])
        self._limit = int(self.population.env_steps().max())
        stride, each = self.population.shortest_chunk, seconds / ROUNDS
        self._run(stride)
        while (taken := self._run(stride)[1]) < each / 4:
            stride *= 4
        shortest = self.population.shortest_chunk
        stride = max(round(stride * each / taken / shortest), 1) * shortest
        return [steps / taken for steps, taken in (self._run(stride) for _ in range(ROUNDS))]

    def _run(self, stride: int) -> tuple[int, float]:
        before, self._limit = self.population.env_steps(), self._limit + stride
        began = time.perf_counter()
        self.population.advance(self._limit, ENDLESS)
        seconds = time.perf_counter() - began
        for failure in self.population.failures().values():
            raise NonFiniteError(f"The job cannot be timed: its {failure['quantity']} turned non-finite.")
        after = self.population.env_steps()
        # Episodes that end early leave steps over, which must not pile up for the next round.
        self._limit = int(after.max())
        return int((after - before).sum()), seconds


def summary(rates: Sequence[float]) -> dict[str, float]:
    """The median, and the range as a share of it."""
    median = statistics.median(rates)
    return {"steps_per_second": median, "spread": (max(rates) - min(rates)) / median}


def shares(
    algo: Algorithm, reached: State, devices: int | None, rate: float, seconds: float
) -> dict[str, float]:
    """How the time of updates that run at `rate` divides, from timing them with parts left out.

    They go on from the states that those `reached`, as the policy decides how long whole episodes are.
    """

    def share(part: Algorithm) -> float:
        watch = Stopwatch(part, len(reached.env_steps.low), devices)
        return rate / statistics.median(watch.rates(seconds / 2, reached))

    collecting = min(share(_without_learning(algo)), 1.0)
    environment = min(share(_environment_alone(algo)), collecting)
    return {"environment": environment, "policy": collecting - environment, "learner": 1 - collecting}


def _without_learning(algo: Algorithm) -> Algorithm:
    def update(state: State) -> tuple[State, Metrics]:
        # XLA drops what no result needs.
        collector = algo.update(state)[0].collector
        return state._replace(collector=collector), {"observation": _mean(collector.observation)}

    return algo._replace(update=update)


def _environment_alone(algo: Algorithm) -> Algorithm:
    """The same environments, with random actions."""
    steps = algo.settings.get("num_steps") or _STEPS_OF_THE_ENVIRONMENT_ALONE
    count = algo.settings["num_envs"] * steps

    def update(state: State) -> tuple[State, Metrics]:
        uniform = algo.policy(state).replace(network=UniformActor(algo.env.action_space), params={})
        settings = dataclasses.replace(state.settings, backend=choose_backend(algo.backend.name))
        shared = {
            field.name: getattr(state.collector, field.name) for field in dataclasses.fields(CollectorState)
        }
        envs = RolloutState(**shared, return_moments=None, memory=None, noise_memory=None)
        after, raw, _ = run_envs(algo.env, envs, uniform, settings, steps)
        collector = state.collector.replace(**{name: getattr(after, name) for name in shared})
        return state._replace(collector=collector.replace(steps=after.steps.add(count))), {
            "observation": _mean(raw.observation)
        }

    return algo._replace(update=update, steps_per_update=count)


def _mean(observations: Array) -> Array:
    return observations.mean(dtype=jnp.float32)
