"""Starting every member from what a policy or a run has learned."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from jaxrl import files
from jaxrl.algorithms.algorithm import Algorithm, State
from jaxrl.errors import ConfigError
from jaxrl.networks.policy import Policy, policy_parts
from jaxrl.storage import policies
from jaxrl.storage.names import name_arrays
from jaxrl.training.run import Run

_PARAMS, _NORMALIZER = "learner.params.", "collector.observation_moments."
_LEARNED = _PARAMS, "collector.return_moments."
_SETTING_NAMES = {"observation_space.hidden": "critic_only", "normalizer": "normalize_observations"}


class WarmStart(NamedTuple):
    """A policy's file. One from a run has all that the learner had learned too, under "state"."""

    header: dict[str, Any]
    arrays: dict[str, Any]

    @staticmethod
    def of(source: Any) -> "WarmStart":
        if isinstance(source, str | os.PathLike):
            with policies.opened(files.local_path(source)) as opened:
                return WarmStart(*opened)
        if not isinstance(source, Policy | Run):
            raise ConfigError(f"init must be a policy, a run or the path of either, but got {source!r}.")
        header, arrays = jax.device_get(
            policy_parts(source if isinstance(source, Policy) else source.policy())
        )
        if isinstance(source, Run):
            cohort, row = source.members[source.best]["slot"]
            states = source.state if isinstance(source.state, list | dict) else [source.state]
            named = states if isinstance(states, dict) else name_arrays([{"state": x} for x in states])
            own = {name.removeprefix(f"{cohort}.state."): x for name, x in named.items()}
            arrays["state"] = {name: np.array(x[row]) for name, x in own.items() if name.startswith(_LEARNED)}
        return WarmStart(header, arrays)

    def save(self, path: Path) -> None:
        with files.replacing(path) as file:
            file.write(policies.to_bytes(self.header, self.arrays))

    def fit(self, algo: Algorithm, types: State) -> dict[str, np.ndarray]:
        """The arrays that replace those of a state, by their saved names, or a `ConfigError`."""
        wanted = {name.removeprefix("0.state."): x for name, x in name_arrays([{"state": types}]).items()}
        header, places = _policy_of(algo, types)
        own = {k: x for k, x in self.header.items() if k in header} | {
            "normalizer": "normalizer" in self.arrays
        }
        for name, theirs, ours in _differences(json.loads(json.dumps(own)), header):
            raise ConfigError(
                f"init has {_SETTING_NAMES.get(name, name)}={theirs}, but this algorithm has {ours}."
            )
        if "state" in self.arrays:
            given = {k: x for k, x in self.arrays["state"].items() if k in wanted or k.startswith(_PARAMS)}
            needed = [name for name in wanted if name.startswith(_PARAMS)]
        else:
            params = traverse_util.flatten_dict(self.arrays["params"], sep=".")
            given = {place: params.get(name) for name, place in places.items() if place}
            given |= {name: x for name, x in params.items() if name not in places}
            # A target network starts as a copy of its own.
            targets = {name.replace(_PARAMS, f"{_PARAMS}target_"): x for name, x in given.items()}
            given, needed = given | {name: x for name, x in targets.items() if name in wanted}, []
        given |= {_NORMALIZER + name: x for name, x in self.arrays.get("normalizer", {}).items()}
        for name in [*needed, *given]:
            theirs, ours = (getattr(x.get(name), "shape", "missing") for x in (given, wanted))
            if theirs != ours:
                raise ConfigError(f"{name} is {theirs} in init, but {ours} in this algorithm.")
        return {name: np.asarray(x, wanted[name].dtype) for name, x in given.items()}


def _policy_of(algo: Algorithm, types: State) -> tuple[dict[str, Any], dict[str, str | None]]:
    """The header of the algorithm's policy, and where in a state each of its parameters is, if anywhere."""
    found: list[Any] = []

    def look(state: State) -> None:
        names = {id(x): name.removeprefix("0.state.") for name, x in name_arrays([{"state": state}]).items()}
        header, arrays = policy_parts(algo.policy(state))
        params = traverse_util.flatten_dict(arrays["params"], sep=".")
        places = {name: names.get(id(x), "") for name, x in params.items()}
        found.append(header | {"normalizer": "normalizer" in arrays})
        found.append({name: x if x.startswith(_PARAMS) else None for name, x in places.items()})

    jax.eval_shape(look, types)
    return json.loads(json.dumps(found[0])), found[1]


def _differences(theirs: Any, ours: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in (key for key in ours if key in theirs):
            yield from _differences(theirs[key], ours[key], f"{name}.{key}".lstrip("."))
    elif (
        isinstance(theirs, list)
        and isinstance(ours, list)
        and len(theirs) == len(ours)
        and name.endswith("spaces")
    ):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from _differences(*pair, f"{name}.{index}")
    elif theirs != ours:
        yield name, theirs, ours
