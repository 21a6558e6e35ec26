"""`train` and `resume`."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from jaxrl import files
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.envs.fitting import fitted
from jaxrl.envs.make import make_env
from jaxrl.errors import ConfigError, NonFiniteError
from jaxrl.networks.policy import Policy
from jaxrl.options.run import RunSettings
from jaxrl.storage import checkpoints, migrations
from jaxrl.storage.summaries import read_summary
from jaxrl.training import config, hosts, run_folder
from jaxrl.training.evolution import Evolve
from jaxrl.training.job import Job, plan
from jaxrl.training.loop import check_budget_is_ahead
from jaxrl.training.reporting import Callback, ProgressBar
from jaxrl.training.run import Run
from jaxrl.training.same_job import check_is_same
from jaxrl.training.summary import first_summary
from jaxrl.training.tracing import trace
from jaxrl.training.warm_start import WarmStart
from jaxrl.training.waves import Training

_MOST_FAILURES_SHOWN = 10
_INIT = "init.npz"


def train(
    algo: Algorithm,
    steps: float | None = None,
    *,
    seeds: int = RunSettings.seeds,
    seed: int = RunSettings.seed,
    sweep: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None = None,
    evolve: Evolve | None = None,
    init: Policy | Run | files.PathLike | None = None,
    out: files.PathLike | None = None,
    progress: bool = True,
    eval_env: Any = None,
    select_by: str = RunSettings.select_by,
    eval_episodes: int | None = None,
    eval_max_steps: float | None = None,
    eval_every: float | None = None,
    checkpoint_seconds: float = RunSettings.checkpoint_seconds,
    devices: int | None = None,
    callback: Callback | None = None,
) -> Run:
    """Train every seed of every swept setting for at most `steps` environment steps each.

    Args:
        steps: The preset's budget by default.
        seeds: How many, counting up from `seed`.
        sweep: Settings or environment parameters, each with a list of values, which are all crossed; or
            a list of configurations, each with one value for each name.
        evolve: Population-based training among the seeds.
        init: A policy or a run, or the path of one, whose weights and normalisers every member starts from.
        out: A new folder for checkpoints, policies and records. Without it nothing is written.
        eval_env: Where members are evaluated, if not where they train.
        select_by: What makes a member best: "return" or an info metric, or "-NAME" for its lowest value.
        eval_episodes: Greedy episodes behind each of `Run.returns`: by default 128, or 16 on the host.
        eval_max_steps: Where they are cut off: by default 100,000 steps, or the time limit if that is later.
        eval_every: Also evaluate after every so many steps.
        devices: How many devices or CPU cores to use. By default, as many as help.
        callback: Gets each point of the curves, as a dict of arrays with one entry per member.
            If it returns False, the run stops, and is evaluated and saved.

    Raises:
        ConfigError: for a mistake in the arguments, before anything compiles.
        NonFiniteError: after the other members have finished, if any turned non-finite.
    """
    settings = RunSettings().replace(
        steps=steps,
        seeds=seeds,
        seed=seed,
        eval_episodes=eval_episodes,
        eval_max_steps=eval_max_steps,
        eval_every=eval_every,
        select_by=select_by,
        checkpoint_seconds=checkpoint_seconds,
    )
    folder = None if out is None else files.local_path(out)
    job = _completed(plan(algo, settings, sweep, evolve=evolve), eval_env, init)
    if (settings.eval_every or 0) > job.steps:
        raise ConfigError(f"eval_every ({settings.eval_every}) must be at most steps ({job.steps}).")
    if job.evolve and job.evolve.every >= job.steps:
        raise ConfigError(f"evolve's every ({job.evolve.every}) must be less than steps ({job.steps}).")
    summary = first_summary(job, devices)
    if job.warm_start:
        summary["config"]["init"] = str(folder.resolve() / _INIT) if folder else "<given>"
    with contextlib.ExitStack() as stack:
        training = Training(job, summary, folder, devices, _bar(stack, job, summary, progress, callback))
        with hosts.failing_together():
            if folder and hosts.is_writer():
                stack.enter_context(run_folder.claim(folder, new=True))
                if job.warm_start:
                    job.warm_start.save(folder / _INIT)
                run_folder.write_start(folder, summary)
        with hosts.failing_together():
            if folder and not (folder / "summary.json").exists():
                raise ConfigError(f"Each host saves its own members, but this one cannot see {folder}.")
        return _checked(training.run(callback))


def resume(
    path: files.PathLike,
    steps: float | None = None,
    *,
    algo: Algorithm | None = None,
    eval_env: Any = None,
    backend: str | None = None,
    progress: bool = True,
    devices: int | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue a saved run from its last checkpoint, to its own budget or to a new total of `steps`.

    A run that was built from your own parts needs the same `algo`, or `eval_env`, again. `backend`
    overrides the saved one, or that of `algo`.
    """
    folder = files.local_path(path)
    with contextlib.ExitStack() as stack:
        with hosts.failing_together():
            read_summary(folder)
            if hosts.is_writer():
                stack.enter_context(run_folder.claim(folder, new=False))
            # Read under the lock: another process may have just finished.
            saved = read_summary(folder)
        budget = saved["config"]["steps"]
        steps = RunSettings().replace(steps=steps).steps or budget
        has_ended = saved["status"] in ("finished", "failed")
        if steps == budget and has_ended:
            if algo is not None:
                job, checkpoint = (
                    run_folder.saved_job(saved, algo),
                    checkpoints.load_latest(folder / "checkpoints"),
                )
                # Nothing will be evaluated.
                saved["config"] = {k: x for k, x in saved["config"].items() if not k.startswith("eval_env")}
                check_is_same(job, saved, job.waves(saved.get("wave_size"))[0].job, checkpoint)
            return _checked(run_folder.load(folder, algo=algo))

        if backend is not None and isinstance(algo, Algorithm):
            algo = algo.rebuild(backend=backend)
        job = run_folder.saved_job(
            saved, algo, backend or saved["config"].get("backend", "auto"), steps=steps
        )
        if eval_env is not None and "eval_env" not in saved["config"]:
            raise ConfigError("This run has no eval_env. To evaluate it elsewhere, use run.evaluate(env).")
        # Members that have no checkpoint yet start from the run's own copy.
        init = folder / _INIT if "init" in saved["config"] else None
        job = _completed(job, config.eval_env_of(saved["config"], eval_env), init)
        check_budget_is_ahead(steps, taken := max(member["env_steps"] for member in saved["members"]))
        # Earlier releases trained all programs at once.
        summary: dict[str, Any] = first_summary(job, devices) | {"wave_size": saved.get("wave_size")}
        summary["config"] |= {"init": str(init.resolve())} if init else {}
        summary |= {name: saved[name] for name in ("compile_seconds", "train_seconds")}
        summary["clocks"] = saved.get("clocks", {"0": [[0, 0.0], [taken, saved["train_seconds"]]]})
        summary["first_version"] = migrations.first_version(saved)
        summary["finished_waves"] = finished = saved.get("finished_waves", 0) if steps == budget else 0
        done = {index for wave in job.waves(summary["wave_size"])[:finished] for index in wave.indices}
        summary["members"] = [
            x if index in done else _reopened(x) for index, x in enumerate(saved["members"])
        ]
        bar = _bar(stack, job, summary, progress, callback)
        training = Training(job, summary, folder, devices, bar, run_folder.load(folder, algo=algo))
        with hosts.failing_together():
            check_is_same(job, saved, training.wave.job, training.checkpoint)
            # A run that has ended keeps its results until there are newer ones to save.
            if hosts.is_writer() and saved["status"] in ("running", "interrupted"):
                run_folder.write_start(folder, summary)
        return _checked(training.run(callback))


