"""The paper's theory, on a tabular MDP whose values are exact."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from benchmarks.trpo_tabular import ACTIONS, GAMMA, STATES, exact_q_values, random_tables
from jaxrl.learners import Branches, Sample, TRPOSettings, trpo_loss
from jaxrl.learners.trpo_vine import vine_surrogate
from tests.toys import assert_close

ALL_ACTIONS = np.arange(ACTIONS)


def solve(tables, logits):
    """The true return, the discounted visits to each state, and the advantages."""
    policy = special.softmax(logits, axis=1)
    q_values = exact_q_values(tables, policy, 400)
    values, moves = (policy * q_values).sum(1), np.einsum("sa,sat->st", policy, tables.transitions)
    visits = np.linalg.solve(np.eye(STATES) - GAMMA * moves.T, np.full(STATES, 1 / STATES))
    return values.mean(), visits, q_values - values[:, None]


def vine_gain(logits, old_log_probs, advantages):
    branches = Branches(None, ALL_ACTIONS, jnp.zeros(ACTIONS), advantages)
    return vine_surrogate(distrax.Categorical(logits), branches)


def single_path_gain(logits, old_log_probs, advantages):
    samples = Sample(None, ALL_ACTIONS, old_log_probs, None, advantages, None)
    losses, _ = jax.vmap(lambda sample: trpo_loss(distrax.Categorical(logits), 0, sample, TRPOSettings()))(
        samples
    )
    return -jnp.exp(old_log_probs) @ losses


@jax.jit
def surrogates(logits, old_logits, visits, advantages):
    """Equation 3, less the old return, and its gradient: by each of our two estimators."""

    def total(logits, gain):
        return visits @ jax.vmap(gain)(logits, jax.nn.log_softmax(old_logits), advantages)

    return [jax.value_and_grad(total)(logits, gain) for gain in (vine_gain, single_path_gain)]


def problem(seed):
    return random_tables(seed), *np.random.default_rng(seed).normal(size=(2, STATES, ACTIONS))


@given(st.integers(0, 2**16))
def test_the_surrogate_matches_the_true_return_to_first_order(seed):
    tables, logits, direction = problem(seed)
    slope = (solve(tables, logits + 1e-5 * direction)[0] - solve(tables, logits - 1e-5 * direction)[0]) / 2e-5
    for gain, gradient in surrogates(logits, logits, *solve(tables, logits)[1:]):
        assert_close((gain, np.sum(gradient * direction)), (0, slope), 1e-4)


@given(st.integers(0, 2**16), st.sampled_from([0.003, 0.03, 0.3, 3]))
def test_the_true_return_is_above_the_lower_bound_of_equation_9(seed, distance):
    tables, old, direction = problem(seed)
    new, (before, visits, advantages) = old + distance * direction, solve(tables, old)
    worst_kl = special.rel_entr(special.softmax(old, axis=1), special.softmax(new, axis=1)).sum(1).max()
    penalty = 4 * np.abs(advantages).max() * GAMMA / (1 - GAMMA) ** 2 * worst_kl
    for gain, _ in surrogates(new, old, visits, advantages):
        assert solve(tables, new)[0] >= before + float(gain) - penalty
