"""No default changes the task. Each problem here is tiny, and its best policy is known."""

import distrax
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import CartPole, environment, spaces
from gymnax.wrappers.purerl import LogWrapper
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl import ops
from jaxrl.collectors.rollout import Rollout, normalize_rollout
from jaxrl.envs.bounds import Bounds, SoftBounds
from jaxrl.learners.scales import start_scale
from jaxrl.networks import CNN, SquashedGaussian
from tests.toys import Clock, assert_close, random_params
from tests.training.common import SMALL, assert_identical, train


class Bandit(environment.Environment):
    """One step, which pays `reward(key, action)`."""

    def __init__(self, reward, actions=None):
        self.reward, self.actions = reward, actions or spaces.Discrete(2)

    def action_space(self, params):
        return self.actions

    def observation_space(self, params):
        return spaces.Box(0, 0, (1,))

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(0)

    def step_env(self, key, state, action, params):
        return jnp.zeros(1), environment.EnvState(1), self.reward(key, action), True, {}


def actions_of(run):
    return np.array([run.policy(member)([0.0]) for member in range(len(run.members))]).ravel()


@pytest.mark.parametrize("name", ["ppo", "a2c", "trpo", "pqn"])
@pytest.mark.slow
@pytest.mark.usefixtures("optimized")
def test_a_gamble_is_taken_only_if_it_pays(name):
    """Action 1 pays 1, but once in 2,000 steps it loses: 5,000, or only 500."""

    class Gamble(Bandit):
        default_params = Clock().default_params

        def step_env(self, key, state, action, params):
            reward = action * jnp.where(jax.random.uniform(key) < 5e-4, params.offset, 1.0)
            return jnp.zeros(1), environment.EnvState(1), reward, True, {}

    algo = getattr(jaxrl, name)(Gamble(None), hidden_sizes=(4,))
    run = train(algo, None, seeds=3, sweep={"offset": [-5000, -500]})
    assert actions_of(run).tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_updates_after_a_rare_loss_stay_small_for_scale_steps(name):
    learner = getattr(jaxrl.learners, name)(jaxrl.envs.Box((1,)), jaxrl.envs.Discrete(2), hidden_sizes=())
    actions, ends = np.arange(64).reshape(8, 8) % 2, np.ones((8, 8), bool)

    def step(state, loss):
        rewards = jnp.float32(actions).at[0, 1].add(loss)
        return learner.update(
            state, Rollout(jnp.zeros((8, 8, 1)), actions, rewards, ends, ~ends, jnp.zeros((8, 8, 1)))
        )

    def last_gain(scale_steps):
        state = learner.init(jax.random.key(0), scale_steps=scale_steps)
        metrics = jax.lax.scan(step, state, jnp.float32([0, -5000, 0, 0, 0, 0]))[1]
        return jnp.abs(metrics["policy_loss" if name == "ppo" else "kl"][-1])

    brief, lasting = jax.jit(jax.vmap(last_gain))(jnp.float32([64, 6400]))
    assert brief > 20 * lasting


def test_only_a_scale_that_stands_out_is_remembered_and_not_for_ever():
    def remembered(scales):
        scale, found = start_scale(50_000), []
        for update, own in enumerate(scales):
            scale = scale.add(jnp.float32(own), ops.Counter.of(10 * update), 30.0)
            found.append(float(scale.remembered))
        return found

    assert remembered([64, 32, 16, 8, 4, 2]) == [0] * 6
    assert remembered([1, 50, 1, 1, 1, 1, 1]) == [0, 50, 50, 50, 50, 50, 0]
    assert remembered([50, 1]) == [0, 50]


@pytest.mark.parametrize(("low", "high", "best"), [(5, np.inf, 7), (-100, -5, -7)])
@pytest.mark.parametrize("name", ["ppo", "a2c", "trpo", "cem"])
@pytest.mark.slow
@pytest.mark.usefixtures("optimized")
def test_the_best_action_is_found_near_a_bound(name, low, high, best):
    env = Bandit(lambda key, action: -((action[0] - best) ** 2), spaces.Box(low, high, (1,)))
    options = {"num_envs": 256} if name == "cem" else {"hidden_sizes": (32, 32)}
    assert actions_of(train(getattr(jaxrl, name)(env, **options), None)) == pytest.approx(best, abs=0.5)


@given(st.sampled_from([(2, 6), (5, np.inf), (-100, np.inf), (-np.inf, -3), (-np.inf, np.inf)]))
def test_soft_bounds_keep_actions_apart_and_inside(sides):
    placed = np.array(SoftBounds(*jnp.float32(sides)).place(jnp.linspace(-4, 4, 81)))
    assert (np.diff(placed) > 0).all() and sides[0] < placed.min() and placed.max() < sides[1]


def test_soft_bounds_leave_the_middle_and_far_sides_alone():
    actions = jnp.float32([-0.5, 0, 0.3])
    assert_close(SoftBounds(2.0, 6.0).place(actions), np.array([3, 4, 4.6]))
    assert_close(SoftBounds(-100.0, np.inf).place(actions), actions)
    assert_close(SoftBounds(2.0, 6.0).place(jnp.float32(1.0)), 6 - np.exp(-1))


