import distrax
import jax
import numpy as np
from scipy import special, stats

import jaxrl
from benchmarks import trpo_tabular as tabular
from jaxrl import collectors
from jaxrl.collectors.vine import propose
from jaxrl.envs import Box, Discrete
from tests.toys import Clock, assert_close


def test_branches_restore_distinct_trunk_states_and_count_only_their_real_steps():
    sizes = {"num_envs": 2, "num_steps": 6, "num_states": 12, "branch_steps": 2, "hidden_sizes": ()}
    algo = jaxrl.trpo(Clock(), sampling="vine", gamma=0.125, **sizes)

    @jax.jit
    def collect(key):
        state = algo.init(key)
        return collectors.vine(algo.env, algo.declared).collect(
            state.collector, algo.policy(state), state.settings
        )

    state, branches, metrics = jax.device_get(collect(jax.random.key(0)))
    time = branches.observation[:, 0]
    assert len(np.unique(branches.observation, axis=0)) == 12
    np.testing.assert_array_equal(branches.action, np.tile([0, 1, 2], (12, 1)))
    # The reward is the action. A second one follows unless the episode, which lasts 3 steps, has ended.
    later = (branches.q_value - branches.action) / 0.125
    assert_close(later[time == 2], np.zeros((4, 3)))
    assert_close(later, np.tile(np.round(later[:, :1]), 3), atol=1e-5)
    assert later.max() > 0
    assert int(state.steps) == 12 + 3 * (8 * 2 + 4 * 1)
    assert algo.steps_per_update == 12 + 3 * 12 * 2
    assert (metrics["episodes"], metrics["episode_length"]) == (4, 3)


def test_q_values_are_unbiased_and_common_random_numbers_lower_the_variance_of_their_differences():
    tables, logits = tabular.random_tables(0), np.random.default_rng(0).normal(size=(5, 2))
    exact = tabular.exact_q_values(tables, special.softmax(logits, axis=1), tabular.BRANCH_STEPS)
    variances = []
    for common in (False, True):
        states, q_values = tabular.sample_branches(tables, logits, 4096, common=common)
        for state in range(5):
            own = q_values[states == state]
            assert np.all(abs(own.mean(0) - exact[state]) < 4 * stats.sem(own))
        variances.append(tabular.difference_variance(states, q_values))
    assert variances[0] > 3 * variances[1]


def test_proposals_have_the_distribution_that_their_log_probabilities_claim():
    @jax.jit
    def draw(key):
        gaussian = distrax.Independent(distrax.Normal(np.float32([3]), np.float32([2])), 1)
        certain = distrax.Categorical(np.float32([50, 0, 0]))
        cases = (
            (gaussian, Box((1,)), "policy"),
            (gaussian, Box((1,)), "uniform"),
            (certain, Discrete(3), "uniform"),
        )
        return [propose(distribution, key, space, proposal, 4000) for distribution, space, proposal in cases]

    (normal, log_prob), (box, flat), (discrete, also_flat) = jax.device_get(draw(jax.random.key(0)))
    assert stats.kstest(normal[:, 0], stats.norm(3, 2).cdf).pvalue > 1e-3
    assert_close(log_prob, stats.norm(3, 2).logpdf(normal[:, 0]))
    assert stats.kstest(box[:, 0], stats.uniform(-1, 2).cdf).pvalue > 1e-3
    assert_close(np.bincount(discrete) / 4000, np.full(3, 1 / 3), atol=0.03)
    assert np.ptp(flat) == np.ptp(also_flat) == 0
