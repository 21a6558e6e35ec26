"""The base of every settings class."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl.errors import ConfigError
from jaxrl.execution import XLA, Backend
from jaxrl.options.base import Declared, declare


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Settings(Declared):
    """Base of every settings class. A subclass is a frozen dataclass and a pytree.

    A subclass that restates a field with a plain value changes only its default.
    """

    backend: Backend = dataclasses.field(default=XLA, repr=False)
    """What runs the batches. An algorithm puts its own here during an update. It is not among `vars`."""

    def __init_subclass__(cls) -> None:
        declare(cls)
        traced = [name for name, rule in cls.rules().items() if rule.traced]
        static = [name for name in cls.__dataclass_fields__ if name not in traced]
        jax.tree_util.register_dataclass(cls, data_fields=traced, meta_fields=static)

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
