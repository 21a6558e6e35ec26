"""The errors that jaxrl raises on purpose."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class ConfigError(ValueError):
    """A mistake in the settings or the input, found before anything compiles."""


class NonFiniteError(FloatingPointError):
    """Training produced a NaN or an infinity. `run` holds every member's last good state."""

    def __init__(self, message: str, run: Any = None):
        super().__init__(message)
        self.run = run


def find_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The one of `known` that `name` means, in any case and with dashes or underscores."""

    def plain(text: object) -> str:
        return str(text).strip().lower().replace("-", "_")

    known = list(known)
    meant = [x for x in known if x == name] or [x for x in known if plain(x) == plain(name)]
    if len(meant) != 1 or not isinstance(name, str):
        raise unknown_name(kind, name, known)
    return meant[0]


def unknown_name(kind: str, name: object, known: Iterable[object]) -> ConfigError:
    """The error for a name that is not among `known`, with the likeliest correction."""
    by_lowercase = {str(choice).lower(): str(choice) for choice in known}
    close = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    if close:
        hint = f"Did you mean {by_lowercase[close[0]]!r}?"
    else:
        hint = f"Choose from: {', '.join(sorted(by_lowercase.values())) or '(there are none)'}."
    return ConfigError(f"Unknown {kind} {name!r}. {hint}")


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f'This needs jaxrl[{extra}] ({error}). In a clone of jaxrl, run: pip install ".[{extra}]"'
        ) from error
