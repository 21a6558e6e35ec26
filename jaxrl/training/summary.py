"""What `summary.json` says about a run."""

import importlib.metadata
import json
import math
import platform
from typing import Any

import numpy as np

import jaxrl
from jaxrl.storage.summaries import FORMAT_VERSION
from jaxrl.training import config
from jaxrl.training.population import Population

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "distrax", "gymnax", "numpy")


def first_summary(population: Population) -> dict[str, Any]:
    """The summary of a job that has not started."""
    job = population.job
    members: list[Any] = [None] * len(job.members)
    for number, cohort in enumerate(job.cohorts):
        settings = job.resolved(cohort)
        for row, index in enumerate(cohort.indices):
            members[index] = {
                "seed": job.members[index].seed,
                "settings": settings | job.members[index].swept,
                "env_steps": 0,
                "return": None,
                "cut_episodes": 0,
                "training_return": None,
                "failure": None,
                "evaluations": [],
                "slot": [number, row],
            }
    mesh = max((layout.mesh for layout in population.layouts), key=lambda mesh: mesh.size)
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "compile_seconds": 0.0,
        "train_seconds": 0.0,
        "config": config.describe(job),
        "decay_steps": job.decay_steps,
        "versions": {"jaxrl": jaxrl.__version__, "python": platform.python_version(), **versions},
        "devices": [device.device_kind for device in mesh.devices.flat],
        "kernels": [cohort.algo.backend.report for cohort in job.cohorts],
        "members": json.loads(json.dumps(members)),
    }


def current_members(
    members: list[dict[str, Any]],
    population: Population,
    training_returns: np.ndarray,
    evaluations: np.ndarray,
    returns: np.ndarray | None,
) -> list[dict[str, Any]]:
    """`members`, brought up to date. `evaluations` is `[times, (steps, return), members]`."""
    steps, failures = population.env_steps(), population.failures()
    return [
        member
        | {
            "env_steps": int(steps[index]),
            "return": None if returns is None else _number(returns[index]),
            "cut_episodes": 0 if returns is None else int(population.cut_episodes[index]),
            "training_return": _last_number(training_returns[index]),
            "failure": failures.get(index),
            "evaluations": [[int(step), _number(mean)] for step, mean in evaluations[..., index]],
        }
        for index, member in enumerate(members)
    ]


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _last_number(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return float(known[-1]) if known.size else None
