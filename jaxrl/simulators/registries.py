"""The names "gymnasium/TASK" and "envpool/TASK". Atari's games get the usual preprocessing."""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium

from jaxrl.errors import ConfigError, import_extra
from jaxrl.simulators.sources import Source, source_of

ATARI_FRAMES = 4
# Each extra, and what it installs for the environments in a module.
_EXTRAS = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("box2d", "Box2D"),
    "ale_py": ("atari", "cv2"),
}


def gymnasium_tasks(wanted: str) -> Iterable[str]:
    if wanted not in gymnasium.registry:
        # Importing it registers the games.
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")
        if wanted.upper().startswith("ALE/") or "frameskip-v" in wanted.lower():
            import_extra("ale_py", "atari")
    # These two import whatever module an argument names.
    return [task for task in gymnasium.registry if not task.startswith(("GymV21", "GymV26"))]


def extra_for(task: str) -> tuple[str, str] | None:
    """The extra that a registered task needs, and a module that it installs."""
    home = str(gymnasium.registry[task].entry_point)
    return next((extra for module, extra in _EXTRAS.items() if home.startswith(module)), None)


def gymnasium_source(task: str, kwargs: Mapping[str, Any]) -> tuple[Source, bool]:
    """The source, and whether it gives single frames of an Atari game."""
    module, _, task = task.rpartition(":")
    if module:
        importlib.import_module(module)
    spec = gymnasium.spec(task)
    if extra := extra_for(task):
        import_extra(extra[1], extra[0])
    is_atari = extra is not None and extra[0] == "atari" and (spec.kwargs | kwargs).get("obs_type") != "ram"
    make = functools.partial(_atari if is_atari else gymnasium.make, spec, **kwargs)
    with contextlib.closing(make()) as env:
        return source_of(env, make), is_atari


def envpool_tasks(wanted: str) -> Iterable[str]:
    return import_extra("envpool", "envpool").list_all_envs()


def envpool_source(task: str, kwargs: Mapping[str, Any]) -> tuple[Source, bool]:
    for name in (name for name in kwargs if name.endswith("_path")):
        # Some say which program to start, and a saved file must not.
        raise ConfigError(f"To set {name}, make the pool yourself and pass that.")
    envpool = import_extra("envpool", "envpool")
    is_atari = envpool.registration.registry.specs[task][0] == "envpool.atari" and "stack_num" not in kwargs
    with warnings.catch_warnings(action="ignore"):
        pool = envpool.make_gymnasium(task, **({"stack_num": 1} if is_atari else {}), **kwargs)
        return source_of(pool), is_atari


def _atari(spec: Any, frameskip: int = 4, **kwargs: Any) -> Any:
    """Up to 30 no-ops, then the brighter of the last two frames of each four, in 84 by 84 greys."""
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    game = gymnasium.make(spec, frameskip=1, **kwargs)
    return gymnasium.wrappers.AtariPreprocessing(game, frame_skip=frameskip)
