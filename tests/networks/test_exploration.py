"""Exploration as environments meet it, and the distributions behind it."""

import functools

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxrl
from jaxrl.collectors.rollout import run_envs
from jaxrl.networks import SquashedGaussian, StateDependentGaussian
from jaxrl.networks.distributions import EpsilonGreedy
from jaxrl.networks.exploration import draw_noise, sample_with
from tests.toys import Clock, assert_close

LOW, HIGH = np.float32([[2, -30], [4, -10]])


class Still(Clock):
    """One fixed observation, and actions with half-ranges of 1 and 10."""

    def action_space(self, params):
        return spaces.Box(LOW, HIGH, (2,))

    def get_obs(self, state, params):
        return jnp.ones(2)


def explore(recipe, *, steps, calls=1, limit=1000, **options):
    """Actions on the network's scale from an untrained policy, `[calls * steps, num_envs, 2]`, and it."""
    algo = recipe(Still(), env_params={"max_steps_in_episode": limit}, hidden_sizes=(8,), **options)

    @jax.jit
    def run(key):
        state = algo.init(key)
        policy = algo.policy(state)
        _, raw = jax.lax.scan(
            lambda s, _: run_envs(algo.env, s, policy, state.settings, steps)[:2],
            state.collector,
            length=calls,
        )
        return raw.action.reshape(calls * steps, -1, 2), policy

    return jax.device_get(run(jax.random.key(0)))


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("noise", ["gaussian", "ou"])
def test_action_noise_is_scaled_to_each_range_and_shared_by_nothing(noise):
    options = {"num_envs": 4000, "learning_starts": 0, "noise": noise, "noise_scale": 0.1}
    actions, policy = explore(jaxrl.td3, steps=3, calls=2, limit=5, **options)
    decode = functools.partial(policy.action_space.decode, bounds=policy.bounds)
    received = np.asarray(jax.jit(jax.vmap(jax.vmap(decode)))(actions))
    assert_close(received.std(1), np.tile([0.1, 1], (6, 1)), rtol=0.05)
    assert_close(received.mean((0, 1)), (LOW + HIGH) / 2, rtol=0.02)
    actions = actions - actions.mean((0, 1))
    assert abs(correlation(actions[..., 0], actions[..., 1])) < 0.05
    assert abs(correlation(actions[:, 1:], actions[:, :-1])) < 0.05
    # The memory crosses from one call to the next, after step 2, but not the episode's end, after step 4.
    kept = 0.85 if noise == "ou" else 0
    between_steps = [correlation(actions[time], actions[time + 1]) for time in range(5)]
    assert_close(between_steps, [kept, kept, kept, kept, 0], atol=0.04)


@pytest.mark.parametrize("name", ["sac", "ppo", "a2c", "trpo"])
def test_gsde_noise_is_held_for_its_period_in_each_environment(name):
    # A normaliser that moves between updates would move the actions too.
    options = {"learning_starts": 0} if name == "sac" else {"normalize_observations": False}
    actions, _ = explore(getattr(jaxrl, name), steps=3, calls=4, limit=10, gsde=True, num_envs=4, **options)
    redrawn = np.diff(actions, axis=0) != 0
    # Every fourth step of an episode, however the steps are cut into updates.
    assert_close(redrawn, np.broadcast_to(np.isin(range(1, 12), [4, 8, 10])[:, None, None], redrawn.shape))
    assert len(np.unique(actions[0])) == actions[0].size


def test_gsde_samples_have_the_variance_that_is_scored():
    random = np.random.default_rng(0)
    mean, features, std = random.normal(size=2), random.normal(size=5), random.uniform(size=(5, 2))
    expected = np.sqrt(np.sum((features[:, None] * std) ** 2, 0))

    @jax.jit
    def sample(key, features):
        distribution = StateDependentGaussian(mean, features, std, 4)
        actions = jax.vmap(lambda noise: sample_with(distribution, noise))(
            draw_noise(distribution, key, (20_000,))
        )
        return actions, jax.vmap(distribution.log_prob)(actions)

    actions, log_probs = jax.device_get(sample(jax.random.key(0), features))
    assert stats.kstest(((actions - mean) / expected).ravel(), "norm").pvalue > 1e-3
    assert abs(correlation(*actions.T)) < 0.03
    assert_close(log_probs, stats.norm.logpdf(actions, mean, expected).sum(1), atol=1e-4)
    # One matrix is a linear function of the features.
    assert_close(sample(jax.random.key(0), -2 * features)[0] - mean[None], -2 * (actions - mean), atol=1e-5)


