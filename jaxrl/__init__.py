"""Fast, correct and readable reinforcement learning in JAX."""

import importlib
import itertools
from typing import TYPE_CHECKING, Any

from jaxrl.errors import ConfigError, NonFiniteError

if TYPE_CHECKING:
    from jaxrl import collectors, envs, learners, networks, ops, testing, wrappers
    from jaxrl.algorithms import a2c, cem, ddpg, dqn, ppo, pqn, sac, td3, trpo
    from jaxrl.algorithms.algorithm import Algorithm, State
    from jaxrl.algorithms.recipe import algorithm
    from jaxrl.benchmarking.jobs import benchmark
    from jaxrl.envs.check import check_env
    from jaxrl.networks.policy import Policy, load_policy
    from jaxrl.reports.comparison import Comparison, compare
    from jaxrl.reports.exporting import export
    from jaxrl.reports.plots import plot
    from jaxrl.reports.video import render
    from jaxrl.settings import Settings, only_if, setting
    from jaxrl.training.compiler import compiler_options
    from jaxrl.training.evaluation import evaluate
    from jaxrl.training.evolution import Evolve
    from jaxrl.training.run import Run
    from jaxrl.training.run_folder import load
    from jaxrl.training.train import resume, train

__version__ = "0.3.0"

# Names load on first use, so that `jaxrl --help` does not wait for JAX.
_SUBPACKAGES = ("collectors", "envs", "learners", "networks", "ops", "testing", "wrappers")
_HOMES = {
    "algorithms": ("a2c", "cem", "ddpg", "dqn", "pqn", "ppo", "sac", "td3", "trpo"),
    "algorithms.algorithm": ("Algorithm", "State"),
    "algorithms.recipe": ("algorithm",),
    "benchmarking.jobs": ("benchmark",),
    "envs.check": ("check_env",),
    "networks.policy": ("Policy", "load_policy"),
    "reports.comparison": ("Comparison", "compare"),
    "reports.exporting": ("export",),
    "reports.plots": ("plot",),
    "reports.video": ("render",),
    "settings": ("Settings", "only_if", "setting"),
    "training.evaluation": ("evaluate",),
    "training.compiler": ("compiler_options",),
    "training.evolution": ("Evolve",),
    "training.run": ("Run",),
    "training.run_folder": ("load",),
    "training.train": ("resume", "train"),
}

__all__ = sorted(["ConfigError", "NonFiniteError", *_SUBPACKAGES, *itertools.chain(*_HOMES.values())])


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"jaxrl.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxrl.{home}"), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
