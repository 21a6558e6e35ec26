"""JAX's elementwise primitives as Triton expressions, with XLA's results at the edges."""

import functools
from typing import Any

import numpy as np

from jaxrl.execution.kernels.code import Node, Untranslatable, constant, type_of, where

_OPERATORS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ANY_TYPE = {name: f"{{}} {symbol} {{}}" for name, symbol in _OPERATORS.items()} | {"square": "{0} * {0}"}

LIBRARY = ("tanh", "log1p", "expm1", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
_FLOAT = {
    **{name: f"tl.{name}({{}})" for name in ("abs", "exp", "exp2", "log", "log2", "sin", "cos")},
    **{name: f"tl.{name}({{}})" for name in ("sqrt", "rsqrt", "floor", "ceil", "erf")},
    **{name: f"libdevice.{name}({{}})" for name in LIBRARY},
    **{name: f"libdevice.{name}({{}}, {{}})" for name in ("atan2", "nextafter")},
    "erf_inv": "libdevice.erfinv({})",
    "pow": "libdevice.pow({}, {}.to(tl.float32))",
    "rem": "libdevice.fmod({}, {})",
    "one_minus_square": "(1 - {0}) * (1 + {0})",
    "div": "{} / {}",
    "neg": "{} * -1.0",
    # Left to itself, a GPU's maximum drops NaN.
    "max": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
    "min": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    "sign": "tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, {0}))",
    "logistic": "1 / (1 + tl.exp(-{}))",
    "is_finite": "tl.abs({}) <= 3.4028234663852886e38",
}
_WHOLE = {
    "abs": "tl.abs({})",
    "neg": "-{}",
    "max": "tl.where({0} > {1}, {0}, {1})",
    "min": "tl.where({0} < {1}, {0}, {1})",
    "sign": "({0} > 0).to({0}.dtype) - ({0} < 0).to({0}.dtype)",
    "rem": "tl.where({1} == 0, {0}, {0} % ({1} + ({1} == 0).to({1}.dtype)))",
}
_SHIFTS = ("shift_left", "shift_right_logical", "shift_right_arithmetic")
_TOTAL_ORDER = ("lt_to", "le_to", "eq_to")
_OTHERS = ("not", "clamp", "select_n", "integer_pow", "round", "convert_element_type", "bitcast_convert_type")
NAMES = frozenset({*_ANY_TYPE, *_FLOAT, *_WHOLE, *_SHIFTS, *_TOTAL_ORDER, *_OTHERS})


def apply(name: str, dtype: Any, *args: Node, **params: Any) -> Node:
    """The primitive `name` on `args`, of which the first has `dtype`."""
    is_float = type_of(dtype) == "tl.float32"
    if template := _ANY_TYPE.get(name) or (_FLOAT if is_float else _WHOLE).get(name):
        return Node(template, *args)
    first = args[0]
    match name:
        case "select_n":
            for index, case in enumerate(args[2:], 1):
                chosen = first if dtype == np.bool_ else Node(f"{{}} >= {index}", first)
                args = first, where(chosen, case, args[1])
            return args[1]
        case "clamp":
            return apply("min", dtype, apply("max", dtype, first, args[1]), args[2])
        case "not":
            return Node("{} ^ {}", first, constant(-1, dtype))
        case "div":
            quotient = Node("{0} // ({1} + ({1} == 0).to({1}.dtype))", *args)
            return where(Node("{} == 0", args[1]), constant(-1, dtype), quotient)
        case "integer_pow":
            factors = [first] * abs(params["y"]) or [constant(1, dtype)]
            power = functools.reduce(functools.partial(apply, "mul", dtype), factors)
            return power if params["y"] >= 0 else Node("1.0 / {}", power)
        case "round":
            return Node("libdevice.rint({})" if params["rounding_method"] else "libdevice.round({})", first)
        case "convert_element_type":
            return _convert(first, np.dtype(dtype), np.dtype(params["new_dtype"]))
        case "bitcast_convert_type" if np.dtype(params["new_dtype"]).itemsize == np.dtype(dtype).itemsize:
            return Node(f"{{}}.to({type_of(params['new_dtype'])}, bitcast=True)", first)
        case _ if name in _SHIFTS:
            return _shift(name, np.dtype(dtype), *args)
        case _ if name in _TOTAL_ORDER:
            return apply(name.removesuffix("_to"), dtype, *(map(_rank, args) if is_float else args))
    raise Untranslatable(f"kernels lack the primitive {name} on {dtype}")


def _convert(value: Node, old: np.dtype, new: np.dtype) -> Node:
    if new == np.bool_:
        return Node("{} != 0", value)
    converted = Node(f"{{}}.to({type_of(new)})", value)
    if old.kind != "f" or new.kind == "f":
        return converted
    # XLA saturates, and takes NaN to 0. Triton leaves both undefined.
    limits = np.iinfo(new)
    for symbol, limit in (("<=", limits.min), (">=", limits.max)):
        beyond = Node(f"{{}} {symbol} {{}}", value, constant(limit, old))
        converted = where(beyond, constant(limit, new), converted)
    return where(Node("{0} != {0}", value), constant(0, new), converted)


def _shift(name: str, dtype: np.dtype, value: Node, amount: Node) -> Node:
    """Triton shifts by the type's sign, and leaves a shift of the whole width undefined."""
    bits = 8 * dtype.itemsize
    kind = f"tl.int{bits}" if name == "shift_right_arithmetic" else f"tl.uint{bits}"
    fits = Node(f"{{}}.to(tl.uint{bits}) < {bits}", amount)
    amount = where(fits, amount, constant(bits - 1, dtype))
    symbol = "<<" if name == "shift_left" else ">>"
    shifted = Node(f"({{}}.to({kind}) {symbol} {{}}.to({kind})).to({type_of(dtype)})", value, amount)
    return shifted if name == "shift_right_arithmetic" else where(fits, shifted, constant(0, dtype))


def _rank(value: Node) -> Node:
    """An integer that sorts as the float does, with NaN last."""
    return Node("{0} ^ (({0} >> 31) & 2147483647)", Node("{}.to(tl.int32, bitcast=True)", value))