@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_on_policy_learners_stay_finite_at_gsde_s_extremes(name):
    algo = getattr(jaxrl, name)(Still(), gsde=True, hidden_sizes=(4,), num_envs=4, num_steps=4)
    state, update = jax.jit(algo.init)(jax.random.key(0)), jax.jit(algo.update)
    for scale, log_std in [(0, 0), (0, 30), (1, -30), (1, 30)]:

        def extreme(path, leaf, scale=scale, log_std=log_std):
            return np.full_like(leaf, log_std) if "log_std" in str(path) else scale * np.asarray(leaf)

        params = jax.tree.map_with_path(extreme, state.params)
        updated, metrics = update(state._replace(learner=state.learner._replace(params=params)))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((updated.params, metrics)))


def squashed(mean, std):
    return SquashedGaussian(distrax.Independent(distrax.Normal(jnp.array([mean]), jnp.array([std])), 1))


@jax.jit
def score(mean, std, before_tanh):
    def log_prob(mean, std, before_tanh):
        return squashed(mean, std).log_prob_before_tanh(jnp.array([before_tanh]))

    return jax.value_and_grad(log_prob, (0, 1, 2))(mean, std, before_tanh)


def test_a_saturated_tanh_keeps_its_log_probability_and_gradient():
    log_prob, gradients = score(0.0, 10.0, 20.0)
    assert log_prob == pytest.approx(33.392, abs=1e-3)
    assert np.isfinite(gradients).all()
    assert score(10.0, 1.0, 11.0)[1][0] == pytest.approx(1)


@given(st.floats(-20, 20), st.floats(0.1, 10), st.floats(-40, 40))
def test_the_squashed_log_probability_follows_the_change_of_variables(mean, std, before_tanh):
    expected = stats.norm.logpdf(before_tanh, mean, std) + 2 * np.log(np.cosh(before_tanh))
    assert_close(score(mean, std, before_tanh)[0], expected, rtol=1e-4, atol=1e-3)


def test_a_squashed_gaussian_is_a_density_that_its_samples_follow():
    @jax.jit
    def measure(key):
        distribution = squashed(0.5, 0.7)
        actions, log_probs = distribution.sample_and_log_prob(seed=key, sample_shape=5000)
        log_prob, grid = jax.vmap(distribution.log_prob), jnp.linspace(-1, 1, 4001)
        return actions, log_probs, log_prob(actions), jnp.trapezoid(jnp.exp(log_prob(grid[:, None])), grid)

    actions, log_probs, rescored, mass = measure(jax.random.key(0))
    assert stats.kstest(np.arctanh(actions[:, 0]), stats.norm(0.5, 0.7).cdf).pvalue > 1e-3
    assert_close((rescored, mass), (log_probs, 1), atol=1e-3)


def test_a_squashed_action_is_rescaled_in_training_and_evaluation():
    algo = jaxrl.sac(Clock(continuous=True), hidden_sizes=(4,), learning_starts=0, initial_log_std=-20)
    state = jax.jit(algo.init)(jax.random.key(0))
    params = jax.tree.map(np.zeros_like, state.params)
    params["actor"]["params"]["head"]["gaussian"]["Dense_0"]["bias"][0] = np.arctanh(0.5)
    policy = algo.policy(state._replace(learner=state.learner._replace(params=params)))
    raw = jax.jit(lambda state: run_envs(algo.env, state, policy, algo.declared, 1)[1])(state.collector)
    assert_close((raw.reward[0, 0], policy(np.zeros(2))[0]), (1, 1))


@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0])
def test_epsilon_greedy_explores_that_often_and_its_mode_never_does(epsilon):
    @jax.jit
    def act(epsilon):
        distribution = EpsilonGreedy(jnp.array([0.0, 2.0, 1.0]), epsilon)
        noise = draw_noise(distribution, jax.random.key(0), (20_000,))
        return jax.vmap(lambda noise: sample_with(distribution, noise))(noise), distribution.mode()

    actions, mode = act(epsilon)
    expected = epsilon / 3 + (1 - epsilon) * np.array([0, 1, 0])
    assert_close(np.bincount(actions, minlength=3) / len(actions), expected, atol=0.01)
    assert mode == 1
