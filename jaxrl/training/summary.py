"""What `summary.json` says about a run."""

import functools
import importlib.metadata
import json
import math
import platform
from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxrl
from jaxrl.storage.summaries import FORMAT_VERSION
from jaxrl.training import config
from jaxrl.training.job import Job, Wave
from jaxrl.training.layout import available_devices
from jaxrl.training.loop import Loop

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "distrax", "gymnax", "numpy")
PROGRAMS_AT_ONCE = 16
_version = functools.cache(importlib.metadata.version)


def first_summary(job: Job, devices: int | None) -> dict[str, Any]:
    """The summary of a job that has not started."""
    members: list[Any] = [None] * len(job.members)
    for number, cohort in enumerate(job.cohorts):
        settings = job.resolved(cohort)
        for row, index in enumerate(cohort.indices):
            members[index] = {
                "seed": job.members[index].seed,
                "settings": settings | job.members[index].swept | job.members[index].drawn,
                "env_steps": 0,
                "return": None,
                "cut_episodes": 0,
                "training_return": None,
                "failure": None,
                "evaluations": [],
                "slot": [number, row],
            }
    versions = {name: _version(name) for name in _LIBRARIES}
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "compile_seconds": 0.0,
        "train_seconds": 0.0,
        "config": config.describe(job),
        "decay_steps": job.decay_steps,
        "versions": {"jaxrl": jaxrl.__version__, "python": platform.python_version(), **versions},
        "devices": [],
        "wave_size": max(PROGRAMS_AT_ONCE, len(available_devices(devices))),
        "finished_waves": 0,
        "clocks": {},
        "kernels": [cohort.algo.backend.report for cohort in job.cohorts],
        "members": json.loads(json.dumps(members)),
    }


def current_members(
    members: list[dict[str, Any]],
    wave: Wave,
    loop: Loop,
    training_returns: np.ndarray,
    returns: np.ndarray | None,
) -> Iterator[dict[str, Any]]:
    """Those of the job's `members` that are in this wave, brought up to date."""
    population, evaluations = loop.population, loop.position["evaluations"]
    steps, failures = population.env_steps(), population.failures()
    for row, index in enumerate(wave.indices):
        member: dict[str, Any] = members[index] | {
            "env_steps": int(steps[row]),
            "return": None if returns is None else _number(returns[row]),
            "cut_episodes": 0 if returns is None else int(population.cut_episodes[row]),
            "training_return": _last_number(training_returns[row]),
            "failure": failures.get(row),
            "evaluations": [[int(step), *map(_number, means)] for step, *means in evaluations[..., row]],
        }
        if population.info_metrics and returns is not None:
            member["info_metrics"] = {name: _number(x[row]) for name, x in population.info_metrics.items()}
        if evolve := wave.job.evolve:
            own = wave.job.members[row].drawn
            member["ancestry"] = [{"env_steps": 0, "parent": index, "score": None, **own}]
            for number, (parents, scores, values, _) in enumerate(loop.generations, 1):
                own = dict(zip(own, values[row].tolist(), strict=True))
                origin = {"parent": wave.indices[parents[row]], "score": _number(scores[row])}
                member["ancestry"].append({"env_steps": number * evolve.every, **origin, **own})
            member["settings"] = member["settings"] | own
        yield member


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _last_number(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return float(known[-1]) if known.size else None
