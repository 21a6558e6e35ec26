"""A policy on disk: a NumPy archive of arrays with a JSON header. It never names code to import."""

import dataclasses
import io
import json
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxrl import files, ops
from jaxrl.envs import spaces
from jaxrl.envs.bounds import SoftBounds
from jaxrl.errors import ConfigError
from jaxrl.networks import actor_critic, explorers, heads, recurrent, torsos
from jaxrl.networks.policy import Policy

FORMAT_VERSION = 2
# What version 1 did, which it had no need to write down.
_VERSION_1 = {"observation_clip": 10.0, "soft_bounds": False}

# The only classes that a file can ask for.
_BUILT_IN = {
    cls.__name__: cls
    for cls in (
        spaces.Box,
        spaces.Discrete,
        spaces.MultiDiscrete,
        spaces.MultiBinary,
        spaces.Dict,
        spaces.Tuple,
        torsos.MLP,
        torsos.CNN,
        torsos.NestedCNN,
        heads.CategoricalHead,
        heads.MultiCategoricalHead,
        heads.GaussianHead,
        heads.StateDependentHead,
        heads.ConditionalGaussianHead,
        heads.SquashedHead,
        heads.DeterministicHead,
        heads.QHead,
        explorers.GaussianExplorer,
        explorers.OrnsteinUhlenbeckExplorer,
        explorers.EpsilonExplorer,
        actor_critic.Actor,
        actor_critic.ActorCritic,
        recurrent.RecurrentActorCritic,
    )
}


def save_policy(policy: Policy, path: files.PathLike) -> None:
    with files.replacing(path) as file:
        file.write(policy_bytes(policy))


def policy_bytes(policy: Policy) -> bytes:
    header = {
        "format_version": FORMAT_VERSION,
        "network": _describe(policy.network),
        "observation_space": _describe(policy.observation_space),
        "action_space": _describe(policy.action_space),
        "observation_clip": policy.observation_clip,
        "soft_bounds": isinstance(policy.bounds, SoftBounds),
    }
    arrays = {"params": policy.params}
    for name in ("normalizer", "bounds"):
        if (part := getattr(policy, name)) is not None:
            arrays[name] = part._asdict()
    named = traverse_util.flatten_dict(arrays, sep="/")
    np.savez(file := io.BytesIO(), header=np.array(json.dumps(header)), **named)
    return file.getvalue()


def load_policy(path: files.PathLike, network: nn.Module | None = None) -> Policy:
    """Open a file from `policy.save`. A policy trained on your own `network` needs it again."""
    policy = read_policies(path, network)
    if any(_member_axes(policy, path)):
        raise ConfigError(f"{path} holds the policies of many members. Use jaxrl.load on its run.")
    return jax.tree.map(jnp.asarray, policy)


def read_policies(path: files.PathLike, network: nn.Module | None = None) -> Policy:
    """One policy, or several stacked, with NumPy leaves."""
    with files.reading(path, "policy file"), open(path, "rb") as file:  # noqa: PTH123
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(str(archive["header"]))
        files.check_version(header, FORMAT_VERSION, path)
        header |= _VERSION_1 if header["format_version"] == 1 else {}
        bounds = SoftBounds if header["soft_bounds"] else spaces.Bounds
        named = {name: archive[name] for name in archive if name != "header"}
        arrays = traverse_util.unflatten_dict(named, sep="/")
        policy = Policy(
            params=arrays["params"],
            normalizer=ops.Moments(**arrays["normalizer"]) if "normalizer" in arrays else None,
            bounds=bounds(**arrays["bounds"]) if "bounds" in arrays else None,
            network=_build_network(header["network"], network),
            observation_space=_build(header["observation_space"]),
            action_space=_build(header["action_space"]),
            observation_clip=header["observation_clip"],
        )
        _member_axes(policy, path)
    return policy


def _member_axes(policy: Policy, path: files.PathLike) -> tuple[int, ...]:
    """The leading axes of stacked parameters, after checking that they fit the network."""
    expected = jax.eval_shape(
        lambda: actor_critic.init_params(policy.network, jax.random.key(0), policy.observation_space)
    )
    wanted, saved = (
        {name: leaf.shape for name, leaf in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (expected, policy.params)
    )
    axes: tuple[int, ...] | None = None
    for name in sorted(wanted.keys() | saved.keys()):
        if name in wanted and name in saved:
            if axes is None:
                axes = saved[name][: len(saved[name]) - len(wanted[name])]
            if saved[name] == axes + wanted[name]:
                continue
        raise ConfigError(
            f"{path} does not fit the network: {name} is {saved.get(name, 'missing')} in the file "
            f"and {wanted.get(name, 'missing')} in the network."
        )
    return axes or ()


def _describe(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    if type(value) not in _BUILT_IN.values():
        return {"kind": "custom"}
    names = [field.name for field in dataclasses.fields(value) if field.name not in ("parent", "name")]
    return {
        "kind": type(value).__name__,
        **{name: _describe(getattr(value, name)) for name in names},
    }


def _build_network(description: Any, own: nn.Module | None) -> nn.Module:
    """The described network, or a user's `own` inside the explorer that its learner gave it."""
    if own is None:
        return _build(description)
    outermost: Any = _BUILT_IN.get(description["kind"], object)
    if issubclass(outermost, explorers.Explorer) and not isinstance(own, outermost):
        return outermost(own)
    return own


def _build(description: Any) -> Any:
    if isinstance(description, list):
        return tuple(_build(item) for item in description)
    if not isinstance(description, dict):
        return description
    fields = {name: _build(value) for name, value in description.items()}
    kind = fields.pop("kind")
    if kind == "custom":
        raise ConfigError("This policy was trained with your own network. Pass it as network=.")
    if kind in ("CNN", "NestedCNN"):
        # Version 1 read every image so.
        fields.setdefault("channel_axis", "last")
    return _BUILT_IN[kind](**fields)
