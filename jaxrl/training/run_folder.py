"""A run on disk: claiming its folder, writing its files, and opening it again."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import files, reports
from jaxrl.assembly import Algorithm
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy
from jaxrl.networks.policy_file import read_policies
from jaxrl.training import checkpoints, config
from jaxrl.training.blocks import Carry
from jaxrl.training.job import Job, RunSettings, as_arguments, check_is_algorithm, plan
from jaxrl.training.population import blueprint_of, fit_arrays
from jaxrl.training.run import Run

FORMAT_VERSION = 1
_LOCK = ".lock"


@contextlib.contextmanager
def claim(folder: Path, *, new: bool) -> Iterator[None]:
    """Be the only process that writes to `folder`. The lock ends with the process, however it dies."""

    def check_is_empty() -> None:
        if new and any(not path.name.startswith(".") for path in folder.glob("*")):
            raise ConfigError(
                f"{folder} is not empty, and a new run never overwrites. Choose another folder, or "
                f"continue that run with: jaxrl resume {folder}"
            )

    check_is_empty()
    lock = filelock.FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise ConfigError(f"Another process is writing to {folder}.") from error
    except OSError as error:
        raise ConfigError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        check_is_empty()
        yield
    finally:
        lock.release()


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """The summary goes last, so that whatever it describes is already there."""
    files.write_text(folder / "summary.json", json.dumps(summary, indent=1, allow_nan=False))


def write_start(folder: Path, summary: Mapping[str, Any]) -> None:
    # Here the summary goes first: it alone lets `resume` take up the folder.
    write_summary(folder, summary)
    files.write_text(folder / "settings.toml", config.to_toml(summary["config"]))


def write_run(folder: Path, run: Run, policies: list[Policy], arrays: Mapping[str, np.ndarray]) -> None:
    checkpoints.save(folder / "checkpoints", arrays)
    for index, stacked in enumerate(policies):
        stacked.save(folder / "policies" / f"{index}.npz")
    run.policy().save(folder / "policy.npz")
    files.write_text(folder / "curves.csv", reports.tables.to_csv(run.curves))
    write_summary(folder, run.summary)


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    with files.reading(path, "run summary"):
        summary = json.loads(path.read_text("utf-8"))
        files.check_version(summary, FORMAT_VERSION, path)
        for name in {"config", "members", "status"} - summary.keys():
            raise KeyError(name)
    return summary


def first_version(summary: Mapping[str, Any]) -> str:
    """The release that began a run."""
    return summary.get("first_version") or summary["versions"]["jaxrl"]


def saved_job(
    summary: Mapping[str, Any], algo: Algorithm | None, backend: str = "auto", **changes: Any
) -> Job:
    """The job that a summary describes, with `changes` to its run settings."""
    saved = summary["config"]
    run = RunSettings().replace(
        **{name: saved[name] for name in RunSettings.rules() if name in saved} | changes
    )
    if algo is not None and first_version(summary) == jaxrl.__version__:
        return plan(algo, run, saved.get("sweep"), summary["decay_steps"])

    def member_algo(index: int) -> Algorithm:
        # A member's settings are complete. Today's defaults and presets may differ from those it began with.
        settings = as_arguments(summary["members"][index]["settings"])
        settings.pop("env_params", None)
        if algo is None:
            built = config.build(saved | settings | {"backend": backend, "preset": False, "sweep": {}})[0]
        else:
            check_is_algorithm(algo)
            built = algo.rebuild(preset=False, **{k: v for k, v in settings.items() if k not in algo.given})
        return built._replace(preset=saved["preset"])

    return plan(member_algo(0), run, saved.get("sweep"), summary["decay_steps"], member_algo)


def stacked_states(job: Job, carries: list[Carry]) -> Any:
    states = [
        blueprint_of(cohort).with_keys(jax.tree.map(jnp.asarray, carry.state))
        for cohort, carry in zip(job.cohorts, carries, strict=True)
    ]
    return states[0] if len(states) == 1 else states


def load(path: files.PathLike, *, algo: Algorithm | None = None, network: nn.Module | None = None) -> Run:
    """Open a saved run, finished or not. Its files are read as they are needed.

    If it was built from your own parts, `network` gives its policies, and `algo` those and its state.
    Without `algo`, the state of such a run is a dict of named arrays.
    """
    folder = Path(path).expanduser().absolute()
    summary = read_summary(folder)
    if algo is not None:
        check_is_algorithm(algo)

    def curves() -> Any:
        with files.reading(folder / "curves.csv", "table of curves"):
            table = reports.tables.read_csv(folder / "curves.csv")
        return table.astype(dict.fromkeys(table.columns[3:], np.float32))

    def policies(cohort: int) -> Policy:
        own = network
        if algo is not None and "network" in algo.parts:
            own = algo.policy(blueprint_of(saved_job(summary, algo).cohorts[cohort]).state).network
        return read_policies(folder / "policies" / f"{cohort}.npz", own)

    def states() -> Any:
        arrays = checkpoints.load_latest(folder / "checkpoints")
        if arrays is None:
            raise ConfigError(f"{folder} has no checkpoint.")
        arrays = {name: array for name, array in arrays.items() if name[0].isdecimal()}
        if algo is None and summary["config"].get("custom"):
            return arrays
        job = saved_job(summary, algo)
        return stacked_states(job, fit_arrays(job, arrays))

    return Run(summary, folder, curves=curves, policies=policies, states=states)
