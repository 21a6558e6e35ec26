"""A policy as a program that runs without jaxrl: an ONNX model, or one for `jax.export`."""

from pathlib import Path
from typing import Any

import jax
import jax.export
import jax.numpy as jnp

from jaxrl import files
from jaxrl.envs.fitting import without
from jaxrl.envs.spaces import hidden_names
from jaxrl.errors import ConfigError, import_extra
from jaxrl.networks.policy import Policy, check_is_policy

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(policy: Policy, path: files.PathLike, *, greedy: bool = True) -> Any:
    """Write the policy, with its weights, normaliser and bounds, as a function of any batch size.

    The function maps raw `observations` to `actions`. A recurrent policy also takes and returns
    `memory`. A path that ends in .onnx gives an ONNX model, and any other a `jax.export` program. With
    `greedy=False` the second kind samples, and its last argument is an integer `seed`.
    """
    check_is_policy(policy)
    target = Path(path).expanduser()
    if target.suffix.lower() == ".npz":
        raise ConfigError(
            f"Cannot export to {str(path)!r}: that is the suffix of policy.save's files. Name the file like "
            "policy.onnx or policy.jaxexport."
        )
    is_onnx = target.suffix.lower() == ".onnx"
    if is_onnx and not greedy:
        raise ConfigError("An ONNX model acts greedily. To sample, export to policy.jaxexport.")
    space = policy.observation_space
    seen = without(space, hidden_names(space)).example()
    try:
        program: Any = _as_onnx(policy, seen) if is_onnx else _as_jax(policy, seen, greedy)
    except ConfigError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"This policy cannot be exported: {type(error).__name__}: {cause}") from error
    with files.replacing(target) as file:
        file.write(program.SerializeToString() if is_onnx else program.serialize())
    return program


def _as_onnx(policy: Policy, observation: Any) -> Any:
    import_extra("onnx", "onnx")
    from jaxrl.reports.onnx_graph import to_onnx

    def named(prefix: str, tree: Any) -> dict[str, Any]:
        paths = jax.tree.leaves_with_path(tree)
        return {
            ".".join([prefix, *(jax.tree_util.keystr((x,), simple=True) for x in path)]): leaf
            for path, leaf in paths
        }

    def act(inputs: dict[str, Any]) -> dict[str, Any]:
        seen = jax.tree.unflatten(
            jax.tree.structure(observation), [inputs[x] for x in named("observations", observation)]
        )
        actions, memory = policy.step(seen, inputs.get("memory"))
        return named("actions", actions) | named("next_memory", memory)

    return to_onnx(act, named("observations", observation) | named("memory", policy.initial_memory()))


def _as_jax(policy: Policy, observation: Any, greedy: bool) -> jax.export.Exported:
    def act(observations: Any, *rest: Any) -> Any:
        memory, keys = rest[0] if policy.recurrent else None, None
        if not greedy:
            keys = jax.random.split(jax.random.key(rest[-1]), jax.tree.leaves(observations)[0].shape[0])
        actions, memory = jax.vmap(policy.step)(observations, memory, keys)
        return (actions, memory) if policy.recurrent else actions

    (batch,) = jax.export.symbolic_shape("batch")
    rows = [observation, *([policy.initial_memory()] if policy.recurrent else [])]
    arguments = jax.tree.map(lambda row: jax.ShapeDtypeStruct((batch, *row.shape), row.dtype), rows)
    seed = [] if greedy else [jax.ShapeDtypeStruct((), jnp.int32)]
    return jax.export.export(jax.jit(act), platforms=PLATFORMS)(*arguments, *seed)
