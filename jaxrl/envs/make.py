"""From what a user passes as `env` to an `Env`."""

from collections.abc import Mapping
from typing import Any

from jaxrl.envs.adapter import Env
from jaxrl.envs.names import METHODS, construct, is_environment, proper_name, read_kwargs
from jaxrl.envs.parameters import differences, replace_params
from jaxrl.envs.tracing import explain
from jaxrl.errors import ConfigError


def make_env(
    env: Any, env_params: Any = None, env_kwargs: Mapping[str, Any] | None = None, *, saved: bool = False
) -> Env:
    """Adapt a name (see `jaxrl.envs.names`) or a gymnax-style object.

    `env_params` is its parameters or a dict of overrides; `env_kwargs` goes to its constructor. Those of a
    `saved` run are taken as they are.
    """
    if isinstance(env, Env) and env_params is None and env_kwargs in (None, {}):
        return env
    source, start, params, name, kwargs = resolve(env, env_params, env_kwargs, saved=saved)
    try:
        made = Env(source, params, name, kwargs, env.defaults if isinstance(env, Env) else start)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from error
    except Exception as error:
        raise ConfigError(f"{name} cannot be traced: {explain(error)}") from error
    if not saved and start is not None:
        made.refuse_unread(differences(params, start))
    return made


def resolve(
    env: Any, env_params: Any, env_kwargs: Any, *, saved: bool = False
) -> tuple[Any, Any, Any, str, Mapping[str, Any] | None]:
    """The source, its parameters before and after `env_params`, its name and its kwargs."""
    if env_kwargs is not None and not isinstance(env_kwargs, Mapping):
        raise ConfigError(
            f"env_kwargs must be a dict of the constructor's arguments, but got {env_kwargs!r}."
        )
    if env_kwargs and not isinstance(env, str):
        raise ConfigError("env_kwargs needs an environment's name, but got one already built.")
    if isinstance(env, Env):
        source, start, name, kwargs = env.source, env.params, env.name, env.kwargs
    elif isinstance(env, str):
        name = proper_name(env)
        kwargs = dict(env_kwargs or {}) if saved else read_kwargs(name, env_kwargs or {})
        source, start = construct(name, kwargs)
    elif is_environment(env):
        source, name, kwargs = env, getattr(env, "name", type(env).__name__), None
        start = getattr(env, "default_params", None)
    else:
        raise ConfigError(
            f"env must be a gymnax name or an object with {', '.join(METHODS)} methods, but got {env!r}."
        )
    return source, start, start if env_params is None else replace_params(start, env_params), name, kwargs
