"""Gymnasium environments whose every observation says which episode and step it belongs to."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

LIMIT = 4
BONUS = 0.0


class Tally(gymnasium.Env):
    """It sees (a number drawn for the episode, steps taken), and each step pays that count.

    An episode terminates after the number of steps that was drawn, unless the limit comes first.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 9, (2,), np.float64), spaces.Box(2, 3, (1,))

    def __init__(self, fails_at=None, seconds=0.0, dies_outside=None):
        self.fails_at, self.seconds, self.dies_outside, self.steps = fails_at, seconds, dies_outside, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.has_ended = np.array([self.np_random.uniform(1, LIMIT + 3), 0]), False
        return self.seen, {"time": -1}

    def step(self, action):
        assert not self.has_ended and self.action_space.contains(action)
        self.steps += 1
        time.sleep(self.seconds)
        if self.steps == self.fails_at and self.dies_outside is None:
            raise LookupError("the motor jammed")
        if self.steps == self.fails_at and self.dies_outside != os.getpid():
            os._exit(7)
        # The same array each time, as many environments give.
        self.seen[1] += 1
        terminated, truncated = self.seen[1] == int(self.seen[0]), self.seen[1] == LIMIT
        self.has_ended = terminated or truncated
        info = {"time": self.seen[1], "label": "text"} | ({"end": {"won": True}} if terminated else {})
        return self.seen, self.seen[1] + BONUS, terminated, truncated, info

    def render(self):
        return np.full((8, 200, 3), 50 * self.seen[1], np.uint8) if self.render_mode == "rgb_array" else None


class Native(VectorEnv):
    """A vector environment of a user's own. Only where it must does it heed a reset_mask."""

    single_observation_space, single_action_space = Tally.observation_space, Tally.action_space

    def __init__(self, mode, num_envs=3):
        self.inner = gymnasium.vector.SyncVectorEnv([Tally] * num_envs, autoreset_mode=mode)
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(
            seed=seed, options=options if self.metadata["autoreset_mode"] == AutoresetMode.DISABLED else None
        )

    def step(self, actions):
        return self.inner.step(actions)


class Doors(gymnasium.Env):
    """One of three doors is shut, and the mask says which."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        {
            "pair": spaces.Tuple((spaces.Discrete(3), spaces.Box(0, 1, ()))),
            "action_mask": spaces.MultiBinary(3),
        }
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shut = int(self.np_random.integers(3))
        return {"pair": (self.shut, np.float32(0.5)), "action_mask": np.int8(np.arange(3) != self.shut)}, {}

    def step(self, action):
        assert type(action) is int and action != self.shut
        return self.reset()[0], np.ones(1), self.np_random.random() < 0.3, False, {}


def assert_is_tallys(observation, reward, terminated, truncated, final):
    """For one environment's consecutive steps."""
    ended = terminated | truncated
    np.testing.assert_array_equal(final, observation + np.array([[0, 1]]))
    np.testing.assert_array_equal(reward, final[:, 1])
    np.testing.assert_array_equal(terminated, final[:, 1] == final[:, 0].astype(int))
    np.testing.assert_array_equal(truncated, final[:, 1] == LIMIT)
    np.testing.assert_array_equal(observation[1:][~ended[:-1]], final[:-1][~ended[:-1]])
    starts = observation[1:][ended[:-1]]
    assert not starts[:, 1].any() and len(set(starts[:, 0])) == len(starts) > 1
