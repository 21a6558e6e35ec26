"""A policy as a serialised `jax.export` program, which runs with JAX alone."""

from pathlib import Path
from typing import Any

import jax
import jax.export
import jax.numpy as jnp

from jaxrl import files
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy, check_is_policy

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_OTHER_FORMATS = {".onnx": "jaxrl does not write ONNX", ".npz": "that is the suffix of policy.save's files"}


def export(policy: Policy, path: files.PathLike, *, greedy: bool = True) -> jax.export.Exported:
    """Write the policy, with its weights, normaliser and bounds, as a function of any batch size.

    The function maps raw `observations` to `actions`. A recurrent policy also takes and returns
    `memory`. With `greedy=False` it samples, and its last argument is an integer `seed`.
    """
    check_is_policy(policy)
    target = Path(path).expanduser()
    if reason := _OTHER_FORMATS.get(target.suffix.lower()):
        raise ConfigError(f"Cannot export to {str(path)!r}: {reason}. Name the file like policy.jaxexport.")

    def act(observations: Any, *rest: Any) -> Any:
        memory, keys = rest[0] if policy.recurrent else None, None
        if not greedy:
            keys = jax.random.split(jax.random.key(rest[-1]), jax.tree.leaves(observations)[0].shape[0])
        actions, memory = jax.vmap(policy.step)(observations, memory, keys)
        return (actions, memory) if policy.recurrent else actions

    (batch,) = jax.export.symbolic_shape("batch")
    rows = [policy.observation_space.example(), *([policy.initial_memory()] if policy.recurrent else [])]
    arguments = jax.tree.map(lambda row: jax.ShapeDtypeStruct((batch, *row.shape), row.dtype), rows)
    seed = [] if greedy else [jax.ShapeDtypeStruct((), jnp.int32)]
    try:
        exported = jax.export.export(jax.jit(act), platforms=PLATFORMS)(*arguments, *seed)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"This policy cannot be exported: {type(error).__name__}: {cause}") from error
    with files.replacing(target) as file:
        file.write(exported.serialize())
    return exported
