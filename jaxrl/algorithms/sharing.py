"""Algorithms that differ only in traced values have the same functions, so they are traced only once."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from jax import Array

from jaxrl import hardware
from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.caches import Recent
from jaxrl.envs.adapter import Env
from jaxrl.execution import Backend
from jaxrl.settings import Settings


class Functions(NamedTuple):
    init: Callable
    update: Callable
    policy: Callable
    backend: Backend


@dataclasses.dataclass(frozen=True, eq=False)
class Init:
    """The `init` of `shared` functions, with one algorithm's own `values` as its defaults."""

    shared: Functions
    values: Mapping[str, float]
    fixed: Mapping[str, Any]
    """The other settings, for which those functions were made."""

    def __call__(self, key: Array, **traced: Any) -> Any:
        return self.shared.init(key, **{**self.values, **traced})


def fixed_settings(algo: Algorithm) -> Mapping[str, Any] | None:
    """Those that decide a built-in algorithm's functions; None if any function is the user's own."""
    init = algo.init
    if isinstance(init, Init) and (algo.update, algo.policy) == (init.shared.update, init.shared.policy):
        return init.fixed
    return None


_SHARED = Recent[Functions](16)


def shared_functions(
    recipe: Hashable,
    env: Env,
    settings: Settings,
    unused: Mapping[str, str],
    backend: Backend,
    make: Callable[[], Functions],
) -> Functions:
    known, rules = vars(settings), settings.rules()
    values = {k: x for k, x in known.items() if rules[k].traced and x is not None and k not in unused}
    rest = {name: value for name, value in known.items() if name not in values}
    if any(hasattr(value, "aval") for value in known.values()):
        return make()
    # A fused back end has its choices, and XLA's reports why it is not fused.
    running = backend.name, repr(getattr(backend, "choice", backend.report)), hardware.trace_settings()
    functions = _SHARED.get((recipe, env, *rest.items(), *unused, running), make)
    return functions._replace(init=Init(functions, values, rest))