def _completed(job: Job, eval_env: Any, init: Any) -> Job:
    """With its `eval_env` and its warm start, each checked against every program."""
    if isinstance(init, str | os.PathLike) and files.local_path(init).is_dir():
        init = run_folder.load(init, network=_own_network(job))
    warm_start = None if init is None else WarmStart.of(init)
    if eval_env is not None:
        eval_env = make_env(eval_env).reading(job.algo.env.info_metrics, None)
    for cohort in job.cohorts:
        if eval_env:
            fitted(eval_env, *cohort.algo.env.spaces)
        if warm_start:
            warm_start.fit(cohort.algo, trace(cohort).state)
    return dataclasses.replace(job, eval_env=eval_env, warm_start=warm_start)


def _own_network(job: Job) -> Any:
    cohort = job.cohorts[0]
    return (
        jax.eval_shape(cohort.algo.policy, trace(cohort).state).network
        if "network" in job.algo.parts
        else None
    )


def _bar(
    stack: contextlib.ExitStack, job: Job, summary: dict[str, Any], progress: bool, callback: Any
) -> ProgressBar:
    if callback is not None and not callable(callback):
        raise ConfigError(f"callback must be a function, but got {callback!r}.")
    bar = ProgressBar(job, len(job.waves(summary["wave_size"])), progress and hosts.is_writer())
    return stack.enter_context(contextlib.closing(bar))


def _reopened(member: dict[str, Any]) -> dict[str, Any]:
    if member["return"] is None:
        return member
    earlier = [*member.get("earlier_returns", []), [member["env_steps"], member["return"]]]
    return member | {"return": None, "info_metrics": {}, "earlier_returns": earlier}


def _checked(run: Run) -> Run:
    failures = [
        f"member {index} (seed {member['seed']}): {failure['quantity']} at step {failure['step']}"
        for index, member in enumerate(run.members)
        if (failure := member["failure"])
    ]
    if not failures:
        return run
    shown = "; ".join(failures[:_MOST_FAILURES_SHOWN]) + ("; ..." if failures[_MOST_FAILURES_SHOWN:] else "")
    raise NonFiniteError(
        f"{len(failures)} of {len(run.members)} members turned non-finite and stopped at their last good "
        f"state: {shown}.",
        run,
    )
