"""Why an environment could not be traced, where, and how to mend it."""

import traceback
from pathlib import Path

import jax

_ADVICE: dict[type | tuple[type, ...], str] = {
    jax.errors.TracerBoolConversionError: (
        "Python branches on a traced value. Replace `if`, `while`, `and`, `or`, `not`, `min` and `max` "
        "with jnp.where, jax.lax.cond, &, |, ~, jnp.minimum and jnp.maximum"
    ),
    jax.errors.TracerArrayConversionError: (
        "A traced value reaches NumPy. Use jax.numpy, and pass a NumPy table to jnp.asarray to index it"
    ),
    (jax.errors.TracerIntegerConversionError, jax.errors.ConcretizationTypeError): (
        "A traced value is used as a Python number. Replace int() and float() with .astype(), index "
        "jnp arrays rather than lists, and declare a parameter that fixes a shape with "
        "flax.struct.field(pytree_node=False)"
    ),
    jax.errors.NonConcreteBooleanIndexError: "An index is a traced mask. Use jnp.where",
}


def explain(error: Exception) -> str:
    advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)
    cause = advice or f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
    libraries = Path(jax.__file__).parent, Path(__file__).parents[1]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(Path(frame.filename).is_relative_to(library) for library in libraries)
    ]
    if not frames:
        return f"{cause}."
    return f"{cause}. See {Path(frames[-1].filename).name}, line {frames[-1].lineno}: {frames[-1].line}"
