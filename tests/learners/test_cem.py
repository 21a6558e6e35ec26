import functools

import jax
import numpy as np
import optax
import pytest
from scipy import special

from jaxrl import ConfigError, collectors, learners
from jaxrl.envs import Box, Discrete
from tests.toys import assert_close, random_params

LENGTHS = np.array([1, 4, 2, 3])
REAL = np.arange(4) < LENGTHS[:, None]


def episodes(returns, continuous=False, seed=0):
    """Each return comes at its episode's last step. The padding is NaN."""
    random = np.random.default_rng(seed)
    observation = np.where(REAL[..., None], random.normal(size=(4, 4, 3)), np.nan)
    action = random.normal(size=(4, 4, 2)) if continuous else random.integers(2, size=(4, 4))
    reward = np.where(REAL, np.eye(4)[LENGTHS - 1] * np.array(returns)[:, None], np.nan)
    return learners.Episodes(observation, action, reward, LENGTHS)


@functools.cache
def build(continuous=False, **options):
    space = Box((2,)) if continuous else Discrete(2)
    learner = learners.cem(Box((3,)), space, hidden_sizes=(), percentile=50, batch_size=16, **options)
    state = jax.jit(learner.init)(jax.random.key(0))
    return state._replace(params=random_params(state.params)), jax.jit(learner.update)


@pytest.mark.parametrize("continuous", [False, True], ids=["cross-entropy", "Gaussian likelihood"])
def test_an_update_climbs_the_likelihood_of_the_elite_steps_alone(continuous):
    state, update = build(continuous, optimizer=optax.sgd, learning_rate=1)
    batch = episodes([5, 7, 1, 2], continuous)
    after, metrics = update(state, batch)
    inputs, actions = (field[:2][REAL[:2]] for field in (batch.observation, batch.action))
    head = state.params["params"]["head"]
    output, expected = inputs @ head["Dense_0"]["kernel"] + head["Dense_0"]["bias"], {}
    if continuous:
        slope = (actions - output) / np.exp(2 * head["log_std"])
        expected["log_std"] = (slope * (actions - output) - 1).mean(0)
    else:
        slope = np.eye(2)[actions] - special.softmax(output, axis=1)
    expected["Dense_0"] = {"kernel": inputs.T @ slope / 5, "bias": slope.mean(0)}
    assert_close(jax.tree.map(np.subtract, after.params["params"]["head"], head), expected, atol=1e-5)
    assert (metrics["elites"], metrics["elite_score"], int(after.steps)) == (2, 6, 10)


@pytest.mark.parametrize("returns", [0, 200])
def test_equal_returns_move_nothing_even_with_momentum(returns):
    state, update = build()
    moving, _ = update(state, episodes([5, 7, 1, 2]))
    after, metrics = update(moving, episodes([returns] * 4))
    assert not np.array_equal(*(jax.tree.leaves(each.params)[0] for each in (state, moving)))
    assert_close(*((x.params, x.optimizer_state, x.elites) for x in (after, moving)), 0, 0)
    assert all(value == 0 for value in metrics.values())


def test_the_memory_keeps_the_newest_elites_by_discounted_return():
    state, update = build(memory_size=3, max_steps=4, gamma=0.5)

    def remember(returns, seed):
        nonlocal state
        state, metrics = update(state, episodes(returns, seed=seed))
        return state.elites.length.tolist(), int(metrics["elites"])

    assert remember([1, 1, 1, 1], 0) == ([1, 2, 0], 2)
    before = state.params
    assert remember([0, 0, 0, 0], 1) == ([1, 2, 0], 2)
    assert not np.array_equal(jax.tree.leaves(before)[0], jax.tree.leaves(state.params)[0])
    # The scores are 0, 0.5, 0 and 2, and the remembered ones are 1 and 0.5.
    assert remember([0, 4, 0, 8], 2) == ([4, 3, 1], 4)
    assert_close(state.elites.observation[2, 0], episodes([1] * 4).observation[0, 0])


def test_the_parameter_form_moves_to_its_elites_and_asks_for_new_candidates():
    learner = learners.cem_parameters(Box((3,)), Discrete(2), hidden_sizes=(), population=4, percentile=50)

    @jax.jit
    def generation(key, score):
        state = learner.init(key)
        candidates = learner.acting_params(state)
        state, _ = learner.update(state, collectors.Scored(candidates, score))
        return candidates, state.params, state.std, learner.acting_params(state)

    candidates, mean, std, _ = jax.device_get(generation(jax.random.key(0), np.float32([0, 9, 1, 8])))
    assert_close(mean, jax.tree.map(lambda leaf: leaf[1::2].mean(0), candidates))
    assert_close(std, jax.tree.map(lambda leaf: np.maximum(leaf[1::2].std(0), 0.01), candidates))
    first, _, _, second = generation(jax.random.key(0), np.zeros(4, np.float32))
    assert np.all(jax.tree.leaves(first)[0] != jax.tree.leaves(second)[0])


def test_mistakes_are_named():
    state, update = build()
    with pytest.raises(ConfigError, match=r"batch.length must have shape \(4,\)"):
        update(state, episodes([0] * 4)._replace(length=LENGTHS[:, None]))
    with pytest.raises(ConfigError, match="needs max_steps"):
        learners.cem(Box((3,)), Discrete(2), memory_size=5)
    with pytest.raises(ConfigError, match="at least 2 candidates"):
        learners.cem_parameters(Box((3,)), Discrete(2), population=1)
