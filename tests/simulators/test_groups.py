import contextlib
import functools
import os

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from jaxrl import ConfigError
from jaxrl.simulators import groups, registries, workers
from jaxrl.simulators.sources import source_of
from tests.simulators import worlds
from tests.simulators.worlds import Native, Tally, assert_is_tallys

pytestmark = pytest.mark.filterwarnings("ignore:.*takes a whole copy")
ROWS = 6
KINDS = {
    "bare": lambda mode: SyncVectorEnv([Tally] * 3, autoreset_mode=mode),
    "wrapped": lambda mode: VectorWrapper(SyncVectorEnv([Tally] * 3, autoreset_mode=mode)),
    "async": lambda mode: VectorWrapper(AsyncVectorEnv([Tally] * 3, context="fork", autoreset_mode=mode)),
    "native": Native,
}


def play(group, steps=40, rows=range(ROWS), names=("time", "end.won")):
    """(observation, numbers, final observation), each `[rows, steps, ...]`."""
    rows, records = list(rows), []
    with contextlib.closing(group):
        observation = group.start(range(0, 10 * ROWS, 10))[0][rows]
        for _ in range(steps):
            numbers, final = group.step(rows, [np.full((len(rows), 1), 2.5, np.float32)], names)
            records.append((observation, numbers, final))
            observation, ended = final.copy(), np.flatnonzero(numbers[:, 1:3].any(1))
            if len(ended):
                observation[ended] = group.restart([rows[place] for place in ended])[0]
    return [np.stack(column, 1) for column in zip(*records, strict=True)]


def children():
    return {child.pid for child in psutil.Process().children() if child.status() != "zombie"}


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    before = children()
    yield
    assert children() == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("rows", [range(ROWS), [1, 5]], ids=["all", "some"])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", KINDS)
def test_every_mode_gives_true_final_observations_and_no_dummy_step(kind, mode, rows):
    with contextlib.closing(KINDS[kind](mode)) as env:
        played = play(source_of(env).open(ROWS), rows=rows)
    for observation, numbers, final in zip(*played, strict=True):
        reward, terminated, truncated, time, won = numbers.T
        assert_is_tallys(observation, reward, terminated != 0, truncated != 0, final)
        np.testing.assert_array_equal([time, won], [reward, terminated])


def test_gymnasiums_own_vectorised_cartpole_never_resets_a_row_whose_episode_goes_on():
    group = source_of(gymnasium.make_vec("CartPole-v1", 2)).open(2)
    seen, lengths = group.start([0, 1])[0], np.zeros(2)
    for _ in range(60):
        numbers, final = group.step([0, 1], [np.array([0, lengths[1] % 2])], ())
        # Euler's step for the cart.
        np.testing.assert_allclose(final[:, 0], seen[:, 0] + 0.02 * seen[:, 1], atol=1e-6)
        assert numbers[:, 0].tolist() == [1, 1]
        seen, lengths = final, lengths + 1
        if ended := np.flatnonzero(numbers[:, 1]).tolist():
            seen[ended] = group.restart(ended)[0]


def test_workers_give_the_same_steps(two_cores):
    spread = workers.Spreader([functools.partial(Tally, seconds=3e-4)]).open(ROWS)
    assert isinstance(spread, workers.Spread)
    np.testing.assert_equal(play(spread), play(groups.Singles([Tally], range(ROWS))))


def test_an_environment_that_would_differ_in_a_worker_stays_here(two_cores, monkeypatch):
    monkeypatch.setattr(worlds, "BONUS", 100.0)
    _, numbers, _ = play(workers.Spreader([functools.partial(Tally, seconds=3e-4)]).open(ROWS), 3)
    assert numbers[..., 0].min() > 100


def test_a_workers_error_keeps_its_type_and_its_traceback(two_cores):
    group = workers.Spreader([functools.partial(Tally, 20, 3e-4)]).open(ROWS)
    with pytest.raises(LookupError, match=r"(?s)jammed.*In a worker.*worlds\.py.*in step"):
        play(group, rows=[5])


