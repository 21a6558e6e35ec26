"""The block sizes that each kernel can take, and the choice of the first that fits the card."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxrl.execution.kernels.code import Untranslatable
from jaxrl.execution.kernels.compiler import DoesNotFit


class Blocks(NamedTuple):
    """A program works on `rows` samples at a time, with 32 threads in each of its `warps`."""

    rows: int
    warps: int


def _forms(*sizes: tuple[int, int]) -> tuple[Blocks, ...]:
    return tuple(Blocks(*size) for size in sizes)


# The first is the default. The "wide" kernels are for weights too large to stay on chip.
FORMS = {
    # Steps follow one another, so many small programs finish soonest.
    "rollout": _forms((16, 2), (16, 1), (16, 4)),
    "returns": _forms((32, 1), (128, 4)),
    "values": _forms((64, 4), (128, 8), (16, 4)),
    "descent": _forms((32, 8), (128, 8), (64, 4), (16, 8)),
    "gradient": _forms((32, 8), (128, 8), (64, 4), (16, 8)),
    "wide_rollout": _forms((16, 8)),
    "wide_values": _forms((32, 8), (64, 8), (16, 8)),
    "wide_gradient": _forms((32, 8), (64, 8), (16, 8)),
}


class Choice(NamedTuple):
    """For some kernels, the block size to try first, or why they must not run."""

    fastest: Mapping[str, Blocks] = {}
    barred: Mapping[str, str] = {}

    def fit(self, kernel: str, build: Callable[[Blocks], Any]) -> Any:
        """`build(blocks)` for the best form of `kernel` or, until it fits, ever fewer rows."""
        if kernel in self.barred:
            raise Untranslatable(self.barred[kernel])
        blocks = self.fastest.get(kernel, FORMS[kernel][0])
        while smaller := [form for form in FORMS[kernel] if form.rows < blocks.rows]:
            try:
                return build(blocks)
            except DoesNotFit:
                blocks = max(smaller)
        return build(blocks)


DEFAULTS = Choice()
