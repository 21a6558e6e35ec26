"""gymnax, without the plotting libraries that it imports for `render`: they take most of its import time.

Every module of jaxrl takes gymnax from here.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_PLOTTING = ("matplotlib.pyplot", "seaborn")


class _Deferred(ModuleType):
    """Stands in for a module, and imports it on first use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw() -> None:
    for name in _PLOTTING:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]


sys.modules.update({name: _Deferred(name) for name in _PLOTTING if name not in sys.modules})
try:
    import gymnax
    from gymnax.environments import spaces
    from gymnax.environments.environment import Environment, EnvParams, EnvState
    from gymnax.environments.misc import frozen_lake
finally:
    _withdraw()

__all__ = ["EnvParams", "EnvState", "Environment", "frozen_lake", "gymnax", "spaces"]
