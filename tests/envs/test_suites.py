import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl import ConfigError
from jaxrl.envs import Box
from jaxrl.envs.make import make_env
from jaxrl.envs.suites import Simulation
from jaxrl.networks import MLP, Actor, GaussianHead
from tests.envs.worlds import play
from tests.reports.common import random_policy
from tests.toys import assert_close


@struct.dataclass
class State:
    obs: dict
    reward: float
    done: float


@struct.dataclass
class Model:
    gear: float = 1.0
    size: float = 1.0


class Slider:
    """Has the interface that Brax and Playground share. It starts below 0.1 and ends past 2."""

    action_size = 1
    _mjx_model = Model()

    def reset(self, rng):
        position = jax.random.uniform(rng, (1,)) / 10
        return State({"state": position, "privileged_state": jnp.zeros(5)}, 0.0, 0.0)

    def step(self, state, action):
        state.obs["state"] += action * self._mjx_model.gear
        return State(state.obs, 1.0, jnp.float32(state.obs["state"][0] > 2))


def test_each_of_a_batch_restarts_afresh_when_its_own_episode_ends():
    env = make_env(Simulation(Slider(), max_steps_in_episode=3, action_repeat=2, privileged=False))

    def step(state, randomness):
        actions = jnp.array([[0.1], [0.75]])
        result = jax.vmap(env.step, (0, 0, 0, None, None))(
            randomness, state, actions, env.params, env.bounds()
        )
        return result.state, result

    def run(key):
        first, state = jax.vmap(env.reset, (0, None))(jax.random.split(key), env.params)
        return first, jax.lax.scan(step, state, env.draw(jax.random.fold_in(key, 9), env.params, (6, 2)))[1]

    first, steps = jax.device_get(jax.jit(run)(jax.random.key(0)))
    assert steps.truncated.T.tolist() == [[0, 0, 1] * 2, [0] * 6]
    assert steps.terminated.T.tolist() == [[0] * 6, [0, 1] * 3]
    assert steps.reward.T.tolist() == [[2] * 6, [2, 1] * 3]
    before = np.concatenate([first[None], steps.observation[:-1]])
    assert_close((steps.final_observation - before)[..., 0], np.tile([0.2, 1.5], (6, 1)))
    starts = steps.observation[steps.terminated | steps.truncated, 0]
    assert len(set(starts)) == 5 and starts.max() < 0.1


def test_a_randomizer_of_models_draws_one_for_each_episode():
    def randomizer(model, keys):
        return model.replace(gear=jax.vmap(jax.random.uniform)(keys)), Model(0, None)

    env = make_env(jaxrl.wrappers.randomize(Simulation(Slider(), 2), model=randomizer))
    assert env.observation_space.hidden == ("privileged_state",)
    steps = play(env, np.ones((41, 1), np.float32) / 2)[1]
    gears = 2 * (steps.final_observation[1:, -1] - steps.observation[:-1, -1])[1:39].reshape(-1, 2)
    assert_close(gears[:, 0], gears[:, 1], atol=1e-5)
    assert len(set(gears[:, 0])) == 19 and gears.std() > 0.2


def test_a_policy_from_before_the_privileged_entry_still_plays():
    policy = random_policy(Actor(MLP(()), GaussianHead(1)), Box((1,)), Box((1,)))
    returns = (jaxrl.evaluate(policy, Simulation(Slider(), 9, privileged=x), 2) for x in (True, False))
    assert_close(*returns)


@pytest.mark.parametrize(("extra", "module"), [("brax", "brax.envs"), ("playground", "mujoco_playground")])
def test_a_missing_extra_gives_the_install_command(extra, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf'pip install "\.\[{extra}\]"'):
        make_env(f"{extra}/task")


@pytest.mark.parametrize(
    ("module", "name"),
    [("brax", "brax/inverted_pendulum"), ("mujoco_playground", "playground/CartpoleBalance")],
)
@jax.numpy_rank_promotion("allow")
def test_the_real_simulators_give_fresh_starts_and_their_own_final_observations(module, name):
    pytest.importorskip(module)
    env, actions = make_env(name, {"max_steps_in_episode": 2}), np.full((40, 1), 0.1, np.float32)
    states, steps = play(env, actions)
    assert steps.truncated.tolist() == [False, True] * 20
    assert len({start.tobytes() for start in steps.observation[1::2]}) == 20
    own = jax.jit(jax.vmap(env.source.simulator.step))(states.simulator, actions)
    assert_close((steps.final_observation, steps.reward), (own.obs, own.reward), atol=1e-5)
    with pytest.raises(ConfigError, match="Did you mean"):
        make_env(name[:-1])


def test_braxs_swimmer_can_be_traced():
    pytest.importorskip("brax")
    with jax.numpy_rank_promotion("allow"):
        assert make_env("brax/swimmer").observation_space.shape == (8,)
