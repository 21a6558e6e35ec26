"""A JAX function of one sample as an ONNX graph over a batch of them.

What does not depend on the inputs is computed here. Every other value has the batch as its first axis.
"""

import dataclasses
import functools
import math
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from jaxrl.jaxprs import CALLS

_OPSET, _IR_VERSION = 18, 8
_ELEMENTWISE = {
    **{
        name: name.title()
        for name in ("abs", "add", "ceil", "cos", "div", "erf", "exp", "floor", "log", "max")
    },
    **{name: name.title() for name in ("min", "mul", "neg", "pow", "sign", "sin", "sqrt", "sub", "tanh")},
    **{"and": "And", "or": "Or", "not": "Not", "xor": "Xor", "logistic": "Sigmoid", "add_any": "Add"},
    **{"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"},
}
_IN_OTHER_TERMS: dict[str, Callable[..., Any]] = {
    "ne": lambda x, y: ~(x == y),
    "square": lambda x, **_: x * x,
    "integer_pow": lambda x, y: x ** float(y),
    "rsqrt": lambda x, **_: 1 / jax.lax.sqrt(x),
    "log1p": lambda x, **_: jax.lax.log(1 + x),
    "expm1": lambda x, **_: jax.lax.exp(x) - 1,
    "erfc": lambda x: 1 - jax.lax.erf(x),
    "is_finite": lambda x: abs(x) < np.inf,
    "clamp": lambda low, x, high: jax.lax.min(jax.lax.max(x, low), high),
    "reduce_or": lambda x, axes: x.astype(np.int32).max(axes) > 0,
    "reduce_and": lambda x, axes: x.astype(np.int32).min(axes) > 0,
    "copy": lambda x: x,
    "stop_gradient": lambda x: x,
    "reduce_precision": lambda x, **_: x,
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
# These only move their operands' elements. A number says how many operands come before the indices.
_MOVES = dict.fromkeys(
    ("reshape", "squeeze", "transpose", "rev", "slice", "broadcast_in_dim", "split", "tile")
)
_MOVES |= {"concatenate": None, "stack": None, "unstack": None, "pad": None, "gather": 1, "dynamic_slice": 1}


@dataclasses.dataclass(frozen=True)
class _Value:
    name: str
    shape: tuple[int, ...]


def to_onnx(function: Callable[..., Mapping[str, Any]], inputs: Mapping[str, Any]) -> ModelProto:
    """`function(inputs)` maps named arrays of these shapes to named arrays."""
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    graph = _Graph(next(iter(inputs)))
    arguments = [_Value(graph.cast(name, _held(x.dtype)), x.shape) for name, x in sorted(inputs.items())]
    jaxpr = dce_jaxpr(traced.jaxpr, [True] * len(outputs), instantiate=True)[0]
    for (name, kind), value in zip(
        sorted(outputs.items()), graph.run(jaxpr, traced.consts, arguments), strict=True
    ):
        graph.nodes.append(helper.make_node("Cast", [graph.batched(value)], [name], to=_code(kind.dtype)))
    declared = (
        [helper.make_tensor_value_info(name, _code(x.dtype), ["batch", *x.shape]) for name, x in own.items()]
        for own in (inputs, outputs)
    )
    body = helper.make_graph(graph.nodes, "policy", next(declared), next(declared), graph.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="jaxrl")


class _Graph:
    def __init__(self, first_input: str):
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._first_input = first_input

    def run(self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atom: Any) -> Any:
            return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom]

        for equation in jaxpr.eqns:
            values.update(
                zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True)
            )
        return list(map(read, jaxpr.outvars))

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, a list of whole numbers or an array."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := f"/{kind}_{len(self.nodes)}"], **attributes))
        return name

    def cast(self, name: str, dtype: Any) -> str:
        return self.node("Cast", name, to=_code(dtype))

    def batched(self, value: Any, shape: Sequence[int] | None = None) -> str:
        """With a row for each sample, even if it is a constant, and each row in this `shape`."""
        shape = list(value.shape if shape is None else shape)
        if isinstance(value, _Value):
            return (
                value.name if tuple(shape) == value.shape else self.node("Reshape", value.name, [0, *shape])
            )
        rows = self.node("Concat", self.node("Shape", self._first_input, end=1), [1] * len(shape), axis=0)
        return self.node("Expand", _as_held(value).reshape(1, *shape), rows)

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, name := f"/constant_{len(self.constants)}"))
        return name

    def _apply(self, equation: Any, inputs: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        if name in (*CALLS, "remat2"):
            inner = params.get("jaxpr") or params["call_jaxpr"]
            return self.run(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs)
        if not any(isinstance(x, _Value) for x in inputs):
            return _evaluate(equation, inputs)
        if name in _IN_OTHER_TERMS:
            known = {key: params[key] for key in ("y", "axes") if key in params}
            traced = jax.make_jaxpr(functools.partial(_IN_OTHER_TERMS[name], **known))(
                *(x.aval for x in equation.invars)
            )
            return self.run(traced.jaxpr, traced.consts, inputs)
        types: list[Any] = [x.aval for x in equation.outvars]
        results = (
            self._move(equation, inputs)
            if name in _MOVES
            else [self._compute(name, params, inputs, types[0])]
        )
        return [_Value(result, kind.shape) for result, kind in zip(results, types, strict=True)]

    def _move(self, equation: JaxprEqn, inputs: list[Any]) -> list[str]:
        """The same operation on the elements' positions says where each goes."""
        data = inputs[: _MOVES[equation.primitive.name]]
        if any(isinstance(x, _Value) for x in inputs[len(data) :]):
            raise NotImplementedError("an index that depends on the observation")
        sizes = [math.prod(x.shape) for x in data]
        places = np.split(np.arange(sum(sizes), dtype=np.int32), np.cumsum(sizes)[:-1])
        numbered = [own.reshape(x.shape) for own, x in zip(places, data, strict=True)]
        rows = [self.batched(x, [size]) for x, size in zip(data, sizes, strict=True)]
        flat = self.node("Concat", *rows, axis=1) if len(rows) > 1 else rows[0]
        return [
            self.batched(_Value(flat, (x.size,)), x.shape)
            if np.array_equal(x.ravel(), np.arange(sum(sizes)))
            else self.node("Gather", flat, x, axis=1)
            for x in _evaluate(equation, [*numbered, *inputs[len(data) :]])
        ]

    def _compute(self, name: str, params: Mapping[str, Any], inputs: list[Any], result: Any) -> str:
        def operands() -> list[Any]:
            return [
                self.batched(x, x.shape or [1] * result.ndim) if isinstance(x, _Value) else _as_held(x)
                for x in inputs
            ]

        if name in _ELEMENTWISE:
            return self.node(_ELEMENTWISE[name], *operands())
        if name == "convert_element_type":
            return self.cast(inputs[0].name, _held(result.dtype))
        if name == "round" and params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return self.node("Round", inputs[0].name)
        if name == "select_n" and len(inputs) == 3:
            # Runtimes need not choose between booleans.
            kind = np.int32 if result.dtype == bool else _held(result.dtype)
            flag, no, yes = (self.cast(x, to) for x, to in zip(operands(), (bool, kind, kind), strict=True))
            return self.cast(self.node("Where", flag, yes, no), _held(result.dtype))
        if name in _REDUCTIONS:
            axes = [axis + 1 for axis in params["axes"]]
            return self.node(_REDUCTIONS[name], inputs[0].name, axes, keepdims=0, noop_with_empty_axes=1)
        if name in ("argmax", "argmin"):
            found = self.node(
                f"Arg{name[3:].title()}", inputs[0].name, axis=params["axes"][0] + 1, keepdims=0
            )
            return self.cast(found, np.int32)
        if name == "dot_general":
            return self._product(inputs[0], inputs[1], params["dimension_numbers"])
        if (
            name == "conv_general_dilated"
            and not isinstance(inputs[1], _Value)
            and set(params["lhs_dilation"]) == {1}
        ):
            return self._convolution(inputs[0], inputs[1], params, result.shape)
        raise NotImplementedError(f"the operation {name}")

    def _product(self, left: Any, right: Any, numbers: Any) -> str:
        (summed, shared), rank = numbers, len(left.shape)
        if not isinstance(right, _Value) and right.ndim == 2 and numbers == (((rank - 1,), (0,)), ((), ())):
            return self.node("MatMul", left.name, _as_held(right))
        first, second = (
            list(string.ascii_lowercase[:rank]),
            list(string.ascii_lowercase[rank:][: len(right.shape)]),
        )
        for own, other in zip(summed[0] + shared[0], summed[1] + shared[1], strict=True):
            second[other] = first[own]
        kept = [first[axis] for axis in shared[0]] + [
            x for x in first + second if (x in first) != (x in second)
        ]
        formula = "z{},z{}->z{}".format(*map("".join, (first, second, kept)))
        return self.node("Einsum", self.batched(left), self.batched(right), equation=formula)

    def _convolution(self, image: Any, kernel: Any, params: Mapping[str, Any], shape: tuple[int, ...]) -> str:
        given, weights, wanted = params["dimension_numbers"]
        images = self.node("Transpose", image.name, perm=[0, *(axis + 1 for axis in given)])
        result = self.node(
            "Conv",
            self.node("Reshape", images, [-1, *(image.shape[axis] for axis in given[1:])]),
            _as_held(kernel).transpose(weights),
            strides=params["window_strides"],
            pads=np.transpose(params["padding"]).ravel().tolist(),
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        result = self.node("Reshape", result, [-1, *(shape[axis] for axis in wanted)])
        return self.node("Transpose", result, perm=[0, *(np.argsort(wanted) + 1).tolist()])


def _evaluate(equation: JaxprEqn, inputs: Sequence[Any]) -> list[np.ndarray]:
    results = equation.primitive.bind(*inputs, **equation.params)
    return [np.asarray(x) for x in (results if equation.primitive.multiple_results else [results])]


def _held(dtype: Any) -> Any:
    """Runtimes have few operations on other types."""
    return bool if dtype == np.bool_ else np.int32 if np.issubdtype(dtype, np.integer) else np.float32


def _as_held(value: Any) -> np.ndarray:
    return np.asarray(value).astype(_held(value.dtype))


def _code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
