"""`train` and `resume`."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.errors import ConfigError, NonFiniteError
from jaxrl.storage import checkpoints, migrations
from jaxrl.storage.summaries import read_summary
from jaxrl.training import hosts, run_folder
from jaxrl.training.job import Job, RunSettings, plan
from jaxrl.training.loop import Loop
from jaxrl.training.population import Population
from jaxrl.training.reporting import Callback
from jaxrl.training.run import Run
from jaxrl.training.same_job import check_is_same
from jaxrl.training.summary import first_summary

_MOST_FAILURES_SHOWN = 10


def train(
    algo: Algorithm,
    steps: float | None = None,
    *,
    seeds: int = RunSettings.seeds,
    seed: int = RunSettings.seed,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    out: files.PathLike | None = None,
    progress: bool = True,
    eval_episodes: int = RunSettings.eval_episodes,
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
        sweep: Settings or environment parameters, each with a list of values. All are crossed.
        out: A new folder for checkpoints, policies and records. Without it nothing is written.
        eval_episodes: Greedy episodes behind each of `Run.returns`.
        eval_max_steps: Where they are cut off: by default 100,000 steps, or the time limit if that is later.
        eval_every: Also evaluate after every so many steps.
        devices: How many devices or CPU cores to use. By default, as many as help.
        callback: Gets each point of the curves, as a dict of arrays with one entry per member.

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
        checkpoint_seconds=checkpoint_seconds,
    )
    job = plan(algo, settings, sweep)
    if (settings.eval_every or 0) > job.steps:
        raise ConfigError(f"eval_every ({settings.eval_every}) must be at most steps ({job.steps}).")
    population, summary = _prepare(job, devices, callback)
    folder = None if out is None else Path(out).expanduser().absolute()
    with contextlib.ExitStack() as stack:
        with hosts.failing_together():
            if folder and hosts.is_writer():
                stack.enter_context(run_folder.claim(folder, new=True))
                run_folder.write_start(folder, summary)
        return _checked(Loop(population, summary, folder).run(progress, callback))


def resume(
    path: files.PathLike,
    steps: float | None = None,
    *,
    algo: Algorithm | None = None,
    backend: str | None = None,
    progress: bool = True,
    devices: int | None = None,
    callback: Callback | None = None,
) -> Run:
    """Continue a saved run from its last checkpoint, to its own budget or to a new total of `steps`.

    A run that was built from your own parts needs the same `algo` again. `backend` overrides the saved
    one, or that of `algo`.
    """
    folder = Path(path).expanduser().absolute()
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
                checkpoint = checkpoints.load_latest(folder / "checkpoints")
                check_is_same(run_folder.saved_job(saved, algo), saved, checkpoint or {})
            return _checked(run_folder.load(folder, algo=algo))

        if backend is not None and isinstance(algo, Algorithm):
            algo = algo.rebuild(backend=backend)
        job = run_folder.saved_job(
            saved, algo, backend or saved["config"].get("backend", "auto"), steps=steps
        )
        population, summary = _prepare(job, devices, callback)
        summary["compile_seconds"] += saved["compile_seconds"]
        summary["first_version"] = migrations.first_version(saved)
        summary["train_seconds"] = saved["train_seconds"]
        summary["members"] = [_reopened(member) for member in saved["members"]]
        with hosts.failing_together():
            checkpoint = checkpoints.load_latest(folder / "checkpoints")
            if checkpoint is None and any(member["env_steps"] for member in saved["members"]):
                raise ConfigError(
                    f"{folder} has results but no checkpoint to continue from. To train it again in a new "
                    f"folder: jaxrl train --config {folder / 'settings.toml'}"
                )
            loop = Loop(population, summary, folder, checkpoint)
            check_is_same(job, saved, checkpoint or {})
            # A run that has ended keeps its results until there are newer ones to save.
            if hosts.is_writer() and not has_ended:
                run_folder.write_start(folder, summary)
        return _checked(loop.run(progress, callback))


def _prepare(job: Job, devices: int | None, callback: Any) -> tuple[Population, dict[str, Any]]:
    if callback is not None and not callable(callback):
        raise ConfigError(f"callback must be a function, but got {callback!r}.")
    began = time.perf_counter()
    population = Population(job, devices)
    return population, first_summary(population) | {"compile_seconds": time.perf_counter() - began}


def _reopened(member: dict[str, Any]) -> dict[str, Any]:
    if member["return"] is None:
        return member
    earlier = [*member.get("earlier_returns", []), [member["env_steps"], member["return"]]]
    return member | {"return": None, "earlier_returns": earlier}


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
