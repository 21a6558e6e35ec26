"""From what a user passes as `env` to an `Env`."""

import ast
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxrl import hardware
from jaxrl.caches import Recent
from jaxrl.envs import wrappers
from jaxrl.envs.adapter import Env
from jaxrl.envs.hosted import Hosted
from jaxrl.envs.names import adapted, construct, is_maker, made, names_code, proper_name, read_kwargs
from jaxrl.envs.parameters import differences, replace_params
from jaxrl.envs.tracing import explain
from jaxrl.errors import ConfigError, find_name
from jaxrl.simulators.registries import ATARI_FRAMES

# The same name gives the same object, so whatever was traced for it serves again.
_BY_NAME = Recent[Env](16)
_NAMED: dict[str, Callable[..., wrappers.Wrapper]] = {
    "action_repeat": wrappers.ActionRepeat,
    "frame_stack": wrappers.FrameStack,
    "randomize": wrappers.Randomize,
    "time_limit": wrappers.TimeLimit,
}


def make_env(
    env: Any, env_params: Any = None, env_kwargs: Mapping[str, Any] | None = None, *, saved: bool = False
) -> Env:
    """Adapt a name (see `jaxrl.envs.names`), an environment, or a function that makes one.

    `env_params` is its parameters or a dict of overrides; `env_kwargs` goes to its constructor. Those of a
    `saved` run are taken as they are.
    """
    if isinstance(env, Env) and env_params is None and env_kwargs in (None, {}):
        return env

    # A user's code and Gymnasium's registry can change, and what is built under `jit` holds tracers.
    is_fixed = isinstance(env, str) and not names_code(env) and env_kwargs in (None, {})
    if is_fixed and not isinstance(jax.device_put(0), jax.core.Tracer):
        build = functools.partial(_adapt, env, None, None, saved)
        env = _BY_NAME.get((env, hardware.trace_settings()), build, lambda known: not known.host)
        if env_params is None:
            return env
    return _adapt(env, env_params, env_kwargs, saved)


def _adapt(env: Any, env_params: Any, env_kwargs: Mapping[str, Any] | None, saved: bool) -> Env:
    source, start, params, name, kwargs = resolve(env, env_params, env_kwargs, saved=saved)
    try:
        ready = Env(source, params, name, kwargs, env.defaults if isinstance(env, Env) else start)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from error
    except Exception as error:
        raise ConfigError(f"{name} cannot be traced: {explain(error)}") from error
    if not saved and start is not None:
        ready.refuse_unread(differences(params, start))
    return ready


def resolve(
    env: Any, env_params: Any, env_kwargs: Any, *, saved: bool = False
) -> tuple[Any, Any, Any, str, Mapping[str, Any] | None]:
    """The source, its parameters before and after `env_params`, its name and its kwargs."""
    if env_kwargs is not None and not isinstance(env_kwargs, Mapping):
        raise ConfigError(
            f"env_kwargs must be a dict of the constructor's arguments, but got {env_kwargs!r}."
        )
    if env_kwargs and not (isinstance(env, str) or is_maker(env)):
        raise ConfigError("env_kwargs needs an environment's name, but got one already built.")
    if isinstance(env, str) and "|" in env:
        inner, _, call = env.rpartition("|")
        env = _wrapped(make_env(inner.strip(), None, env_kwargs, saved=saved), call.strip())
    if isinstance(env, Env):
        source, start, name, kwargs = env.source, env.params, env.name, env.kwargs
    elif isinstance(env, str):
        name = proper_name(env)
        kwargs = dict(env_kwargs or {}) if saved else read_kwargs(name, env_kwargs or {})
        source, start = construct(name, kwargs)
        if getattr(source, "is_atari", False):
            source = wrappers.FrameStack(Env(source, None, name, kwargs, None), ATARI_FRAMES)
    else:
        source, start = adapted(made(env, env_kwargs or {}) if is_maker(env) else env)
        name = getattr(source, "name", type(source).__name__)
        kwargs = source.kwargs if isinstance(source, wrappers.Wrapper) else None
    if env_params and isinstance(getattr(source, "unwrapped", source), Hosted):
        raise ConfigError(f"{name} has no env_params. Give its constructor's arguments as env_kwargs.")
    return source, start, start if env_params is None else replace_params(start, env_params), name, kwargs


def _wrapped(env: Env, call: str) -> wrappers.Wrapper:
    """`call` is such as "frame_stack(4)". Its arguments are read as literals, and never run."""
    name, _, rest = call.partition("(")
    wrapper = _NAMED[find_name("wrapper", name, _NAMED)]
    try:
        parsed: Any = ast.parse(f"wrapper({rest}", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in parsed.keywords}
        arguments = inspect.signature(wrapper).bind(env, *map(ast.literal_eval, parsed.args), **options)
    except (AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise ConfigError(
            f"Cannot read {call!r}. Write a wrapper as in frame_stack(4) or randomize(m=(0.5, 2))."
        ) from error
    return wrapper(*arguments.args, **arguments.kwargs)
