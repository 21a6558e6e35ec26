"""What one setting accepts, and when it has an effect."""

import dataclasses
import math
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple

from jaxrl.errors import ConfigError, find_name

_LIMITS = {"above": operator.gt, "at_least": operator.ge, "at_most": operator.le}
_LARGEST_FLOAT32 = (2 - 2**-23) * 2**127
WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "none": None}


class Need(NamedTuple):
    """A condition on the settings, and on facts about their use, without which a setting has no effect."""

    reason: str
    is_met: Callable[[Mapping[str, Any]], bool]


def only_if(name: str, value: object = True, reason: str | None = None) -> Need:
    """The need for a setting or a fact to have `value`. It is met where there is none of that name."""
    return Need(reason or f"unless {name}={value!r}", lambda known: known.get(name, value) == value)


@dataclasses.dataclass(frozen=True)
class Rule:
    """What one setting accepts, whether it comes from Python, a TOML file or a flag."""

    name: str
    kind: Any
    description: str = ""
    static: bool = False
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    needs: Sequence[Need] = ()

    @property
    def optional(self) -> bool:
        return NoneType in typing.get_args(self.kind)

    @property
    def base_kind(self) -> Any:
        if typing.get_origin(self.kind) not in (UnionType, typing.Union):
            return self.kind
        return next(kind for kind in typing.get_args(self.kind) if kind is not NoneType)

    @property
    def traced(self) -> bool:
        return self.base_kind is float and not self.static

    def parse(self, value: Any) -> Any:
        """`value` as this setting's type, or a `ConfigError`."""
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            import jax

            if isinstance(value, jax.core.Tracer):
                if self.traced and value.shape == ():
                    return value
                raise ConfigError(f"{self.name} must be one number, but got {value.aval}.")
            if getattr(value.dtype, "type", None) is jax.dtypes.prng_key:
                raise ConfigError(f"{self.name} must be a number, not a JAX key.")
            value = value.tolist()
        kind = self.base_kind
        choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
        if value in choices or (kind is str and isinstance(value, str)):
            return value
        word = WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value
        if word is None and self.optional:
            return None
        if choices:
            return find_name(self.name, value, choices)
        if kind in (bool, str):
            if not isinstance(word, kind):
                wanted = "true or false" if kind is bool else "a string"
                raise ConfigError(f"{self.name} must be {wanted}, but got {value!r}.")
            return word
        if typing.get_origin(kind) is tuple:
            if isinstance(value, str):
                value = value.strip("[]() ").replace(",", " ").split()
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self._number(item, typing.get_args(kind)[0]) for item in items)
        return self._number(value, kind)

    def _number(self, value: Any, kind: type) -> Any:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not abs(number) <= _LARGEST_FLOAT32 or (kind is int and number % 1):
            wanted = "a whole number" if kind is int else "a finite number"
            raise ConfigError(f"{self.name} must be {wanted}, but got {value!r}.")
        if not all(_LIMITS[name](number, limit) for name, limit in self.limits.items()):
            wanted = " and ".join(f"{k.replace('_', ' ')} {v:,}" for k, v in self.limits.items())
            raise ConfigError(f"{self.name} must be {wanted}, but got {value!r}.")
        return kind(number)