def test_a_worker_that_dies_is_an_error(two_cores):
    with pytest.raises(RuntimeError, match=r"died \(exit code 7\)"):
        play(workers.Spreader([functools.partial(Tally, 20, 3e-4, os.getpid())]).open(ROWS))


class Rebuilt(Tally, gymnasium.utils.EzPickle):
    def __init__(self):
        Tally.__init__(self, seconds=3e-4)
        gymnasium.utils.EzPickle.__init__(self)
        self.handle = (x for x in ())


@pytest.mark.parametrize("row", [0, 5], ids=["here", "in a worker"])
def test_a_copy_keeps_what_was_changed_after_the_constructor(row, two_cores):
    env = gymnasium.Wrapper(Rebuilt())
    env.unwrapped.fails_at = 20
    group = source_of(env).open(ROWS)
    assert isinstance(group, workers.Spread)
    with pytest.raises(LookupError):
        play(group, rows=[row])
    assert env.unwrapped.steps == 0


def test_a_generator_of_an_environments_own_follows_the_seed():
    class Own(Tally):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int(self.rng.integers(2**30)))

    (env := Own()).rng = np.random.default_rng()
    first, again = (source_of(env).open(3).start([1, 2, 1])[0][:, 0].tolist() for _ in range(2))
    assert first == again and first[0] == first[2] != first[1]


@pytest.mark.parametrize("change", [lambda x: x / 255, np.transpose])
def test_an_observation_that_would_be_garbled_is_refused(change):
    space, frame = gymnasium.spaces.Box(0, 255, (2, 3), np.uint8), np.ones((2, 3), np.uint8)
    env = gymnasium.wrappers.TransformObservation(Tally(), lambda _: change(frame), space)
    with pytest.raises(ConfigError, match="must change observation_space too"):
        source_of(env).open(1).start([0])


def test_final_observations_under_their_earlier_name():
    class Earlier(Native):
        def step(self, actions):
            *outcome, info = super().step(actions)
            return *outcome, {"final_observation": info["final_obs"]} if "final_obs" in info else {}

    for seen, numbers, final in zip(
        *play(source_of(Earlier(AutoresetMode.SAME_STEP)).open(ROWS)), strict=True
    ):
        assert_is_tallys(seen, numbers[:, 0], *(numbers.T[1:3] != 0), final)


def test_what_would_be_silently_wrong_is_refused():
    with pytest.raises(ConfigError, match="normalize_observations=True"):
        source_of(gymnasium.wrappers.NormalizeObservation(Tally()))
    with pytest.raises(ConfigError, match="normalize_rewards=True"):
        source_of(VectorWrapper(SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeReward(Tally())])))
    env = Tally()
    with pytest.raises(ConfigError, match="reading the original"):
        source_of(gymnasium.wrappers.TransformReward(env, lambda _: env.steps))
    with pytest.raises(ConfigError, match="same environment twice"):
        source_of(env, lambda: env).open(2)
    env.handle = (x for x in ())
    with pytest.raises(ConfigError, match=r"cannot be copied.*function that makes one"):
        source_of(env)


def test_a_name_cannot_point_envpool_at_a_program():
    with pytest.raises(ConfigError, match="vzd_path"):
        registries.envpool_source("D1Basic-v1", {"vzd_path": "program"})


def test_envpool_restarts_with_no_dummy_step_and_keeps_rows_apart():
    pytest.importorskip("envpool")
    source = registries.envpool_source("Pendulum-v1", {"max_episode_steps": 3})[0]
    seen, numbers, final = play(source.open(ROWS), 9, names=("elapsed_step", "env_id"), rows=[1, 4])
    assert numbers[0, :, 1:4].T.tolist() == [[0] * 9, [0, 0, 1] * 3, [1, 2, 3] * 3]
    assert numbers[:, 0, 4].tolist() == [1, 4]
    # The new speed follows from the old angle and speed, and the largest torque.
    speed = np.clip(seen[..., 2] + 0.05 * (15 * seen[..., 1] + 3 * 2), -8, 8)
    np.testing.assert_allclose(final[..., 2], speed, atol=1e-4)
    np.testing.assert_array_equal(play(source.open(ROWS), 9, names=())[0][[1, 4]], seen)
