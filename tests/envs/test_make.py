import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.envs.make import make_env
from tests.toys import Clock, ClockParams


class Branching(Clock):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action if action > 0 else -action, params)


class NoFinal(Clock):
    def step(self, *arguments):
        return *self.step_env(*arguments)[:4], False, {}


def test_overrides_and_whole_parameters_agree():
    by_name = make_env(Clock(), {"offset": "2.5", "max_steps_in_episode": 1e3})
    whole = make_env(Clock(), ClockParams(offset=2.5, max_steps_in_episode=1000))
    assert by_name.params == whole.params
    assert type(by_name.params.max_steps_in_episode) is int


def test_a_named_environment_can_be_rebuilt_from_its_arguments():
    env = make_env(
        make_env("DeepSea-bsuite", {"deterministic": False}, {"size": 3}), {"unscaled_move_cost": 1}
    )
    assert env.observation_space.shape == (3, 3)
    overrides = {"deterministic": False, "unscaled_move_cost": 1}
    assert env.arguments == {"env_kwargs": {"size": 3}, "env_params": overrides}
    assert make_env(env.name, **env.arguments).params == env.params
    assert make_env(env) is env
    assert make_env(Clock()).arguments is None


def test_a_module_gives_a_class_or_a_function_that_also_returns_parameters():
    assert make_env("tests.toys:Clock", env_kwargs={"continuous": True}).action_space.shape == (1,)
    env = make_env("gymnax:make", {"g": 3}, {"env_id": "Pendulum-v1"})
    assert (env.name, env.params.g, env.arguments["env_params"]) == ("gymnax:make", 3, {"g": 3})


def test_an_array_parameter_takes_a_list():
    torques = make_env("Acrobot-v1", {"available_torque": [-2, 0, 2]}).params.available_torque
    assert (torques.tolist(), torques.dtype) == ([-2, 0, 2], np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cartpole-v0"], "Did you mean 'CartPole-v1'"),
        ([Clock], "a name, or an environment"),
        ([Clock(), None, {"size": 3}], "env_kwargs needs an environment's name"),
        (["CartPole-v1", None, {"size": 3}], "cannot be built with"),
        (["CartPole-v1", {"gravty": 1}], "Did you mean 'gravity'"),
        (["CartPole-v1", {"gravity": "high"}], "gravity must be a finite number"),
        (["CartPole-v1", {"max_steps_in_episode": 0}], "at least 1"),
        (["CartPole-v1", ClockParams()], "own parameters"),
        (["Acrobot-v1", {"available_torque": [1, 2]}], r"shape \(3,\)"),
        (["Acrobot-v1", {"available_torque": ["a", "b", "c"]}], r"shape \(3,\)"),
        ([Branching()], r"Branching cannot be traced: Python branches .* test_make.py, line \d+: return"),
        ([NoFinal()], "terminated, truncated, info"),
        (["CartPole-v1", None, 3], "env_kwargs must be a dict"),
        (["CartPole-v1", None, 0], "env_kwargs must be a dict"),
        (["no_such_module:Maze"], "No module named 'no_such_module'"),
        (["tests.toys:Maze"], "no attribute 'Maze'"),
        (["tests/toys.py:Clock"], "Name a module, not a file"),
        (["tests.toys:ClockParams"], "must make, an environment"),
        (["tests.toys:Clock", None, {"size": 3}], "cannot be built with {'size': 3}"),
        (["barx/ant"], "Did you mean 'brax'"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        make_env(*arguments)
