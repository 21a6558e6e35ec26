"""Networks and spaces as plain data, for a policy's file. A description never names code to import."""

import dataclasses
from typing import Any

import flax.linen as nn

from jaxrl.envs import spaces
from jaxrl.errors import ConfigError
from jaxrl.networks import actor_critic, explorers, heads, recurrent, torsos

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


def describe(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    if type(value) not in _BUILT_IN.values():
        return {"kind": "custom"}
    names = [field.name for field in dataclasses.fields(value) if field.name not in ("parent", "name")]
    return {"kind": type(value).__name__, **{name: describe(getattr(value, name)) for name in names}}


def build_network(description: Any, own: nn.Module | None) -> nn.Module:
    """The described network, or a user's `own` inside the explorer that its learner gave it."""
    if own is None:
        return build(description)
    outermost: Any = _BUILT_IN.get(description["kind"], object)
    if issubclass(outermost, explorers.Explorer) and not isinstance(own, outermost):
        return outermost(own)
    return own


def build(description: Any) -> Any:
    if isinstance(description, list):
        return tuple(build(item) for item in description)
    if not isinstance(description, dict):
        return description
    fields = {name: build(value) for name, value in description.items()}
    kind = fields.pop("kind")
    if kind == "custom":
        raise ConfigError("This policy was trained with your own network. Pass it as network=.")
    return _BUILT_IN[kind](**fields)
