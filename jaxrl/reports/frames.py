"""Pictures of the built-in environments, each drawn from one encoded observation with no display."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from jaxrl.envs.adapter import Env
from jaxrl.envs.gymnax_import import frozen_lake
from jaxrl.errors import ConfigError

Point = tuple[float, float]

PAPER, INK, BLUE, ORANGE, GREEN = "#ffffff", "#303640", "#3b78b5", "#e8873a", "#3f9e5a"
ICE, WATER, GROUND = "#dcedf7", "#1d3f66", "#e4e7ea"
# The background, then a colour for each channel.
_MINATAR = np.array(
    [
        list(bytes.fromhex(colour))
        for colour in (
            *("14171c", "4da3ff", "ff8a3d", "7d8794", "ffd84d", "5fd38d"),
            *("f25f7a", "b08cff", "59d9d9", "c9a27a", "f2f2f2"),
        )
    ],
    np.uint8,
)
# Pillow does not smooth edges, so shapes are drawn larger and then shrunk.
_OVERSAMPLING = 2


class Canvas:
    """A picture of the given width in pixels, drawn on in world units with y upwards."""

    def __init__(self, x: Point, y: Point, width: int = 320):
        self.left, self.top, self.scale = x[0], y[1], _OVERSAMPLING * width / (x[1] - x[0])
        height = round(width * (y[1] - y[0]) / (x[1] - x[0]))
        self._image = Image.new("RGB", (_OVERSAMPLING * width, _OVERSAMPLING * height), PAPER)
        self._pen = ImageDraw.Draw(self._image)

    def polygon(self, corners: Sequence[Point], colour: str) -> None:
        self._pen.polygon([self._pixel(corner) for corner in corners], colour)

    def box(self, centre: Point, width: float, height: float, colour: str) -> None:
        signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
        self.polygon([(centre[0] + x * width / 2, centre[1] + y * height / 2) for x, y in signs], colour)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        (x, y), size = self._pixel(centre), radius * self.scale
        self._pen.ellipse((x - size, y - size, x + size, y + size), colour)

    def rod(self, start: Point, end: Point, width: float, colour: str) -> None:
        self._pen.line([self._pixel(start), self._pixel(end)], colour, max(round(width * self.scale), 1))
        for tip in (start, end):
            self.disc(tip, width / 2, colour)

    def flag(self, foot: Point, height: float) -> None:
        x, top = foot[0], foot[1] + height
        self.polygon([(x, top), (x + 0.6 * height, top - 0.2 * height), (x, top - 0.4 * height)], GREEN)
        self.rod(foot, (x, top), height / 20, INK)

    def finish(self) -> Image.Image:
        return self._image.reduce(_OVERSAMPLING)

    def _pixel(self, point: Point) -> Point:
        return (point[0] - self.left) * self.scale, (self.top - point[1]) * self.scale


def cart_pole(env: Env, observation: np.ndarray) -> Image.Image:
    x, _, angle, _ = observation
    limit, length = float(env.params.x_threshold), 2 * float(env.params.length)
    canvas = Canvas((-limit - 0.4, limit + 0.4), (-0.5, length + 0.5), width=480)
    canvas.rod((-limit, -0.17), (limit, -0.17), 0.03, INK)
    canvas.box((x, 0), 0.55, 0.3, BLUE)
    canvas.rod((x, 0.1), (x + length * math.sin(angle), 0.1 + length * math.cos(angle)), 0.08, ORANGE)
    canvas.disc((x, 0.1), 0.03, INK)
    return canvas.finish()


def pendulum(env: Env, observation: np.ndarray) -> Image.Image:
    cos, sin, _ = observation
    canvas = Canvas((-1.3, 1.3), (-1.3, 1.3))
    canvas.rod((0, 0), (-sin, cos), 0.16, ORANGE)
    canvas.disc((0, 0), 0.04, INK)
    return canvas.finish()


def acrobot(env: Env, observation: np.ndarray) -> Image.Image:
    first, bend = (math.atan2(sin, cos) for cos, sin in observation[:4].reshape(2, 2))
    # The goal is defined on links of length 1, whatever their true lengths.
    elbow = math.sin(first), -math.cos(first)
    tip = elbow[0] + math.sin(first + bend), elbow[1] - math.cos(first + bend)
    canvas = Canvas((-2.3, 2.3), (-2.3, 2.3))
    canvas.rod((-2.3, 1), (2.3, 1), 0.03, GREEN)
    canvas.rod((0, 0), elbow, 0.18, BLUE)
    canvas.rod(elbow, tip, 0.18, ORANGE)
    for joint in ((0, 0), elbow):
        canvas.disc(joint, 0.05, INK)
    return canvas.finish()


def mountain_car(env: Env, observation: np.ndarray) -> Image.Image:
    def road(x: float, above: float = 0.0) -> Point:
        slope = math.atan(1.35 * math.cos(3 * x))
        return x - above * math.sin(slope), 0.45 * math.sin(3 * x) + above * math.cos(slope)

    left, right = float(env.params.min_position) - 0.15, float(env.params.max_position) + 0.15
    canvas, x = Canvas((left, right), (-0.55, 0.75), width=480), observation[0]
    canvas.polygon([(left, -1), *map(road, np.linspace(left, right, 80)), (right, -1)], GROUND)
    canvas.flag(road(float(env.params.goal_position)), 0.2)
    half = 0.05 / math.hypot(1, 1.35 * math.cos(3 * x))
    canvas.rod(road(x - half, 0.065), road(x + half, 0.065), 0.06, BLUE)
    for wheel in (x - half, x + half):
        canvas.disc(road(wheel, 0.024), 0.024, INK)
    return canvas.finish()


def lake(env: Env, observation: np.ndarray) -> Image.Image:
    tiles = np.asarray(env.unwrapped.desc)
    rows, columns = tiles.shape
    canvas = Canvas((-0.5, columns - 0.5), (0.5 - rows, 0.5))
    for (row, column), tile in np.ndenumerate(tiles):
        canvas.box((column, -row), 0.96, 0.96, ICE)
        if tile == frozen_lake.HOLE:
            canvas.disc((column, -row), 0.38, WATER)
        elif tile == frozen_lake.GOAL:
            canvas.flag((column - 0.15, -row - 0.35), 0.7)
    row, column = divmod(int(observation.argmax()), columns)
    canvas.disc((column, -row), 0.2, ORANGE)
    return canvas.finish()


def minatar(env: Env, observation: np.ndarray) -> Image.Image:
    # Where channels overlap the first shows, which keeps the player on top.
    present = observation > 0
    cells = Image.fromarray(_MINATAR[np.where(present.any(-1), present.argmax(-1) + 1, 0)])
    return cells.resize((320, 320), Image.Resampling.NEAREST)


# Each painter, and the shape of the raw observations that it reads.
_PAINTERS: dict[str, tuple[Callable[[Env, np.ndarray], Image.Image], tuple[int, ...]]] = {
    "CartPole-v1": (cart_pole, (4,)),
    "Pendulum-v1": (pendulum, (3,)),
    "Acrobot-v1": (acrobot, (6,)),
    "MountainCar-v0": (mountain_car, (2,)),
    "MountainCarContinuous-v0": (mountain_car, (2,)),
    "FrozenLake-misc": (lake, ()),
    "Asterix-MinAtar": (minatar, (10, 10, 4)),
    "Breakout-MinAtar": (minatar, (10, 10, 4)),
    "Freeway-MinAtar": (minatar, (10, 10, 7)),
    "Seaquest-MinAtar": (minatar, (10, 10, 10)),
    "SpaceInvaders-MinAtar": (minatar, (10, 10, 6)),
}
_FPS = {"CartPole-v1": 50, "Pendulum-v1": 20, "Acrobot-v1": 12.5, "FrozenLake-misc": 4}


def find_painter(env: Env) -> Callable[[np.ndarray], Image.Image]:
    """The function from an observation to a picture, or a `ConfigError` if there is none for `env`."""
    name = _own_name(env)
    advice = "In Python, pass draw=, a function from an observation to a picture."
    if name not in _PAINTERS:
        raise ConfigError(
            f"render draws classic control, FrozenLake and MinAtar, but not {env.name}. {advice}"
        )
    painter, shape = _PAINTERS[name]
    if getattr(env.observation_space.example(), "shape", None) != shape:
        raise ConfigError(f"This {name} has changed observations, so render cannot draw it. {advice}")
    return functools.partial(painter, env)


def natural_fps(env: Env) -> float:
    """A pace that the eye can follow, in the hundredths of a second that a GIF counts in."""
    if env.host and env.host.source.fps:
        return min(env.host.source.fps, 50)
    name = _own_name(env)
    return 12.5 if name.endswith("-MinAtar") else _FPS.get(name, 25)


def _own_name(env: Env) -> str:
    """The name that a wrapper or a subclass inherits."""
    return str(getattr(env.source, "name", env.name)).partition(" | ")[0]
