"""Fast, correct and readable reinforcement learning in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.errors import ConfigError, NonFiniteError

if TYPE_CHECKING:
    from jaxrl import collectors, envs, learners, networks, ops, testing
    from jaxrl.algorithms.cem import cem
    from jaxrl.algorithms.off_policy import ddpg, dqn, pqn, sac, td3
    from jaxrl.algorithms.policy_gradient import a2c, ppo
    from jaxrl.algorithms.trpo import trpo
    from jaxrl.assembly import Algorithm, State, algorithm
    from jaxrl.benchmarking.jobs import benchmark
    from jaxrl.envs.check import check_env
    from jaxrl.networks.policy import Policy
    from jaxrl.networks.policy_file import load_policy
    from jaxrl.reports.exporting import export
    from jaxrl.reports.plots import plot
    from jaxrl.reports.video import render
    from jaxrl.settings import Settings, setting
    from jaxrl.training.evaluation import evaluate
    from jaxrl.training.program import compiler_options
    from jaxrl.training.run import Run
    from jaxrl.training.run_folder import load
    from jaxrl.training.train import resume, train

__version__ = "0.3.0.dev0"

# Names load on first use, so that `jaxrl --help` does not wait for JAX.
_SUBPACKAGES = ("collectors", "envs", "learners", "networks", "ops", "testing")
_HOMES = {
    "algorithms": ("a2c", "cem", "ddpg", "dqn", "pqn", "ppo", "sac", "td3", "trpo"),
    "assembly": ("Algorithm", "State", "algorithm"),
    "benchmarking.jobs": ("benchmark",),
    "envs.check": ("check_env",),
    "networks.policy": ("Policy",),
    "networks.policy_file": ("load_policy",),
    "reports.exporting": ("export",),
    "reports.plots": ("plot",),
    "reports.video": ("render",),
    "settings": ("Settings", "setting"),
    "training.evaluation": ("evaluate",),
    "training.program": ("compiler_options",),
    "training.run": ("Run",),
    "training.run_folder": ("load",),
    "training.train": ("resume", "train"),
}

__all__ = [
    "Algorithm",
    "ConfigError",
    "NonFiniteError",
    "Policy",
    "Run",
    "Settings",
    "State",
    "a2c",
    "algorithm",
    "benchmark",
    "cem",
    "check_env",
    "collectors",
    "compiler_options",
    "ddpg",
    "dqn",
    "envs",
    "evaluate",
    "export",
    "learners",
    "load",
    "load_policy",
    "networks",
    "ops",
    "plot",
    "ppo",
    "pqn",
    "render",
    "resume",
    "sac",
    "setting",
    "td3",
    "testing",
    "train",
    "trpo",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"jaxrl.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxrl.{home}"), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
