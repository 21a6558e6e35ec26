"""Declared, checked settings. Floats are traced, so they can be swept by `vmap`; the rest are static."""

import dataclasses
import functools
import inspect
import math
import operator
import typing
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import ConfigError, find_name, unknown_name

_LIMITS = {"above": operator.gt, "at_least": operator.ge, "at_most": operator.le}
WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "none": None}


def setting(default: Any, description: str, *, static: bool = False, **limits: float) -> Any:
    """Declare a field of a `Settings` class, with limits `above`, `at_least` or `at_most`."""
    metadata = {"description": description, "static": static, "limits": limits}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Rule:
    """What one setting accepts, whether it comes from Python, a TOML file or a flag."""

    name: str
    kind: Any
    description: str = ""
    static: bool = False
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)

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
        if isinstance(value, jax.core.Tracer) and self.traced and value.shape == ():
            return value
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            if isinstance(value, jax.core.Tracer):
                raise ConfigError(f"{self.name} must be one number, but got {value.aval}.")
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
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
        if not abs(number) <= float(np.finfo(np.float32).max) or (kind is int and number % 1):
            wanted = "a whole number" if kind is int else "a finite number"
            raise ConfigError(f"{self.name} must be {wanted}, but got {value!r}.")
        if not all(_LIMITS[name](number, limit) for name, limit in self.limits.items()):
            wanted = " and ".join(f"{k.replace('_', ' ')} {v:,}" for k, v in self.limits.items())
            raise ConfigError(f"{self.name} must be {wanted}, but got {value!r}.")
        return kind(number)


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Base of every settings class. A subclass is a frozen dataclass and a pytree.

    A subclass that restates a field with a plain value changes only its default.
    """

    def __init_subclass__(cls) -> None:
        # A dataclass would silently drop a new default that has no annotation, or that comes from the
        # second of two bases with a common ancestor.
        annotations = inspect.get_annotations(cls)
        for base in cls.__bases__:
            for name, field in getattr(base, "__dataclass_fields__", {}).items():
                if name not in annotations and getattr(cls, name, field.default) is not field.default:
                    annotations[name] = typing.get_type_hints(cls)[name]
        cls.__annotations__ = annotations
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        traced = [name for name, rule in cls.rules().items() if rule.traced]
        static = [name for name in cls.rules() if name not in traced]
        jax.tree_util.register_dataclass(cls, data_fields=traced, meta_fields=static)

    @classmethod
    @functools.cache
    def rules(cls) -> dict[str, Rule]:
        declared = {
            name: field.metadata
            for base in reversed(cls.__mro__)
            for name, field in vars(base).get("__dataclass_fields__", {}).items()
            if field.metadata
        }
        kinds = typing.get_type_hints(cls)
        return {name: Rule(name, kind, **declared.get(name, {})) for name, kind in kinds.items()}

    def replace(self, **changes: Any) -> Self:
        """A copy with `changes`, each checked against its rule."""
        rules = self.rules()
        for name in changes.keys() - rules.keys():
            raise unknown_name("setting", name, rules)
        parsed = {name: rules[name].parse(value) for name, value in changes.items()}
        return type(self)(**{**vars(self), **parsed})

    def parsed(self, **changes: Any) -> Self:
        """As `replace`, but it also checks the values that went straight to the constructor."""
        return self.replace(**(vars(self) | changes))

    def traced(self, **changes: Any) -> Self:
        """The copy that goes into a state: `changes` applied, and every float an array."""
        for name, rule in self.rules().items():
            if name in changes and not rule.traced:
                raise ConfigError(f"{name} is static: pass it when you build the algorithm.")
        return jax.tree.map(lambda number: jnp.asarray(number, jnp.float32), self.replace(**changes))

    def check(self) -> None:
        """Raise a `ConfigError` if the settings do not fit together."""


def refuse_unused(given: Iterable[str], unused: Mapping[str, str]) -> None:
    """Raise for a setting that was asked for but would change nothing. `unused` holds the reasons."""
    for name in given:
        if name in unused:
            raise ConfigError(f"{name} has no effect {unused[name]}.")
