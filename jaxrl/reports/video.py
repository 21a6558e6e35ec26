"""One episode of a policy as a GIF."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxrl import files
from jaxrl.envs.adapter import Env
from jaxrl.envs.hosted import Session, ticket_of
from jaxrl.envs.make import make_env
from jaxrl.errors import ConfigError
from jaxrl.networks.exploration import choose_action
from jaxrl.networks.policy import Policy, check_is_policy, fit_to
from jaxrl.options.base import Options, setting
from jaxrl.reports import frames

_CAPTION_HEIGHT, _NARROWEST = 22, 200
_LAST_FRAME_MILLISECONDS = 1000


class VideoSettings(Options):
    seed: int = setting(0, "Seeds the episode.", at_least=0, at_most=2**31 - 1)
    max_steps: int = setting(1000, "Cut the episode off here.", at_least=1, at_most=10_000)
    # Browsers slow down a GIF that asks for more than 50.
    fps: float | None = setting(
        None, "Frames a second; by default, to suit the task.", at_least=0.1, at_most=50
    )


class Video(NamedTuple):
    """Where the GIF is, and what it shows. `finished` is false if `max_steps` cut the episode."""

    path: Path
    steps: int
    episode_return: float
    finished: bool


def render(
    policy: Policy,
    env: Any,
    path: files.PathLike,
    *,
    seed: int = VideoSettings.seed,
    greedy: bool = True,
    max_steps: int = VideoSettings.max_steps,
    fps: float | None = None,
    draw: Callable[[np.ndarray], Any] | None = None,
    env_params: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Video:
    """Play one episode, and write a frame for its first observation and for each step.

    Classic control, FrozenLake and MinAtar are drawn here, and an environment on the host draws itself. For
    any other, `draw` turns an encoded observation into a Pillow image or a uint8 array.
    """
    check_is_policy(policy)
    settings = VideoSettings().replace(seed=seed, max_steps=max_steps, fps=fps)
    target = Path(path).expanduser()
    if target.suffix.lower() != ".gif":
        raise ConfigError(f"render writes a GIF, so its file must end in .gif, but got {str(path)!r}.")
    if draw is not None and not callable(draw):
        raise ConfigError(f"draw must be a function from an observation to a picture, but got {draw!r}.")
    env = make_env(env, env_params, env_kwargs)
    policy, env = fit_to(policy, env)
    draw = draw or (None if env.host else frames.find_painter(env))

    font, session, pictures = ImageFont.load_default(13), Session([env.host]), []
    with session.open():
        moments = itertools.islice(_play(env, policy, settings.seed, greedy), settings.max_steps + 1)
        for step, moment in enumerate(itertools.takewhile(lambda _: not session.error, moments)):
            picture = _as_image(draw(moment.observation) if draw else _own_picture(env, moment.state))
            pictures.append(_with_caption(picture, f"step {step}    return {moment.total:.4g}", font))
    durations = [1000 / (settings.fps or frames.natural_fps(env))] * len(pictures)
    durations[-1] += _LAST_FRAME_MILLISECONDS
    with files.replacing(target) as file:
        pictures[0].save(
            file, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0, optimize=False
        )
    return Video(target, step, moment.total, moment.finished)


@dataclasses.dataclass(frozen=True)
class _Moment:
    observation: np.ndarray
    state: Any
    total: float = 0.0
    finished: bool = False


def _play(env: Env, policy: Policy, seed: int, greedy: bool) -> Iterator[_Moment]:
    """The first observation, then each step's. The last is the episode's own, not a new start."""

    @jax.jit
    def start() -> Any:
        key, reset_key = jax.random.split(jax.random.key(seed))
        return key, *env.reset(reset_key, env.traced_params()), policy.initial_memory()

    @jax.jit
    def advance(key: Any, observation: Any, state: Any, memory: Any) -> Any:
        key, action_key, env_key = jax.random.split(key, 3)
        distribution, memory = policy.forward(observation, memory)
        action = choose_action(distribution, None if greedy else action_key)
        params = env.traced_params()
        action = env.action_space.decode(action, policy.bounds)
        final, state, reward, *ends, _ = env.go_on(env.draw(env_key, params).key, state, action, params)
        return (key, env.observation_space.encode(final), state, memory), (reward, ends[0] | ends[1])

    carry = start()
    yield (moment := _Moment(np.asarray(carry[1]), carry[2]))
    while not moment.finished:
        carry, (reward, ended) = advance(*carry)
        yield (moment := _Moment(np.asarray(carry[1]), carry[2], moment.total + float(reward), bool(ended)))


def _own_picture(env: Env, state: Any) -> Any:
    assert env.host
    if (picture := env.host.pools.render(np.asarray(ticket_of(state).numbers))) is None:
        raise ConfigError(f"{env.name} gives no picture in its 'rgb_array' mode. In Python, pass draw=.")
    return picture


def _as_image(picture: Any) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    array = np.asarray(picture)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,)):
        raise ConfigError(
            "draw must give a Pillow image, or a uint8 array of [height, width] or [height, width, 3], "
            f"but gave {array.dtype} of shape {array.shape}."
        )
    return Image.fromarray(array)


def _with_caption(picture: Image.Image, text: str, font: Any) -> Image.Image:
    zoom = -(-_NARROWEST // picture.width)
    width, height = zoom * picture.width, zoom * picture.height
    frame = Image.new("RGB", (width, height + _CAPTION_HEIGHT), frames.PAPER)
    frame.paste(picture.resize((width, height), Image.Resampling.NEAREST), (0, _CAPTION_HEIGHT))
    ImageDraw.Draw(frame).text((6, 4), text, frames.INK, font)
    return frame.quantize(method=Image.Quantize.FASTOCTREE)
