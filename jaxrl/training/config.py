"""A job as plain data, with the same names in TOML, JSON, flags and Python."""

import json
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from jaxrl import files
from jaxrl.algorithms import ALGORITHMS
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.algorithms.recipe import PARTS, Recipe
from jaxrl.envs.adapter import Env
from jaxrl.envs.make import make_env
from jaxrl.envs.names import names_code, proper_name
from jaxrl.envs.parameters import differences, param_names
from jaxrl.errors import ConfigError, find_name, unknown_name
from jaxrl.options.run import RunSettings
from jaxrl.training.job import Job
from jaxrl.training.sweeps import as_arguments

TABLES = ("sweep", "evolve", "env_params", "env_kwargs", "info_metrics", "eval_env_params", "eval_env_kwargs")
_OF_TRAIN = ("sweep", "evolve", "init", "eval_env", *RunSettings.rules())
_KEYS = ("algorithm", "env", "preset", "backend", "custom", "critic_only", *TABLES, *_OF_TRAIN)


def describe(job: Job) -> dict[str, Any]:
    """The config that reruns `job`. Under "custom", it lists the parts that only code can supply."""
    algo, first, *others = job.algo, *map(job.resolved, job.cohorts)
    shared = {
        name: value
        for name, value in first.items()
        if name not in job.varied and all(name in other and other[name] == value for other in others)
    }
    config = {
        "algorithm": algo.name,
        "env": algo.env.name,
        "preset": algo.preset,
        "backend": algo.backend.name,
    }
    config |= {
        **vars(job.run),
        "steps": job.steps,
        "eval_episodes": job.eval_episodes,
        **shared,
        "sweep": job.sweep,
        "evolve": job.evolve and vars(job.evolve),
    }
    config |= {"info_metrics": algo.env.info_metrics} | _of_eval_env(job.eval_env)
    config |= {"critic_only": algo.env.critic_only} if algo.env.critic_only else {}
    custom = [*algo.parts, *(f"schedule of {name}" for name in algo.scheduled)]
    if ALGORITHMS.get(algo.name) is not algo.recipe:
        custom.append("algorithm")
    env = algo.env
    # An object's parameters are saved too, though only code can bring the object back.
    arguments = env.arguments or {"env_params": differences(env.params, env.defaults)}
    is_whole = _is_plain(arguments) and (env.params is env.defaults or bool(param_names(env.params)))
    config |= arguments if is_whole else {}
    if "env_kwargs" not in config or names_code(env.name):
        custom.append("env")
    if not is_whole and (env.kwargs is None or names_code(env.name)):
        # Naming the module again would not bring these back.
        custom.append("env arguments")
    config["custom"] = custom
    # Through JSON, so that it equals the same config read back from a summary.
    return json.loads(json.dumps({k: v for k, v in config.items() if v or k not in (*TABLES, "custom")}))


def _of_eval_env(env: Env | None) -> dict[str, Any]:
    """Brackets mark one that only code can bring back."""
    if env is None:
        return {}
    if (arguments := env.arguments) is None or not _is_plain(arguments):
        return {"eval_env": f"<{env.name}>"}
    return {"eval_env": env.name} | {f"eval_{name}": table for name, table in arguments.items()}


def eval_env_of(config: Mapping[str, Any], given: Any = None) -> Env | None:
    """The `eval_env` of a file, or the one that the user has `given` in its place."""
    name, params, kwargs = (config.get(f"eval_env{x}") for x in ("", "_params", "_kwargs"))
    if given is None and (names_code(name) or str(name).startswith("<")):
        raise ConfigError(f"The eval_env {name} is code, which a file cannot supply. Give it again.")
    if given is None and name is None:
        if params or kwargs:
            raise ConfigError("eval_env_params and eval_env_kwargs need an eval_env.")
        return None
    return (
        make_env(given or name, params or None, kwargs)
        if isinstance(given or name, str)
        else make_env(given or name)
    )


def find_recipe(name: Any) -> Recipe:
    return ALGORITHMS[find_name("algorithm", name, ALGORITHMS)]


def with_env(config: Mapping[str, Any], env: str | None) -> dict[str, Any]:
    """`config` from a file, with `env` from the user. Only the user can name a module to import."""
    custom = list(np.atleast_1d(config.get("custom") or []))
    if env is not None:
        return {**config, "env": env, "custom": [part for part in custom if part != "env"]}
    if names_code(name := config.get("env")):
        raise ConfigError(
            f"The environment {name!r} is code, and a file never makes jaxrl import code. If you trust it, "
            "name it again: after --env, as the ENV of `jaxrl train`, or in the algo= of jaxrl.resume."
        )
    return {**config, "custom": custom}