def test_a_box_of_integers_gets_each_of_them_equally_often():
    space = jaxrl.sac(Bandit(lambda key, action: 0.0, spaces.Box(0, 5, (1,), jnp.int32))).env.action_space
    actions = jax.vmap(lambda x: space.decode(x, Bounds(0.0, 5.0)))(jnp.linspace(-0.999, 0.999, 600))
    assert actions.dtype == jnp.int32 and np.bincount(actions.ravel()).tolist() == [100] * 6


def test_a_policy_on_integers_learns_them_and_its_file_keeps_them(tmp_path):
    env = Bandit(lambda key, action: jnp.float32([0, 1, 2, 3, 9, 0])[action[0]], spaces.Box(0, 5, (1,), int))
    train(jaxrl.ppo(env, hidden_sizes=(8,)), 100_000).policy().save(tmp_path / "policy.npz")
    action = jaxrl.load_policy(tmp_path / "policy.npz")([0.0])
    assert (action.tolist(), action.dtype) == ([4], jnp.int32)


@pytest.mark.parametrize(("mean", "variance", "scale"), [(0, 1e-4, 0.01), (5, 0, 0.5)])
def test_rewards_are_only_scaled(mean, variance, scale):
    policy = jaxrl.Policy(None, None, None, None, None, None)
    raw, moments = Rollout(*[jnp.float32([1, 2, -5000])] * 6), ops.Moments(mean, variance, 100)
    assert_close(normalize_rollout(raw, policy, moments).reward, raw.reward / scale, rtol=1e-4)


def test_rare_observations_stay_apart_in_a_saved_policy(tmp_path):
    algo = jaxrl.ppo(Clock(), **SMALL)
    policy = algo.policy(jax.jit(algo.init)(jax.random.key(0)))
    policy.replace(normalizer=ops.Moments(jnp.zeros(2), jnp.full(2, 1e-4), 1.0)).save(tmp_path / "p.npz")
    seen = jaxrl.load_policy(tmp_path / "p.npz").normalize(jnp.float32([1, 2]))
    assert_close(seen, 50 + 50 * np.log([2, 4]), rtol=1e-4)


class Own(nn.Module):
    squashed: bool

    @nn.compact
    def __call__(self, observation):
        gaussian = distrax.MultivariateNormalDiag(nn.Dense(1)(observation), jnp.ones(1))
        return SquashedGaussian(gaussian) if self.squashed else gaussian, nn.Dense(1)(observation)


def test_replacing_one_part_changes_that_part_alone():
    plain = jaxrl.ppo(Clock(continuous=True), **SMALL)
    same = plain.rebuild(loss=lambda *given: jaxrl.learners.ppo_loss(*given))
    assert_identical(train(same).state, train(plain).state)
    for recipe in jaxrl.ppo, jaxrl.a2c, jaxrl.trpo:
        own = recipe(Clock(continuous=True), network=Own(False))
        assert own.settings.items() <= recipe(Clock(continuous=True)).settings.items()


def test_a_network_that_bounds_its_own_actions_is_not_bent_again():
    assert not jaxrl.cem(Clock(continuous=True), network=Own(True), search="parameters").settings[
        "soft_bounds"
    ]


def test_a_preset_belongs_to_the_environment_that_it_was_tuned_on():
    class Heavier(CartPole):
        pass

    stock, tuned = gymnax.make("CartPole-v1")[0], jaxrl.ppo("CartPole-v1")
    assert jaxrl.ppo(stock).settings == tuned.settings
    for source in Heavier(), LogWrapper(stock):
        algo = jaxrl.ppo(source)
        assert algo.settings == tuned.rebuild(preset=False).settings != tuned.settings
        assert algo.default_steps == 500_000


@pytest.mark.parametrize("shape", [(12, 12, 3), (6, 7, 2), (4, 4, 16)])
def test_an_image_is_the_same_with_its_channels_first(shape):
    network, image = CNN((2,), (3,)), np.random.default_rng(0).normal(size=shape).astype(np.float32)
    params = random_params(jax.eval_shape(network.init, jax.random.key(0), image))
    expected = network.clone(channel_axis="last").apply(params, image)
    assert expected.any()
    assert_close(network.apply(params, image), expected)
    assert_close(network.apply(params, np.moveaxis(image, -1, 0)), expected)


def test_a_parameter_that_is_never_read_is_refused_however_it_is_set():
    algo = jaxrl.ppo("CartPole-v1", **SMALL)
    policy = algo.policy(jax.eval_shape(algo.init, jax.random.key(0)))
    for attempt in (
        lambda: jaxrl.dqn("CartPole-v1", env_params={"masscart": 2}),
        lambda: jaxrl.ppo(LogWrapper(CartPole()), env_params=CartPole().default_params.replace(masscart=2.0)),
        lambda: train(algo, sweep={"masscart": [1, 2]}),
        lambda: algo.init(jax.random.key(0), env_params={"masscart": 2}),
        lambda: jaxrl.evaluate(policy, "CartPole-v1", env_params={"masscart": 2}),
    ):
        with pytest.raises(jaxrl.ConfigError, match=r"masscart has no effect.*total_mass"):
            attempt()
    assert jaxrl.ppo(Clock()).env.unread == {"low", "high"}
    assert not jaxrl.ppo(Clock(continuous=True)).env.unread
