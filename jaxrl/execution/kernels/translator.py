"""From a JAX function of one sample to Triton code for a block of samples."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import Literal
from jax.extend.random import threefry_prng_impl

from jaxrl.execution.kernels import elementwise, lanes, tiles
from jaxrl.execution.kernels.arrays import (
    MAX_LANES,
    MIN_WIDTH,
    Memory,
    Value,
    as_lanes,
    constants,
    filled,
    join_key,
    lanes_of,
    split_key,
)
from jaxrl.execution.kernels.code import Missing, Node, Untranslatable, constant, is_key, type_of
from jaxrl.jaxprs import scan_arity

# Elements computed, used or not. It bounds the time that a refusal takes.
_MAX_WORK = 50_000
_CALLS = (
    "jit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
    "remat2",
    "checkpoint",
)
_COPIES = ("copy", "stop_gradient", "optimization_barrier", "random_clone", "pvary", "reshard", "name")
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


class Traced:
    """A function, traced on the types of one sample's arguments. Its results have the types `result`."""

    def __init__(self, function: Callable[..., Any], *types: Any):
        self.jaxpr, self.result = jax.make_jaxpr(function, return_shape=True)(*types)

    def translate(self, capture: Callable[[Any], Memory], *args: Any) -> Any:
        """Its results on pytrees of values. `capture` makes a kernel input of an array it closed over."""
        results = _Translator(capture).run(self.jaxpr, jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(self.result), results)


class _Translator:
    def __init__(self, capture: Callable[[Any], Memory]):
        self.capture, self.work = capture, 0

    def run(self, closed: Any, args: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, args, strict=True))
        known |= zip(jaxpr.constvars, map(self._captured, getattr(closed, "consts", ())), strict=True)

        def read(variable: Any) -> Value:
            if isinstance(variable, Literal):
                return self._captured(variable.val, cast(Any, variable.aval).dtype)
            return known[variable]

        for equation in jaxpr.eqns:
            name = equation.primitive.name.replace("-", "_")
            try:
                results = self._apply(name, equation, [read(variable) for variable in equation.invars])
            except Untranslatable as error:
                if equation.effects or self.work > _MAX_WORK:
                    raise
                results = [filled(Missing(str(error)), variable.aval.shape) for variable in equation.outvars]
            known |= zip(equation.outvars, results if isinstance(results, list) else [results], strict=True)
        return [read(variable) for variable in jaxpr.outvars]

    def _captured(self, array: Any, dtype: Any = None) -> Value:
        """Traced values are inputs, so that a sweep compiles once. So are tables and keys."""
        if isinstance(array, jax.core.Tracer) or np.size(array) >= MIN_WIDTH or is_key(dtype or array.dtype):
            return self.capture(array)
        return constants(np.asarray(array, dtype))

    def _apply(self, name: str, equation: Any, values: list[Value]) -> Any:
        params = equation.params
        if name in _CALLS:
            return self.run(
                next(params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params), values
            )
        if name in _COPIES:
            return values
        if name in ("cond", "scan"):
            return (self._cond if name == "cond" else self._scan)(equation, values)
        self.work += 1
        if self.work > _MAX_WORK:
            raise Untranslatable(f"it computes over {_MAX_WORK:,} values for each sample")
        if equation.outvars and (tiled := tiles.apply(name, equation, values)) is not None:
            return tiled
        self.work += sum(min(variable.aval.size, MAX_LANES) for variable in equation.outvars)
        if name in elementwise.NAMES:
            dtype = equation.invars[0].aval.dtype
            return lanes.each(functools.partial(elementwise.apply, name, dtype, **params), *values)
        if name in lanes.LOOKUPS:
            return lanes.LOOKUPS[name](equation, *values)
        if name in lanes.RULES:
            return lanes.RULES[name](equation, *map(as_lanes, values))
        return self._random(name, equation, values)

    def _cond(self, equation: Any, values: list[Value]) -> list[Value]:
        """Every branch runs, as under `vmap`."""
        branches = [self.run(branch, values[1:]) for branch in equation.params["branches"]]
        select = functools.partial(elementwise.apply, "select_n", np.dtype(np.int32))
        return [lanes.each(select, values[0], *cases) for cases in zip(*branches, strict=True)]

    def _scan(self, equation: Any, values: list[Value]) -> list[Value]:
        """Written out turn by turn."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        count, carried = scan_arity(equation)
        shared, carry, inputs = values[:count], values[count : count + carried], values[count + carried :]
        turns = {}
        for turn in range(length)[:: -1 if equation.params["reverse"] else 1]:
            results = self.run(body, [*shared, *carry, *(as_lanes(x)[turn, ...] for x in inputs)])
            carry, turns[turn] = results[:carried], results[carried:]
        return carry + [
            lanes_of(
                (node for turn in range(length) for node in as_lanes(turns[turn][i]).flat), out.aval.shape
            )
            for i, out in enumerate(equation.outvars[carried:])
        ]

    def _random(self, name: str, equation: Any, values: list[Value]) -> Any:
        """Keys and bits come from JAX's own Threefry functions, translated in their turn."""
        params, threefry = equation.params, threefry_prng_impl
        functions: dict[str, Callable[..., Any]] = {
            "random_seed": threefry.seed,
            "random_split": lambda key: threefry.split(key, params["shape"]),
            "random_fold_in": threefry.fold_in,
            "random_bits": lambda key: threefry.random_bits(key, params["bit_width"], params["shape"]),
        }
        if name not in (*functions, "threefry2x32", "random_wrap", "random_unwrap"):
            raise Untranslatable(f"kernels lack the primitive {name}")
        types, result = [variable.aval for variable in equation.invars], equation.outvars[0].aval
        for kind in (*types, result):
            type_of(kind.dtype)
        arrays = [as_lanes(value) for value in values]
        if name == "threefry2x32":
            words = np.frompyfunc(_threefry, 4, 2)(*arrays)
            return [np.asarray(word, object) for word in words]
        shape = np.broadcast_shapes(*(kind.shape for kind in types))
        if name in functions:
            arrays = [np.broadcast_to(array, shape).reshape(math.prod(shape)) for array in arrays]
        if is_key(types[0].dtype):
            words = (word for key in arrays[0].flat for word in split_key(key))
            arrays[0] = lanes_of(words, (*arrays[0].shape, 2))
        if name in functions:
            dtypes = [np.uint32 if is_key(kind.dtype) else kind.dtype for kind in types]
            examples = map(jax.ShapeDtypeStruct, (array.shape for array in arrays), dtypes)
            arrays = [as_lanes(*self.run(jax.make_jaxpr(jax.vmap(functions[name]))(*examples), arrays))]
        if is_key(result.dtype):
            return lanes_of((join_key(*pair) for pair in arrays[0].reshape(-1, 2)), result.shape)
        return arrays[0].reshape(result.shape)


def _threefry(key0: Node, key1: Node, first: Node, second: Node) -> tuple[Node, Node]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011)."""
    keys = key0, key1, Node("{} ^ {} ^ {}", key0, key1, constant(0x1BD11BDA, np.uint32))
    first, second = Node("{} + {}", first, key0), Node("{} + {}", second, key1)
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            first = Node("{} + {}", first, second)
            second = Node(f"(({{0}} << {bits}) | ({{0}} >> {32 - bits})) ^ {{1}}", second, first)
        first = Node("{} + {}", first, keys[group % 3])
        second = Node(f"{{}} + {{}} + {group}", second, keys[(group + 1) % 3])
    return first, second
