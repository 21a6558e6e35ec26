import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

from jaxrl import ConfigError
from jaxrl.envs.check import check_env
from tests.envs.worlds import Doors, Old
from tests.toys import Clock

FIELDS = "observation", "state", "reward", "terminated"


def spoiled(base=Clock, **changes):
    """An environment whose `step_env` has results replaced by functions of its new state."""

    class Spoiled(base):
        def step_env(self, *arguments):
            result = dict(zip(FIELDS, super().step_env(*arguments), strict=False))
            return *(
                result | {name: change(result["state"]) for name, change in changes.items()}
            ).values(), {}

    return Spoiled()


def complaint(env, **options):
    with pytest.raises(ConfigError, match="is not ready to train on") as raised:
        check_env(env, **options)
    return str(raised.value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env", ["CartPole-v1", Doors((3, 4)), Old()], ids=["named", "masked", "old"])
def test_a_sound_environment_passes_in_silence(env):
    assert check_env(env) is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"observation": lambda s: jnp.zeros(3)}, "shape (3,), but its space has shape (2,). Reshape"),
        ({"observation": lambda s: jnp.zeros(2, int)}, "dtype int32, but its space has float32. Use .astype"),
        ({"observation": lambda s: {"x": s.tag}}, "is a dict, but its space has shape (2,)"),
        ({"state": lambda s: s.replace(time=s.time / 1)}, "state.time changes dtype"),
        ({"state": lambda s: s.replace(tag=s.tag[None])}, "state.tag changes shape"),
        ({"state": lambda s: (s.time, s.tag)}, "every field from the start"),
        ({"reward": lambda s: jnp.zeros(2)}, "reward must be one number"),
        ({"reward": lambda s: 1.0 if s.tag > 0.5 else 0.0}, "jnp.where"),
        ({"reward": lambda s: np.sin(s.tag)}, "Use jax.numpy"),
        ({"reward": lambda s: float(s.tag)}, "See test_check.py, line"),
        ({"reward": lambda s: s.tag + np.random.default_rng().random()}, "from the key with jax.random"),
    ],
)
def test_tracing_finds_a_mistake_and_says_how_to_mend_it(changes, words):
    assert words in complaint(spoiled(**changes))


def test_playing_finds_every_mistake_at_once():
    class Stuck(Doors):
        def observation_space(self, params):
            return spaces.Dict(
                {
                    "action_mask": spaces.Box(0, 1, (4,), bool),
                    "room": spaces.Discrete(5),
                    "x": spaces.Box(0, 9, ()),
                }
            )

        def get_obs(self, state, params):
            return {
                "action_mask": jnp.full(4, state.time != 6),
                "room": state.time,
                "x": jnp.log(8.5 - state.time),
            }

        def is_truncated(self, state, params):
            return False

    with pytest.warns(UserWarning, match=r"observation\['x'\] leaves its space's bounds after 8 steps"):
        text = complaint(spoiled(Stuck, reward=lambda state: 1 / (state.time - 2)))
    for words in (
        "reward is not finite after 2 steps",
        "observation['room'] is outside Discrete(n=5) after 5 steps",
        "action_mask allows no action after 6 steps",
        "observation['x'] is not finite after 9 steps",
        "never ends at its time limit of 3",
    ):
        assert words in text
    assert text.count("\n- ") == 5


def test_an_episode_that_outlasts_max_steps_is_reported():
    text = complaint(Clock(), env_params={"max_steps_in_episode": 10**9, "ends_at": 10**9}, max_steps=50)
    assert "still going after 50 steps" in text


def test_a_step_that_never_restarts_is_reported():
    class NoReset(Old):
        step = step_env = Old.step_env

    assert "stays ended" in complaint(NoReset())


def test_a_time_limit_written_into_terminated_is_a_warning():
    with pytest.warns(UserWarning, match="leave the time limit out of terminated"):
        check_env(spoiled(terminated=lambda state: state.time >= 3))
