"""Whether the algorithm given to `resume` is the one that a run was saved with."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.envs.parameters import ENV_PREFIX
from jaxrl.errors import ConfigError
from jaxrl.jaxprs import is_key
from jaxrl.storage import migrations
from jaxrl.training import config
from jaxrl.training.job import Job
from jaxrl.training.population import restore


def check_is_same(
    job: Job, summary: Mapping[str, Any], wave: Job, checkpoint: Mapping[str, Any] | None
) -> None:
    given, saved = config.describe(job), dict(summary["config"])
    for described in given, saved:
        described["custom"] = [part for part in described.get("custom", ()) if part != "env arguments"]
        # Earlier releases wrote down no parameters of an object, and let others be set to no effect.
        is_unknown = migrations.is_before_0_3(summary) and "env" in described["custom"]
        changed = {} if is_unknown else described.get("env_params", {})
        described["env_params"] = {k: v for k, v in changed.items() if k not in job.algo.env.unread}
    # A setting that only one side has was added by a later release, unless it is one of these.
    compared = (given.keys() & saved.keys() | {*config.TABLES, "critic_only"}) - {
        "init",
        "steps",
        "preset",
        "backend",
    }
    for name in sorted(compared):
        if given.get(name) != saved.get(name):
            raise ConfigError(f"algo has {name}={given.get(name)}, but the saved run has {saved.get(name)}.")
    if checkpoint:
        restore(wave, checkpoint)
        _check_env_params(wave, checkpoint)


def _check_env_params(job: Job, checkpoint: Mapping[str, np.ndarray]) -> None:
    """A checkpoint holds them all, also those that a config cannot."""
    for number, cohort in enumerate(job.cohorts):
        env = cohort.algo.env
        for path, value in jax.tree.leaves_with_path(env.traced_params()):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            stored = checkpoint.get(f"{number}.state.collector.env_params.{name}".rstrip("."))
            if stored is None or ENV_PREFIX + name in job.varied or is_key(value):
                continue
            if not np.array_equal(stored[0], value, equal_nan=True) and name not in env.unread:
                raise ConfigError(f"algo has env_params {name}={value}, but the saved run has {stored[0]}.")
