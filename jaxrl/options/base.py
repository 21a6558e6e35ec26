"""Classes whose fields each have a rule."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from jaxrl.errors import unknown_name
from jaxrl.options.rules import Need, Rule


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


def declare(cls: type) -> None:
    """Make a frozen dataclass of a subclass of `Declared`."""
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


class Declared:
    __slots__ = ()
    if typing.TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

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


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Options(Declared):
    """Values that no compiled program reads."""

    def __init_subclass__(cls) -> None:
        declare(cls)
