import math

import gymnax
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper
from PIL import Image, ImageColor, ImageSequence

import jaxrl
from jaxrl.envs import Box, Discrete
from jaxrl.envs.make import make_env
from jaxrl.networks import MLP, CategoricalHead, RecurrentActorCritic
from jaxrl.reports import frames
from tests.reports.common import lake_walker, linear_policy, random_policy
from tests.toys import Clock

DRY = {"env_kwargs": {"is_slippery": False}}


def read(path):
    with Image.open(path) as gif:
        return [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]


def centre_of(colour, image):
    """Where a colour is, from (0, 0) at the top left to (1, 1)."""
    rows, columns = np.nonzero(np.abs(np.array(image, int) - ImageColor.getrgb(colour)).max(-1) < 16)
    return np.array([columns.mean() / image.width, rows.mean() / image.height])


def test_a_video_shows_each_step_and_ends_at_the_goal_not_at_a_new_start(tmp_path):
    video = jaxrl.render(lake_walker(), "FrozenLake-misc", tmp_path / "new" / "lake.gif", **DRY)
    assert video[1:] == (6, 1.0, True)
    boards = [image.crop((0, image.height - image.width, *image.size)) for image in read(video.path)]
    tiles = [int(np.floor(4 * centre_of(frames.ORANGE, board)) @ [1, 4]) for board in boards]
    assert tiles == [0, 4, 8, 9, 13, 14, 15]


def test_own_drawings_of_a_recurrent_policy_cut_off_early(tmp_path):
    policy = random_policy(
        RecurrentActorCritic(MLP(()), CategoricalHead(3), gru_size=2), Box((2,)), Discrete(3)
    )
    video = jaxrl.render(
        policy,
        Clock(),
        tmp_path / "clock.gif",
        greedy=False,
        max_steps=2,
        fps=10,
        draw=lambda observation: np.full((4, 4), 96 * observation[0], np.uint8),
    )
    assert (video.steps, video.finished) == (2, False)
    assert [image.getpixel((100, 100))[0] for image in read(video.path)] == [0, 96, 192]
    with Image.open(video.path) as gif:
        assert gif.info["duration"] == 100


@pytest.mark.parametrize(
    ("name", "observation", "colour", "expected"),
    [
        # The track spans 5.6 by 2, and the pole's middle is 0.6 above the cart.
        ("CartPole-v1", [1.4, 0, 0, 0], frames.ORANGE, (0.75, 0.45)),
        ("CartPole-v1", [0, 0, math.pi / 6, 0], frames.ORANGE, (0.5 + 0.25 / 5.6, 0.48)),
        ("Pendulum-v1", [1, 0, 0], frames.ORANGE, (0.5, 0.5 - 0.5 / 2.6)),
        ("Pendulum-v1", [0, 1, 0], frames.ORANGE, (0.5 - 0.5 / 2.6, 0.5)),
        ("Acrobot-v1", [1, 0, 1, 0, 0, 0], frames.ORANGE, (0.5, 0.5 + 1.5 / 4.6)),
        ("Acrobot-v1", [0, 1, 0, 1, 0, 0], frames.ORANGE, (0.5 + 1 / 4.6, 0.5 - 0.5 / 4.6)),
        # The valley's floor and the hill's top, in a picture from -1.35 to 0.75 and from -0.55 to 0.75.
        ("MountainCar-v0", [-math.pi / 6, 0], frames.BLUE, (0.39, 0.87)),
        ("MountainCarContinuous-v0", [math.pi / 6, 0], frames.BLUE, (0.89, 0.18)),
    ],
)
def test_things_are_drawn_where_they_are(name, observation, colour, expected):
    image = frames.find_painter(make_env(name))(np.float32(observation))
    np.testing.assert_allclose(centre_of(colour, image), expected, atol=0.02)


@pytest.mark.parametrize("name", [name for name in gymnax.registered_envs if "MinAtar" in name])
def test_each_minatar_channel_has_its_own_colour(name):
    source, params = gymnax.make(name)
    shape = source.observation_space(params).shape
    painter, expected_shape = frames._PAINTERS[name]
    assert shape == expected_shape
    observation = np.zeros(shape, np.uint8)
    observation[2, range(shape[2]), range(shape[2])] = 1
    cells = np.array(painter(None, observation))[16::32, 16::32]
    assert len(np.unique([*cells[2, : shape[2]], cells[0, 0]], axis=0)) == shape[2] + 1
    assert (np.delete(cells, 2, axis=0) == cells[0, 0]).all()


def test_what_cannot_be_drawn_is_refused_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "old.gif").write_text("old")
    clock, lake = (linear_policy(np.zeros((2, 3))), Clock(), path), (lake_walker(), "FrozenLake-misc")
    flat = FlattenObservationWrapper(gymnax.make("Breakout-MinAtar")[0])
    for arguments, options, complaint in [
        (clock, {}, "pass draw="),
        (clock, {"draw": "circle"}, "must be a function"),
        (clock, {"draw": lambda observation: observation}, "float32 of shape"),
        ((linear_policy(np.zeros((400, 3))), flat, path), {}, "changed observations"),
        ((lake[0], *clock[1:]), {}, "The policy maps"),
        ((print, *clock[1:]), {}, "Expected a Policy"),
        ((*lake, tmp_path / "a.mp4"), {}, r"end in \.gif"),
        ((*lake, path), {"max_steps": 0}, "max_steps"),
    ]:
        with pytest.raises(jaxrl.ConfigError, match=complaint):
            jaxrl.render(*arguments, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
