"""The host's side of training one wave: compiled chunks, with reports and checkpoints between them."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxrl.errors import ConfigError
from jaxrl.training import curves, hosts
from jaxrl.training.clock import Clock
from jaxrl.training.evolution import Generation
from jaxrl.training.population import Population, restore
from jaxrl.training.reporting import Point

CHUNK_SECONDS = 0.5


class Loop:
    """Takes a population from its start, or from a checkpoint's arrays, to its budget."""

    def __init__(self, population: Population, checkpoint: Mapping[str, Any] | None, marks: list):
        self.population, self.job = population, population.job
        # Every member has gone as far as it can without passing `limit` steps.
        self.limit = 0
        self.width = -(-self.job.steps // curves.POINTS)
        self.evaluations: list[np.ndarray] = []
        self.generations: list[Generation] = []
        self.reported = 0
        self._saved_carries = None if checkpoint is None else self._restore(checkpoint)
        self.clock = Clock(marks, self.limit)

    def start(self) -> None:
        self.population.start(self._saved_carries)
        self._saved_carries, self.reported = None, self._whole_points()

    def train(self, tell: Callable[[Point], None], after_chunk: Callable[[float], bool]) -> bool:
        """Run chunks while `after_chunk(its seconds)` says to, and say whether they reached the budget."""
        steps, every, evolve = self.job.steps, self.job.run.eval_every, self.job.evolve
        stride = shortest = self.population.shortest_chunk
        initial = min(cohort.algo.initial_steps for cohort in self.job.cohorts)
        while not self.is_done:
            if self.limit == curves.POINTS * self.width:
                # Make room in the curves of a run that has been extended.
                self.population.widen_bins()
                self.width, self.reported = 2 * self.width, self.reported // 2
            if evolve and self.limit == (len(self.generations) + 1) * evolve.every:
                self._select()
            next_evaluation = (len(self.evaluations) + 1) * every if every else steps
            next_generation = (len(self.generations) + 1) * evolve.every if evolve else steps
            earlier = max(self.limit, initial)
            limit = min(earlier + stride, next_evaluation, next_generation, steps, curves.POINTS * self.width)
            began = time.perf_counter()
            self.population.advance(limit, self.width)
            self.limit = limit
            (seconds,) = hosts.largest(time.perf_counter() - began)
            self.clock.add(self.limit, seconds, self.width)
            self.report(tell, self._whole_points())
            if every and self.limit == next_evaluation:
                taken = self.population.env_steps()
                scores = {"return": self.population.evaluate(), **self.population.info_metrics}
                self.evaluations.append(np.stack([taken, *scores.values()]))
                tell({"env_steps": taken} | {f"evaluation_{name}": x for name, x in scores.items()})
            stride = min(4 * stride, int((self.limit - earlier) * CHUNK_SECONDS / seconds))
            stride = max(stride // shortest, 1) * shortest
            if not after_chunk(seconds):
                break
        return self.is_done

    @property
    def is_done(self) -> bool:
        return self.limit == self.job.steps or len(self.population.failures()) == len(self.job.members)

    @property
    def position(self) -> dict[str, np.ndarray]:
        """What a checkpoint holds beside the members."""
        evaluations = np.reshape(
            self.evaluations, (-1, 2 + len(self.job.algo.env.info_metrics), len(self.job.members))
        )
        history = {
            f"evolution.{name}": np.array([getattr(x, name) for x in self.generations])
            for name in Generation._fields
        }
        return {
            "limit": np.array(self.limit),
            "width": np.array(self.width),
            "evaluations": evaluations,
        } | history

    def columns(self, points: slice = slice(None)) -> dict[str, np.ndarray]:
        columns = self.population.curves(points)
        return columns | {"seconds": self.clock.read(columns["env_steps"])}

    def report(self, tell: Callable[[Point], None], points: int = curves.POINTS) -> None:
        if points > self.reported:
            columns = self.columns(slice(self.reported, points))
            self.reported = points
            for index in np.flatnonzero(columns["env_steps"].any(axis=0)):
                tell({name: values[:, index] for name, values in columns.items()})

    def _select(self) -> None:
        job, count = self.job, len(self.job.members)
        assert job.evolve
        drawn = np.array([list(member.drawn.values()) for member in job.members])
        last = (
            self.generations[-1]
            if self.generations
            else Generation(np.arange(count), np.zeros(count), drawn, np.zeros((count, 2)))
        )
        entropy = job.run.seed, 1 + len(self.generations)
        new = job.evolve.next_generation(last, self.population.episode_totals(), job.run.seeds, entropy)
        self.population.inherit(new.parents, dict(zip(job.evolve.ranges, new.values.T, strict=True)))
        self.generations.append(new)

    def _whole_points(self) -> int:
        """How many of the curves' bins no later update can add to."""
        steps = np.delete(self.population.env_steps(), list(self.population.failures()))
        return int(steps.min()) // self.width if steps.size else curves.POINTS

    def _restore(self, arrays: Mapping[str, Any]) -> list:
        self.limit, self.width = min(int(arrays["limit"]), self.job.steps), int(arrays["width"])
        self.evaluations = list(arrays.get("evaluations", ()))
        # Checkpoints leave out empty arrays.
        parents = arrays.get("evolution.parents", np.empty((0, 0)))
        history = (
            arrays.get(f"evolution.{name}", np.empty((*parents.shape, 0))) for name in Generation._fields
        )
        self.generations = list(map(Generation, *history))
        carries = restore(self.job, arrays)
        check_budget_is_ahead(self.job.steps, max(carry.state.env_steps.total().max() for carry in carries))
        return carries


def check_budget_is_ahead(steps: int, taken: int) -> None:
    if taken > steps:
        raise ConfigError(f"steps is the new total, {steps}, but the run has already taken {taken}.")
