"""`jaxrl train`."""

import argparse
import re
import secrets
import shutil
import textwrap
import time
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.commands import flags, session
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.options.run import RunSettings

_TABLE_FLAGS = {
    "sweep": ("--sweep", flags.parse_sweep, "NAME=A,B", "Train each of these values."),
    "env_params": ("--env-params", flags.parse_assignment, "NAME=X", "Set an environment parameter."),
    "env_kwargs": (
        "--env-kwargs",
        flags.parse_assignment,
        "NAME=X",
        "Pass to the environment's constructor.",
    ),
    "info_metrics": (
        "--info-metrics",
        flags.parse_pair,
        "NAME=last|sum|mean|max",
        "Report an entry of info.",
    ),
    "eval_env_params": ("--eval-env-params", flags.parse_assignment, "NAME=X", "Set one of --eval-env's."),
}


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    algo, train_arguments, chosen = read_job(parser, arguments, cached=True)
    from jaxrl.training import hosts

    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    label = re.sub(r"[^\w.-]", "-", algo.env.name.partition(" | ")[0])
    folder = Path(str(chosen.out or hosts.first(f"runs/{algo.name}-{label}-{stamp}")))
    if not chosen.quiet and hosts.is_writer():
        _show_settings(algo, _swept(train_arguments.get("sweep")))
    options = {"out": folder, "progress": not chosen.quiet, "devices": chosen.devices}
    session.run_and_report(lambda: jaxrl.train(algo, **train_arguments, **options), folder)


def read_job(
    parser: argparse.ArgumentParser, arguments: list[str], *, cached: bool = False
) -> tuple[Any, dict[str, Any], Any]:
    """The algorithm, the settings of the run, and `out`, `devices` and `quiet`."""
    # Importing gymnax makes arrays, so the hosts must meet first.
    early = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    early.add_argument("--config", metavar="FILE.toml", help="Settings from a file; flags override them.")
    session.add_flags(early)
    chosen = early.parse_known_args(arguments)[0]
    parser = argparse.ArgumentParser(
        parser.prog, description=parser.description, parents=[early], allow_abbrev=False
    )
    if arguments in (["--help"], ["-h"]):
        # This exits, before JAX has loaded.
        _parse(parser, arguments, None)
    session.join_hosts(chosen)
    if cached:
        session.use_compilation_cache()
    from jaxrl.training import config

    values = config.read_config(chosen.config) if chosen.config else {}
    name = arguments[0] if arguments and arguments[0][:1] != "-" else values.get("algorithm")
    name = name or next((word for word in arguments if word.lower() in config.ALGORITHMS), None)
    typed = _parse(parser, arguments, None if name is None else config.find_recipe(name))
    in_file = {key: values.pop(key, None) for key in ("out", "devices")}
    out, devices = (value if (flag := typed.pop(key)) is None else flag for key, value in in_file.items())
    for key in vars(chosen):
        typed.pop(key, None)
    for table, (flag, parse, _, _) in _TABLE_FLAGS.items():
        given = flags.as_table(flag, map(parse, typed.pop(table, [])))
        if given and isinstance(values.get(table), list):
            raise ConfigError(f"{flag} cannot add to the file's list of configurations.")
        if given and isinstance(values.get(table, {}), dict):
            typed[table] = values.get(table, {}) | given
    for key in typed.keys() & _swept(typed.get("sweep", values.get("sweep"))):
        raise ConfigError(f"{key} is both set by a flag and swept.")

    chosen.out, chosen.devices = out, devices
    return *config.build(values | typed, typed.get("env"), typed.get("eval_env")), chosen


def _parse(parser: argparse.ArgumentParser, arguments: list[str], recipe: Any) -> dict[str, Any]:
    absent = argparse.SUPPRESS
    parser.usage = "%(prog)s ALGORITHM ENV [flags]"
    parser.add_argument("algorithm", nargs="?", metavar="ALGORITHM", help="Add --help to see its settings.")
    parser.add_argument(
        "env", nargs="?", type=flags.env_name, metavar="ENV", help="See `jaxrl list`, or give MODULE:NAME."
    )
    parser.add_argument("--out", metavar="DIR", help="A new folder for the run. [one under runs/]")
    parser.add_argument(
        "--no-preset", dest="preset", action="store_false", default=absent, help="Skip the tuned preset."
    )
    parser.add_argument(
        "--backend", default=absent, metavar="auto|xla|fused", help="What runs the updates. [auto]"
    )
    parser.add_argument(
        "--critic-only",
        nargs="+",
        default=absent,
        metavar="NAME",
        help="Entries that the actor must not see.",
    )
    parser.add_argument("--init", default=absent, metavar="PATH", help="Start from this run or policy.")
    parser.add_argument(
        "--eval-env", type=flags.env_name, default=absent, metavar="ENV", help="Evaluate here. [ENV]"
    )
    for flag, _, metavar, description in _TABLE_FLAGS.values():
        parser.add_argument(
            flag, action="append", default=absent, metavar=metavar, help=f"{description} Repeatable."
        )
    flags.add_settings(parser, "the run", RunSettings)
    if recipe is not None:
        flags.add_settings(parser, f"{recipe.name} [defaults, before any preset]", recipe.settings_class)
    typed, unknown = parser.parse_known_args(arguments)
    if unknown and unknown[0].startswith("--") and recipe is not None:
        known = [
            word.rstrip(",")
            for word in parser.format_help().split()
            if word.startswith("--") and word != "--help"
        ]
        raise unknown_name("flag", unknown[0].partition("=")[0], known)
    if unknown and recipe is not None:
        raise ConfigError(
            f"Unexpected argument {unknown[0]!r}. Name the algorithm and environment first, then flags."
        )
    return {
        key: value
        for key, value in vars(typed).items()
        if value is not None or key not in ("algorithm", "env")
    }


def _swept(sweep: Any) -> set[str]:
    tables = sweep if isinstance(sweep, list) else [sweep]
    return {name for table in tables if isinstance(table, dict) for name in table}


def _show_settings(algo: Any, swept: set[str]) -> None:
    shown = {name: value for name, value in algo.settings.items() if name not in swept}
    if shown.get("decay_steps", 0) is None:
        shown["decay_steps"] = "steps"
    text = " ".join(f"{name}={flags.spell(value)}" for name, value in shown.items())
    print(
        textwrap.fill(text, min(shutil.get_terminal_size().columns, 110), break_long_words=False), flush=True
    )
