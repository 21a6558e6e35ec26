"""Triton source, written from a graph of expressions.

Only what a store needs is written, once, and in the outermost loop that can hold it.
"""

import contextlib
import itertools
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

MAX_STATEMENTS = 10_000
_TYPES = {
    "bool": "int1",
    "float32": "float32",
    "key<fry>": "uint64",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class Untranslatable(Exception):
    """Why a function cannot become a kernel."""


class Node:
    """An expression: `template.format(*args)`.

    It is `per_row` if its first axis runs over the block's rows. `depth` is how many loops it must be inside.
    """

    __slots__ = ("args", "depth", "per_row", "template")

    def __init__(self, template: str, *args: "Node", depth: int = 0, per_row: bool | None = None):
        self.template, self.args = template, args
        self.depth: int = max((depth, *(arg.depth for arg in args)))
        self.per_row: bool = any(arg.per_row for arg in args) if per_row is None else per_row


class Load(Node):
    """A load from a known address. It is issued first, so that other work hides the wait."""


class TileLoad(Node):
    """A load of a whole layer."""


class Missing(Node):
    """The result of something that does not translate. It is an error only if it is used."""


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def type_of(dtype: Any) -> str:
    """The Triton type of one element. A key is its two words, joined."""
    name = str(dtype if is_key(dtype) else np.dtype(dtype))
    if name not in _TYPES:
        raise Untranslatable(f"kernels have no {name} values")
    return f"tl.{_TYPES[name]}"


def constant(value: Any, dtype: Any) -> Node:
    kind, number = type_of(dtype), np.asarray(value).astype(dtype)
    if kind != "tl.float32":
        return Node(f"tl.full((), {int(number)}, {kind})")
    if np.isfinite(number) and (number != 0 or not np.signbit(number)):
        return Node(f"tl.full((), {float(number)!r}, {kind})")
    return Node(f"tl.full((), {int(number.view(np.int32))}, tl.int32).to({kind}, bitcast=True)")


def where(condition: Node, if_true: Node, if_false: Node) -> Node:
    return Node("tl.where({}, {}, {})", condition, if_true, if_false)


class _Block(NamedTuple):
    lines: list[str]
    names: dict[Node | str, str]


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self._blocks = [_Block([], {})]
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self._blocks) - 1

    @property
    def body(self) -> str:
        return "\n".join(self._blocks[0].lines)

    def fresh_name(self) -> str:
        if (number := next(self._numbers)) > MAX_STATEMENTS:
            raise Untranslatable(f"it takes over {MAX_STATEMENTS:,} operations")
        return f"v{number}"

    def write(self, template: str, *args: Node) -> None:
        """Add a statement to the innermost block."""
        statement = template.format(*self.evaluate(args))
        self._blocks[-1].lines.append(statement)

    def evaluate(self, roots: Iterable[Node]) -> list[str]:
        """Write whatever `roots` still need, and give their names."""
        roots = list(roots)
        loads = [node for node in self.unwritten(roots) if isinstance(node, Load)]
        for node in self.unwritten([*loads, *roots]):
            if isinstance(node, Missing):
                raise Untranslatable(node.template)
            lines, names = self._blocks[node.depth]
            expression = node.template.format(*map(self._name, node.args))
            if expression not in names:
                names[expression] = self.fresh_name()
                lines.append(f"{names[expression]} = {expression}")
            names[node] = names[expression]
        return [self._name(node) for node in roots]

    def nearest_first(self, roots: Iterable[Node]) -> Iterator[Node]:
        """Each root in turn, always the one that needs least, so that few temporaries are alive at once."""
        waiting = list(roots)
        while waiting:
            waiting.remove(nearest := min(waiting, key=lambda node: len(self.unwritten([node]))))
            yield nearest

    def forget(self, nodes: Iterable[Node]) -> None:
        """Have these written again where they are next needed, so that they hold no registers until then."""
        for node in nodes:
            names = self._blocks[node.depth].names
            if name := names.get(node):
                for key in [key for key, other in names.items() if other == name]:
                    del names[key]

    def variable(self, first: Node) -> Node:
        """A name that the next loop reads and assigns."""
        name = self.fresh_name()
        self.write(f"{name} = {{}}", first)
        return Node(name, depth=self.depth + 1, per_row=first.per_row)

    def assign(self, variables: list[Node], values: list[Node]) -> None:
        """Set variables all at once. It comes last in their loop."""
        for variable, name in zip(variables, self.evaluate(values), strict=True):
            self.write(f"{variable.template} = {name}")

    def final(self, variable: Node) -> Node:
        """A variable's value after its loop."""
        return Node(variable.template, depth=self.depth, per_row=variable.per_row)

    @contextlib.contextmanager
    def block(self, *headers: str) -> Iterator[None]:
        self._blocks.append(_Block([], {}))
        yield
        text = "\n".join(self._blocks.pop().lines) or "pass"
        for header in reversed(headers):
            text = f"{header}:\n{textwrap.indent(text, '    ')}"
        self._blocks[-1].lines.append(text)

    @contextlib.contextmanager
    def repeat(self, count: int) -> Iterator[Node]:
        """A loop, and its index."""
        name = self.fresh_name()
        with self.block(f"for {name} in range({count})"):
            yield Node(name, depth=self.depth)

    def _name(self, node: Node) -> str:
        return self._blocks[node.depth].names[node]

    def unwritten(self, roots: list[Node]) -> list[Node]:
        """Depth first, which finishes with one root's temporaries before it starts on the next."""
        order, seen, stack = [], set(), [(node, False) for node in reversed(roots)]
        while stack:
            node, ready = stack.pop()
            if ready:
                order.append(node)
            elif node not in seen and node not in self._blocks[node.depth].names:
                seen.add(node)
                stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
        return order
