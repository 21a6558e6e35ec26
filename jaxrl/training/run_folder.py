"""A run on disk: claiming its folder, writing its files, and opening it again."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import files, reports
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.algorithms.recipe import SavedSettings
from jaxrl.envs.adapter import Env
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy, policy_bytes, read_policies
from jaxrl.options.run import RunSettings
from jaxrl.storage import checkpoints
from jaxrl.storage.migrations import first_version, implied_settings
from jaxrl.storage.names import of_members
from jaxrl.storage.summaries import read_summary
from jaxrl.training import config, hosts
from jaxrl.training.blocks import Carry
from jaxrl.training.job import Job, check_is_algorithm, plan
from jaxrl.training.population import restore
from jaxrl.training.run import Run
from jaxrl.training.sweeps import as_arguments
from jaxrl.training.tracing import trace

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


def write_start(folder: Path, summary: Mapping[str, Any]) -> None:
    # Here the summary goes first: it alone lets `resume` take up the folder.
    for name, content in _descriptions(summary).items():
        with files.replacing(folder / name) as file:
            file.write(content)


def write_run(
    folder: Path, run: Run, policies: Mapping[int, Policy], wave: int, arrays: Mapping[str, Any]
) -> None:
    """No file is replaced until all are written, so a full disk leaves the last save whole.

    Every host must call this. `policies` and the checkpoint's `arrays` are those of one `wave`.
    """
    with hosts.failing_together(), contextlib.ExitStack() as stack:
        with hosts.failing_together():
            if hosts.is_writer():
                # They take their places in reverse, so that what the summary describes is there before it.
                texts = _descriptions(run.summary) | {
                    "curves.csv": reports.markup.to_csv(run.curves).encode()
                }
                named = {"policy.npz": run.policy()} | {f"policies/{i}.npz": x for i, x in policies.items()}
                contents = texts | {name: policy_bytes(policy) for name, policy in named.items()}
                stack.enter_context(files.replacing_all({folder / name: x for name, x in contents.items()}))
        with hosts.failing_together():
            written = checkpoints.write(checkpoints_of(folder, wave), arrays)
        if hosts.is_writer():
            checkpoints.commit(written)


def part_of(folder: Path, wave: int) -> Path:
    return folder / f"wave-{wave}" if wave else folder


def checkpoints_of(folder: Path, wave: int) -> Path:
    return part_of(folder / "checkpoints", wave)


def _descriptions(summary: Mapping[str, Any]) -> dict[str, bytes]:
    return {
        "summary.json": json.dumps(summary, indent=1, allow_nan=False).encode(),
        "settings.toml": config.to_toml(summary["config"]).encode(),
    }


def saved_job(
    summary: Mapping[str, Any],
    algo: Algorithm | None,
    backend: str = "auto",
    env: str | None = None,
    **changes: Any,
) -> Job:
    """The job that a summary describes, with `changes` to its run settings. `env` is as in `with_env`."""
    saved = summary["config"]
    run = RunSettings().replace(
        **{name: saved[name] for name in RunSettings.rules() if name in saved} | changes
    )

    def member_algo(index: int) -> Algorithm:
        if algo is not None and first_version(summary) == jaxrl.__version__:
            return algo
        # A member's settings are complete. Today's defaults and presets may differ from those it began with.
        settings = as_arguments(summary["members"][index]["settings"])
        settings.pop("env_params", None)
        recipe: Any = algo.recipe if algo else config.find_recipe(saved["algorithm"])
        implied = {
            k: v for k, v in implied_settings(summary, index).items() if k in recipe.settings_class.rules()
        }
        if algo is None:
            whole = saved | settings | {"backend": backend, "preset": SavedSettings(implied), "sweep": {}}
            built = config.build(whole, env, saved=True)[0]
        else:
            built = algo.rebuild(preset=SavedSettings(implied | settings))
        return built._replace(preset=saved["preset"])

    if algo is None:
        config.check_needs_no_code(saved, env)
    else:
        check_is_algorithm(algo)
    return plan(
        member_algo(0), run, saved.get("sweep"), summary["decay_steps"], member_algo, saved.get("evolve")
    )


def stacked_states(job: Job, carries: Sequence[Carry | None]) -> Any:
    """None stands for a cohort that has not started."""
    states = [
        carry and trace(cohort).with_keys(jax.tree.map(jnp.asarray, carry.state))
        for cohort, carry in zip(job.cohorts, carries, strict=True)
    ]
    return states[0] if len(states) == 1 else states


def saved_states(folder: Path, job: Job | None, summary: Mapping[str, Any]) -> Any:
    """The states in the newest checkpoints or, with no `job` to give them their form, their named arrays."""
    counts = np.bincount([member["slot"][0] for member in summary["members"]]).tolist()
    size = summary.get("wave_size") or len(counts)
    saved = [checkpoints.load_latest(checkpoints_of(folder, wave)) for wave in range(-(-len(counts) // size))]
    if saved[0] is None:
        raise ConfigError(f"{folder} has no checkpoint.")
    if job is None:
        return {
            re.sub(r"^\d+", str(wave * size + int(name.partition(".")[0])), name): array
            for wave, arrays in enumerate(saved)
            for name, array in of_members(arrays or {}, counts[wave * size :]).items()
        }
    carries: list[Carry | None] = []
    for wave, arrays in zip(job.waves(size), saved, strict=True):
        carries += restore(wave.job, arrays) if arrays else [None] * len(wave.job.cohorts)
    return stacked_states(job, carries)


def load(path: files.PathLike, *, algo: Algorithm | None = None, network: nn.Module | None = None) -> Run:
    """Open a saved run, finished or not. Its files are read as they are needed.

    If it was built from your own parts, `network` gives its policies, and `algo` those and its state.
    Without `algo`, the state of such a run is a dict of named arrays.
    """
    folder = files.local_path(path)
    summary = read_summary(folder)
    if algo is not None:
        check_is_algorithm(algo)

    def curves() -> Any:
        with files.reading(path := folder / "curves.csv", "table of curves"):
            table = reports.tables.read_csv(path)
            if not path.read_bytes().endswith(b"\n") or _falls_short(table, summary["members"]):
                raise ConfigError(f"{path} is cut off: it ends before the steps in summary.json.")
        return table.astype(dict.fromkeys(table.columns[3:], np.float32))

    def policies(cohort: int) -> Policy:
        own = network
        if algo is not None and "network" in algo.parts:
            own = algo.policy(trace(saved_job(summary, algo).cohorts[cohort]).state).network
        return read_policies(folder / "policies" / f"{cohort}.npz", own)

    def states() -> Any:
        needs_code = algo is None and summary["config"].get("custom")
        return saved_states(folder, None if needs_code else saved_job(summary, algo), summary)

    def envs(cohort: int) -> Env:
        saved, first = summary["config"], [x["slot"][0] for x in summary["members"]].index(cohort)
        env = config.eval_env_of(saved) or (
            saved_job(summary, algo).cohorts[cohort].algo.env if algo else config.member_env(summary, first)
        )
        return env.reading(saved.get("info_metrics"), None)

    return Run(summary, folder, curves=curves, policies=policies, states=states, envs=envs)


def _falls_short(curves: Any, members: list[dict[str, Any]]) -> bool:
    """A run in progress may have gone further than its summary. One that has learned nothing has no rows."""
    reached = curves.groupby("member")["env_steps"].max()
    return any(
        reached.get(index, 0) < member["env_steps"]
        and (index in reached or member["return"] is not None or member["training_return"] is not None)
        for index, member in enumerate(members)
    )
