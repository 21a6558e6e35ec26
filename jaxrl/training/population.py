"""All of a job's members, on their devices, seen from the host in member order."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl import hardware, ops
from jaxrl.collectors.replay import InPlace
from jaxrl.networks.policy import Policy
from jaxrl.storage.names import fit_arrays
from jaxrl.training import curves, hosts, memory
from jaxrl.training.blocks import Carry
from jaxrl.training.evaluation import longest_episode, warn_of_cuts
from jaxrl.training.job import Cohort, Job, as_arguments
from jaxrl.training.layout import available_devices, choose_layout
from jaxrl.training.program import Program, compile_program
from jaxrl.training.tracing import Evaluation, TracedAlgorithm, trace


class Population:
    """Building one traces the job and checks that it fits. Compiling and `start` make it live."""

    def __init__(self, job: Job, devices: int | None):
        self.job = job
        self.traced = [trace(cohort) for cohort in job.cohorts]
        self._capacity = memory.capacity(available_devices(devices))
        self._state_bytes = sum(
            len(cohort.indices) * memory.tree_bytes(traced.carry) for cohort, traced in self._cohorts()
        )
        self._check_fits(max(traced.largest_array for traced in self.traced))
        spare = self._capacity - self._state_bytes
        self.layouts = [
            choose_layout(
                cohort.algo, len(cohort.indices), devices, traced.parameters, traced.largest_array, spare
            )
            for cohort, traced in self._cohorts()
        ]
        self.evaluation = evaluation_of(job)
        self.cut_episodes = np.zeros(len(job.members), int)
        """Of each member, in the last evaluation."""
        self._programs: list[Program] = []
        self._carries: list[Carry] = []

    def begin_compiling(self) -> None:
        self._programs = [
            compile_program(traced, layout, self.evaluation)
            for traced, layout in zip(self.traced, self.layouts, strict=True)
        ]

    def finish_compiling(self) -> None:
        self._check_fits(self.peak_bytes - self._state_bytes)

    def wait_for_compiler(self) -> None:
        """For evaluation too, which otherwise compiles beside the first updates."""
        for compiled in self._programs:
            compiled.evaluate.result()

    @property
    def peak_bytes(self) -> int:
        """The states, and the most that XLA has planned to work in."""
        return self._state_bytes + max(compiled.working_bytes() for compiled in self._programs)

    def start(self, saved: list[Carry] | None = None) -> None:
        """Begin afresh, or from carries on the host."""
        self._carries = [
            layout.place(saved[i])
            if saved
            else self._programs[i].start.result()(*layout.place(cohort.inputs))
            for i, (cohort, layout) in enumerate(zip(self.job.cohorts, self.layouts, strict=True))
        ]

    @property
    def shortest_chunk(self) -> int:
        """In steps. An accelerator takes as long over part of a block of updates as over all of it."""
        return max(
            traced.algo.steps_per_update * (1 if hardware.is_cpu() else traced.block_length(layout.size))
            for traced, layout in zip(self.traced, self.layouts, strict=True)
        )

    def advance(self, limit: int, width: int) -> None:
        """Train every member as far as it can go without passing `limit` steps."""
        words = ops.Counter(*map(np.uint32, divmod(limit, 2**32)))  # type: ignore[arg-type]
        for i, compiled in enumerate(self._programs):
            self._carries[i] = jax.block_until_ready(
                compiled.advance.result()(self._carries[i], words, np.float32(width))
            )

    def evaluate(self) -> np.ndarray:
        """Each member's mean greedy return; NaN if it has failed."""
        returns = np.empty(len(self.job.members), np.float32)
        for i, cohort in enumerate(self.job.cohorts):
            means, cuts = self._programs[i].evaluate.result()(
                self._carries[i].state, self.layouts[i].place(cohort.seeds)
            )
            returns[cohort.indices] = hosts.fetch(means)[: len(cohort.indices)]
            self.cut_episodes[cohort.indices] = hosts.fetch(cuts)[: len(cohort.indices)]
        failed = list(self.failures())
        returns[failed], self.cut_episodes[failed] = np.nan, 0
        if cut := int(self.cut_episodes.sum()):
            episodes, max_steps = self.evaluation
            warn_of_cuts(cut, episodes * len(returns), max_steps, "eval_max_steps")
        return returns

    def env_steps(self) -> np.ndarray:
        steps = np.empty(len(self.job.members), np.int64)
        for cohort, counts in zip(self.job.cohorts, self._fetch(lambda c: c.state.env_steps), strict=True):
            steps[cohort.indices] = counts.total()
        return steps

    def failures(self) -> dict[int, dict[str, Any]]:
        """Member index -> the step and the quantity at which it turned non-finite."""
        return {
            cohort.indices[row]: {
                "step": int(failure.steps.total()[row]),
                "quantity": traced.quantities[failure.quantity[row]],
            }
            for (cohort, traced), failure in zip(
                self._cohorts(), self._fetch(lambda c: c.failure), strict=True
            )
            for row in np.flatnonzero(failure.quantity >= 0)
        }

    def curves(self, points: slice = slice(None)) -> dict[str, np.ndarray]:
        """`env_steps` and every metric, `[members, points]`."""
        columns: dict[str, np.ndarray] = {}
        for (cohort, traced), sums in zip(self._cohorts(), self._fetch(lambda c: c.curves), strict=True):
            part = curves.Curves(*(leaf[:, points] for leaf in sums))
            for name, values in curves.read_curves(part, traced.metric_names).items():
                if name not in columns:
                    blank = 0 if name == "env_steps" else np.nan
                    columns[name] = np.full((len(self.job.members), values.shape[1]), blank, values.dtype)
                columns[name][cohort.indices] = values
        return columns

    def snapshot(self, *, final: bool, buffers: bool = True) -> list[Carry]:
        """The carries on the host, with or without replay buffers. Further training cannot alter them."""

        def part(carry: Carry) -> Carry:
            return jax.tree.map(
                lambda x: x if buffers or not InPlace.marks(x) else None, carry, is_leaf=InPlace.marks
            )

        # Joining shards has already made a copy.
        return [
            carry if final or not layout.sharding.is_fully_replicated else jax.tree.map(np.array, carry)
            for carry, layout in zip(self._fetch(part), self.layouts, strict=True)
        ]

    def policies(self, carries: list[Carry]) -> list[Policy]:
        """The stacked policies of each cohort."""
        return [
            cohort.algo.policy(carry.state) for cohort, carry in zip(self.job.cohorts, carries, strict=True)
        ]

    def _fetch(self, part: Callable[[Carry], Any]) -> list[Any]:
        return [
            _unpadded(hosts.fetch(part(carry)), len(cohort.indices))
            for cohort, carry in zip(self.job.cohorts, self._carries, strict=True)
        ]

    def _cohorts(self) -> Iterator[tuple[Cohort, TracedAlgorithm]]:
        return zip(self.job.cohorts, self.traced, strict=True)

    def _check_fits(self, working_bytes: int) -> None:
        memory.check_fits(
            self.job.algo, len(self.job.members), self._state_bytes, working_bytes, self._capacity
        )


def evaluation_of(job: Job) -> Evaluation:
    caps = (longest_episode(x.algo.env, as_arguments(x.traced).get("env_params", {})) for x in job.cohorts)
    return Evaluation(job.run.eval_episodes, job.run.eval_max_steps or max(caps))


def restore(job: Job, checkpoint: Mapping[str, np.ndarray]) -> list[Carry]:
    """The job's carries, or a `ConfigError` that names the array that does not fit."""

    def stacked(cohort: Cohort) -> Carry:
        return jax.tree.map(lambda x: x.update(shape=(len(cohort.indices), *x.shape)), trace(cohort).carry)

    return fit_arrays(checkpoint, [stacked(cohort) for cohort in job.cohorts])


def _unpadded(tree: Any, members: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[:members], tree)
