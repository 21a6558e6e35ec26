"""From settings to flags, and from what is typed after them to values."""

import argparse
import re
import sys
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.errors import ConfigError
from jaxrl.options.base import Declared


def add_settings(parser: argparse.ArgumentParser, title: str, settings_class: type[Declared]) -> None:
    """One flag for each setting. Only the flags that are typed reach the result, as text."""
    group = parser.add_argument_group(title)
    for name, rule in settings_class.rules().items():
        flag, default = "--" + name.replace("_", "-"), getattr(settings_class(), name)
        origin = typing.get_origin(rule.base_kind)
        options: dict[str, Any] = {"metavar": "N" if rule.base_kind is int else "X"}
        if origin is tuple:
            options = {"metavar": "N", "nargs": "+", "action": _Join}
        elif origin is typing.Literal:
            options = {"metavar": "|".join(typing.get_args(rule.base_kind))}
        elif rule.base_kind is bool:
            options = {"metavar": "true|false", "nargs": "?", "const": True}
            group.add_argument(
                f"--no-{flag[2:]}",
                dest=name,
                action="store_false",
                default=argparse.SUPPRESS,
                help=argparse.SUPPRESS,
            )
        description = f"{rule.description} [{spell(default)}]".replace("%", "%%")
        group.add_argument(flag, default=argparse.SUPPRESS, help=description, **options)


def add_member(parser: argparse.ArgumentParser) -> None:
    """The flags that `open_member` reads."""
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--member", type=int, metavar="N", help="Whose policy. [the best]")


def open_member(typed: argparse.Namespace) -> tuple[Any, int]:
    run = jaxrl.load(typed.folder)
    return run, run.best if typed.member is None else typed.member


def add_env(parser: argparse.ArgumentParser) -> None:
    description = "The environment. A run on MODULE:NAME needs it again. [the run's own]"
    parser.add_argument("--env", type=env_name, metavar="ENV", help=description)


def env_name(text: str) -> str:
    """A typed environment. Its module may be in the working directory, which a console script lacks."""
    if ":" in text and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return text


class _Join(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, ",".join(values))


def spell(value: Any) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value)) or "[]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def parse_assignment(text: str) -> tuple[str, Any]:
    """`name=value`, where the value is read as TOML if it can be, and is text otherwise."""
    name, value = _split(text)
    try:
        spelling = value.lower() if value.lower() in ("true", "false") else value
        return name, tomllib.loads(f"value = {spelling}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value


def parse_sweep(text: str) -> tuple[str, list[str]]:
    """`name=a,b,c`. A value that is itself a list goes in brackets: `hidden_sizes=[32],[64,64]`."""
    name, values = _split(text)
    return name, [value.strip() for value in re.findall(r"\s*\[[^\]]*\]|\s*\([^)]*\)|[^,]+", values)]


def as_table(flag: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs := list(pairs))) < len(pairs):
        raise ConfigError(f"{flag} was given the same name twice.")
    return table


def parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ConfigError(f"Expected NAME=VALUE, but got {text!r}.")
    return name.strip(), value.strip()


def _split(text: str) -> tuple[str, str]:
    name, value = parse_pair(text)
    return name.replace("-", "_"), value
