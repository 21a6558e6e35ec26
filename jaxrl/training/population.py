"""All of a job's members, on their devices, seen from the host in member order."""

import collections
import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import hardware, ops
from jaxrl.algorithms.algorithm import State
from jaxrl.collectors.buffer import InPlace
from jaxrl.envs.hosted import Session
from jaxrl.networks.policy import Policy
from jaxrl.storage.names import fit_arrays, name_arrays
from jaxrl.training import curves, hosts, memory
from jaxrl.training.blocks import Carry
from jaxrl.training.evaluation import longest_episode, warn_of_cuts
from jaxrl.training.job import Cohort, Job
from jaxrl.training.layout import Layout, choose_layout, choose_meshes
from jaxrl.training.program import Program, compile_inheritance, compile_program, compile_restart
from jaxrl.training.sweeps import as_arguments
from jaxrl.training.tracing import Evaluation, TracedAlgorithm, trace

_POLICY_COPIES = 3


class Population:
    """Building one traces the job and checks that it fits. Compiling and `start` make it live."""

    def __init__(self, job: Job, devices: int | None, on_trace: Callable[[int], None] = lambda done: None):
        self.job = job
        self.traced: list[TracedAlgorithm] = []
        for cohort in job.cohorts:
            on_trace(len(self.traced))
            self.traced.append(trace(cohort))
        meshes = choose_meshes(job.cohorts, [traced.parameters for traced in self.traced], devices)
        self.layouts = [
            Layout.in_one_group(x, len(y.indices)) for x, y in zip(meshes, job.cohorts, strict=True)
        ]
        self._check_fits([traced.largest_array for traced in self.traced])
        spare = self._spare_bytes()
        self.layouts = [
            choose_layout(
                mesh,
                len(cohort.indices),
                traced.largest_array,
                memory.tree_bytes(memory.stored(traced.state)),
                spare,
            )
            for mesh, (cohort, traced) in zip(meshes, self._cohorts(), strict=True)
        ]
        self.evaluation = evaluation_of(job)
        self.session = Session(x.host for x in (job.eval_env, *(x.algo.env for x in job.cohorts)) if x)
        """Open it around `start` and all that follows."""
        self.cut_episodes = np.zeros(len(job.members), int)
        """Of each member, in the last evaluation."""
        self.info_metrics: dict[str, np.ndarray] = {}
        """Likewise."""
        self.carries: list[Carry] = []
        """On the devices. The next `advance` uses them up."""
        self._programs: dict[int, Program] = {}

    def begin_compiling(self) -> None:
        """Those programs that have a device on this host."""
        for i, (traced, layout) in enumerate(zip(self.traced, self.layouts, strict=True)):
            if layout.is_local:
                self._programs[i] = compile_program(traced, layout, self.evaluation)

    def finish_compiling(self) -> None:
        self._check_fits(self._working_bytes())

    def wait_for_compiler(self) -> None:
        """For evaluation too, which otherwise compiles beside the first updates."""
        for compiled in self._programs.values():
            compiled.evaluate.result()

    @property
    def peak_bytes(self) -> int:
        """On this host's devices: the states, and the most that XLA has planned to work in."""
        return sum(map(sum, self._needs(self._working_bytes()).values()))

    @functools.cached_property
    def types(self) -> list[Carry]:
        return [layout.types(traced.carry) for traced, layout in zip(self.traced, self.layouts, strict=True)]

    def start(self, saved: list[Carry] | None = None) -> None:
        """Begin afresh, or from saved carries."""
        if saved:
            self.carries = [layout.place(carry) for layout, carry in zip(self.layouts, saved, strict=True)]
            if self.job.algo.env.host:
                self.carries = self._run(self._restarted, self.types)
        else:
            inputs = [
                x.place(cohort.inputs) for x, cohort in zip(self.layouts, self.job.cohorts, strict=True)
            ]
            self.carries = self._run(lambda i, program: program.start.result()(*inputs[i]), self.types)
            if self.job.warm_start:
                self.carries = list(map(self._warmed, self.carries, self.traced, self.layouts))
        if error := self._host_error():
            raise error

    def _host_error(self) -> BaseException | None:
        """Of an environment. Every host must stop for it."""
        if self.session.is_needed and hosts.largest(bool(self.session.error))[0]:
            self.session.fail(SystemExit("An environment failed on another host."))
        return self.session.error

    def _restarted(self, index: int, _: Program) -> Carry:
        return compile_restart(self.traced[index], self.layouts[index])(self.carries[index])

    def _warmed(self, carry: Carry, traced: TracedAlgorithm, layout: Layout) -> Carry:
        learned = self.job.warm_start.fit(traced.algo, traced.state)
        new = {f"0.state.{name}": layout.place(x[None]) for name, x in learned.items()}
        return jax.tree.unflatten(jax.tree.structure(carry), (name_arrays([carry]) | new).values())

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
        failures = [jax.tree.map(jnp.copy, x.failure) for x in self.carries] if self.job.algo.env.host else []
        self.carries = self._run(
            lambda i, x: x.advance.result()(self.carries[i], words, np.float32(width)), self.types
        )
        if error := self._host_error():
            # Each member has stopped at its last whole update, through no fault of its own.
            self.carries = [x._replace(failure=own) for x, own in zip(self.carries, failures, strict=True)]
            raise error

    def inherit(self, parents: np.ndarray, settings: dict[str, np.ndarray]) -> None:
        """Give each member the weights of its parent, which is in its cohort, and these settings."""

        def run(i: int, _: Program) -> Carry:
            indices, layout = self.job.cohorts[i].indices, self.layouts[i]
            own = {name: values[indices].astype(np.float32) for name, values in settings.items()}
            inputs = (
                self.carries[i],
                *layout.place((np.searchsorted(indices, parents[indices]).astype(np.int32), own)),
            )
            return compile_inheritance(layout.sharding)(*inputs)

        # These exchange weights between devices, so every host must take them in the same order.
        self.carries = self._run(run, self.types, threads=1)

    def widen_bins(self) -> None:
        merged = map(curves.merge_pairs, self._fetch(lambda carry: carry.curves))
        self.carries = [
            x._replace(curves=layout.place(own))
            for x, layout, own in zip(self.carries, self.layouts, merged, strict=True)
        ]

    def episode_totals(self) -> np.ndarray:
        """Each member's summed `select_by` in training, and number of episodes; NaN if it has failed."""
        name = self.job.run.select_by.removeprefix("-")
        wanted = "episode_return" if name == "return" else name, "episodes"
        totals = np.empty((len(self.job.members), 2))
        for (cohort, traced), own in zip(self._cohorts(), self._fetch(lambda c: c.curves), strict=True):
            totals[cohort.indices] = curves.totals(own, traced.metric_names, wanted)
        totals[list(self.failures())] = np.nan
        totals[:, 0] *= 1 if name == self.job.run.select_by else -1
        return totals

    def evaluate(self) -> np.ndarray:
        """Each member's mean greedy return; NaN if it has failed."""
        seeds = [x.place(cohort.seeds) for x, cohort in zip(self.layouts, self.job.cohorts, strict=True)]
        names = list(self.job.algo.env.info_metrics)
        types = [layout.types((np.zeros(1 + len(names), np.float32), np.int32(0))) for layout in self.layouts]
        results = self._run(lambda i, x: x.evaluate.result()(self.carries[i].state, seeds[i]), types)
        if error := self._host_error():
            raise error
        scores = np.empty((len(self.job.members), 1 + len(names)), np.float32)
        for cohort, (means, cuts) in zip(self.job.cohorts, self._unpadded(results), strict=True):
            scores[cohort.indices], self.cut_episodes[cohort.indices] = means, cuts
        failed = list(self.failures())
        scores[failed], self.cut_episodes[failed] = np.nan, 0
        returns, self.info_metrics = scores[:, 0], dict(zip(names, scores.T[1:], strict=True))
        if cut := int(self.cut_episodes.sum()):
            episodes, max_steps, _ = self.evaluation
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

    def snapshot(self, *, final: bool) -> list[Carry]:
        """The carries on the host. Unless they are `final`, they are copies, which training cannot alter."""
        carries = self._fetch(lambda carry: carry)
        return carries if final else jax.tree.map(np.array, carries)

    def policies(self) -> list[Policy]:
        """A copy of the stacked policies of each cohort."""

        def needed(carry: Carry) -> State:
            state = jax.tree.map(
                lambda x: None if InPlace.marks(x) else x, carry.state, is_leaf=InPlace.marks
            )
            return State(state.collector.replace(env_state=None), state.learner.replace(optimizer_state=None))

        states = zip(self.job.cohorts, self._fetch(needed), strict=True)
        return [jax.tree.map(np.array, cohort.algo.policy(state)) for cohort, state in states]

    def _run(self, call: Callable[[int, Program], Any], types: list, threads: int | None = None) -> list:
        """Every program at once, where their devices differ. Another host's gives arrays with no shard."""
        locks = {device: threading.Lock() for layout in self.layouts for device in layout.mesh.local_devices}

        def run(i: int) -> Any:
            if i not in self._programs:
                absent = functools.partial(jax.make_array_from_single_device_arrays, arrays=[])
                return jax.tree.map(lambda x: absent(x.shape, x.sharding, dtype=x.dtype), types[i])
            with contextlib.ExitStack() as stack:
                for device in self.layouts[i].mesh.local_devices:
                    stack.enter_context(locks[device])
                return jax.block_until_ready(call(i, self._programs[i]))

        def run_all() -> list:
            if len(self.layouts) == 1:
                return [run(0)]
            with ThreadPoolExecutor(threads or len(self.layouts)) as pool:
                return list(pool.map(run, range(len(self.layouts))))

        return self.session.run(run_all)

    def _fetch(self, part: Callable[[Carry], Any]) -> list[Any]:
        return self._unpadded([part(carry) for carry in self.carries])

    def _unpadded(self, trees: list) -> list:
        pairs = zip(hosts.fetch(trees), self.job.cohorts, strict=True)
        return [jax.tree.map(operator.itemgetter(slice(len(cohort.indices))), tree) for tree, cohort in pairs]

    def _cohorts(self) -> Iterator[tuple[Cohort, TracedAlgorithm]]:
        return zip(self.job.cohorts, self.traced, strict=True)

    def _working_bytes(self) -> list[int]:
        return [
            self._programs[i].working_bytes() if i in self._programs else 0 for i in range(len(self.layouts))
        ]

    def _needs(self, working_bytes: Sequence[int]) -> dict[Any, np.ndarray]:
        """Bytes for states and to work in, from each of this host's pools of memory."""
        devices: dict[Any, np.ndarray] = collections.defaultdict(lambda: np.zeros(2, object))
        for traced, layout, working in zip(self.traced, self.layouts, working_bytes, strict=True):
            for device in layout.mesh.local_devices:
                states = devices[device][0] + layout.groups * layout.size * memory.tree_bytes(traced.carry)
                devices[device][:] = states, max(devices[device][1], working)
        pools: dict[Any, np.ndarray] = collections.defaultdict(lambda: np.zeros(2, object))
        for device, needs in devices.items():
            pools[memory.pool(device)] += needs
        return pools

    def _spare_bytes(self) -> int:
        """What the states leave to the fullest device. Every host must arrive at the same layouts."""
        devices = {device for layout in self.layouts for device in layout.mesh.local_devices}
        sharing, needs = collections.Counter(map(memory.pool, devices)), self._needs([0] * len(self.layouts))
        least = min(((memory.capacity(x) - needs[x][0]) / sharing[x] for x in needs), default=2.0**62)
        return int(-hosts.largest(-least)[0])

    def _check_fits(self, working_bytes: Sequence[int]) -> None:
        with hosts.failing_together():
            needs = self._needs(working_bytes)
            # A save copies the policies to the host, and an accelerator's states pass through it.
            needs[None][1] += _POLICY_COPIES * sum(
                len(x.indices) * memory.tree_bytes(y.state.params) for x, y in self._cohorts()
            )
            needs[None][1] += sum(own[0] for pool, own in needs.items() if pool is not None)
            for pool, (states, working) in needs.items():
                memory.check_fits(self.job.algo, len(self.job.members), states, working, pool)


def evaluation_of(job: Job) -> Evaluation:
    caps = (longest_episode(x.algo.env, as_arguments(x.traced).get("env_params", {})) for x in job.cohorts)
    cap = longest_episode(job.eval_env) if job.eval_env else max(caps)
    return Evaluation(job.eval_episodes, job.run.eval_max_steps or cap, job.eval_env)


def restore(job: Job, checkpoint: Mapping[str, np.ndarray]) -> list[Carry]:
    """The job's carries, or a `ConfigError` that names the array that does not fit."""

    def stacked(cohort: Cohort) -> Carry:
        return jax.tree.map(lambda x: x.update(shape=(len(cohort.indices), *x.shape)), trace(cohort).carry)

    return fit_arrays(checkpoint, [stacked(cohort) for cohort in job.cohorts])