def member_env(summary: Mapping[str, Any], member: int, env: str | None = None) -> Env:
    """The environment that a member of a saved run trained on, or the `env` that the user names."""
    saved = summary["config"]
    config = with_env(saved, env)
    if "env" in config["custom"]:
        raise ConfigError(
            "This run used an environment object, which a file cannot hold. Name it with --env MODULE:NAME, "
            "or pass it to jaxrl.evaluate."
        )
    if "env arguments" in config["custom"]:
        raise ConfigError(
            "This run's environment took arguments that a file cannot hold. Use jaxrl.evaluate."
        )
    was_object = "env" in saved.get("custom", ()) and not names_code(saved["env"])
    if proper_name(config["env"]) != saved["env"] and not was_object:
        return make_env(env)
    swept = as_arguments(summary["members"][member]["settings"]).get("env_params", {})
    return make_env(
        config["env"], config.get("env_params", {}) | swept or None, config.get("env_kwargs"), saved=True
    )


def check_needs_no_code(config: Mapping[str, Any], env: str | None) -> None:
    if custom := with_env(config, env)["custom"]:
        parts = " and ".join(map(str, custom))
        raise ConfigError(
            f"This run was built in Python with its own {parts}, which a file cannot hold. Build the "
            "algorithm again, and pass it to jaxrl.train or as algo= to jaxrl.resume."
        )


def build(
    config: Mapping[str, Any], env: str | None = None, eval_env: str | None = None, *, saved: bool = False
) -> tuple[Algorithm, dict[str, Any]]:
    """The algorithm that `config` names, and the arguments for `train`.

    `env` is as in `with_env`, and `saved` as in `make_env`.
    """
    check_needs_no_code(config, env)
    config = with_env(config, env)
    for name in ("algorithm", "env"):
        if name not in config:
            raise ConfigError(f"Name the {name}, as in: jaxrl train ppo CartPole-v1")
    recipe = find_recipe(config["algorithm"])
    known = [*_KEYS, *recipe.settings_class.rules()]
    for name, value in config.items():
        if name in PARTS or name not in known:
            raise unknown_name("setting", name, known)
        if name in TABLES and not isinstance(value, Mapping | list if name == "sweep" else Mapping):
            raise ConfigError(f"{name} must be a table, [{name}], but got {value!r}.")
    options = {name: value for name, value in config.items() if name not in ("algorithm", "custom")}
    arguments = {name: options.pop(name) for name in _OF_TRAIN if name in options}
    options = {name: value for name, value in options.items() if not name.startswith("eval_env")}
    if not saved and (made := eval_env_of(config, eval_env)):
        arguments["eval_env"] = made
    # The preset's value of a swept setting may not fit the others, so build on the sweep's first.
    rows = sweep if isinstance(sweep := config.get("sweep", {}), list) else [sweep]
    for name, value in rows[0].items() if rows and isinstance(rows[0], Mapping) else ():
        values = [value] if rows is sweep else value
        if name in recipe.settings_class.rules() and isinstance(values, list) and values:
            options[name] = values[0]
    if saved:
        options["env"] = make_env(
            *(options.pop(x, None) for x in ("env", "env_params", "env_kwargs")), saved=True
        )
    return recipe(**options), arguments


def read_config(path: files.PathLike) -> dict[str, Any]:
    with files.reading(path, "TOML config file"):
        config = tomllib.loads(Path(path).read_text("utf-8-sig"))
    # An unquoted `env_params.gravity = [...]` is a table to TOML.
    for table in sweep if isinstance(sweep := config.get("sweep"), list) else [sweep]:
        if isinstance(table, dict) and isinstance(table.get("env_params"), dict):
            table |= {f"env_params.{name}": values for name, values in table.pop("env_params").items()}
    return config


def to_toml(config: Mapping[str, Any]) -> str:
    def spell(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: spell(item) for name, item in value.items()}
        return (
            [spell(item) for item in value] if isinstance(value, list) else "none" if value is None else value
        )

    return tomli_w.dumps(spell(config))


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    return (
        all(map(_is_plain, value))
        if isinstance(value, list | tuple)
        else type(value) in (str, bool, int) or (type(value) is float and math.isfinite(value))
    )
