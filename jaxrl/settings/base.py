"""The base of every settings class."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl.errors import ConfigError, unknown_name
from jaxrl.execution import XLA, Backend
from jaxrl.settings.rules import Need, Rule


def setting(
    default: object,
    description: str | None = None,
    *,
    static: bool | None = None,
    needs: Sequence[Need] | None = None,
    **limits: float,
) -> Any:
    """Declare a field of a `Settings` class, with limits `above`, `at_least` or `at_most`.

    It is refused unless its `needs` are met. Whatever is left out is as a base class declares it.
    """
    said = {"description": description, "static": static, "needs": needs, "limits": limits or None}
    return dataclasses.field(default=default, metadata={k: v for k, v in said.items() if v is not None})


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """Base of every settings class. A subclass is a frozen dataclass and a pytree.

    A subclass that restates a field with a plain value changes only its default.
    """

    backend: Backend = dataclasses.field(default=XLA, repr=False)
    """What runs the batches. An algorithm puts its own here during an update. It is not among `vars`."""

    def __init_subclass__(cls) -> None:
        # A dataclass would silently drop a new default that has no annotation, or that comes from the
        # second of two bases with a common ancestor.
        annotations = inspect.get_annotations(cls)
        for base in cls.__bases__:
            for name, field in getattr(base, "__dataclass_fields__", {}).items():
                if (
                    name not in (*annotations, "backend")
                    and getattr(cls, name, field.default) is not field.default
                ):
                    annotations[name] = typing.get_type_hints(cls)[name]
        cls.__annotations__ = annotations
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        traced = [name for name, rule in cls.rules().items() if rule.traced]
        static = [name for name in cls.__dataclass_fields__ if name not in traced]
        jax.tree_util.register_dataclass(cls, data_fields=traced, meta_fields=static)

    @classmethod
    @functools.lru_cache(maxsize=64)
    def rules(cls) -> dict[str, Rule]:
        kinds = {name: kind for name, kind in typing.get_type_hints(cls).items() if name != "backend"}
        declared: dict[str, dict[str, Any]] = {name: {} for name in cls.__dataclass_fields__}
        for base in reversed(cls.__mro__):
            for name in inspect.get_annotations(base).keys() & getattr(base, "__dataclass_fields__", ()):
                declared[name] |= base.__dataclass_fields__[name].metadata  # type: ignore[attr-defined]
        return {name: Rule(name, kind, **declared.get(name, {})) for name, kind in kinds.items()}

    def replace(self, **changes: Any) -> Self:
        """A copy with `changes`, each checked against its rule."""
        rules = self.rules()
        for name in changes.keys() - rules.keys():
            raise unknown_name("setting", name, rules)
        return dataclasses.replace(self, **{name: rules[name].parse(x) for name, x in changes.items()})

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

    def without_effect(self, **facts: object) -> dict[str, str]:
        """The settings whose needs are not met, each with the reason."""
        known, rules = vars(self) | facts, self.rules().values()
        return {rule.name: x.reason for rule in rules for x in reversed(rule.needs) if not x.is_met(known)}


def refuse_unused(given: Iterable[str], unused: Mapping[str, str]) -> None:
    """Raise for a setting that was asked for but would change nothing. `unused` holds the reasons."""
    for name in given:
        if name in unused:
            raise ConfigError(f"{name} has no effect {unused[name]}.")
