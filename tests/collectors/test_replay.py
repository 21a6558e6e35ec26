import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxrl
from jaxrl import ConfigError
from jaxrl.collectors import Rollout
from jaxrl.collectors.buffer import cut_episodes, empty_buffer, sample_windows, write
from jaxrl.collectors.replay import join_steps, replay
from jaxrl.options.run import RunSettings
from jaxrl.training.job import plan
from jaxrl.training.population import Population
from jaxrl.training.program import compile_program
from tests.toys import Clock, assert_close

NUMBER = jax.ShapeDtypeStruct((), jnp.float32)
NUM_ENVS, CAPACITY, N_STEP = 3, 20, 4
RAW_STEPS = {"n_step": 1, "normalize_observations": False}


def collect(recipe, env, **options):
    """The collector's state after `init`, and its state and batch after one collection."""
    algo = recipe(env, preset=False, hidden_sizes=(4,), **RAW_STEPS | options)

    @jax.jit
    def run(key):
        state = algo.init(key)
        collector = replay(algo.env, algo.declared)
        return state.collector, *collector.collect(state.collector, algo.policy(state), state.settings)[:2]

    return run(jax.random.key(0))


@jax.jit
def sample_transitions(buffer, key, gamma):
    return jax.vmap(join_steps, (1, None))(
        sample_windows(buffer, key, (400,), jnp.zeros(NUM_ENVS), N_STEP), gamma
    )


def filled(history, finals=0):
    buffer = empty_buffer(CAPACITY, NUMBER, NUMBER, finals)
    for time in range(len(history.reward)):
        buffer = jax.jit(write)(buffer, Rollout(*(field[time : time + 1] for field in history)))
    return buffer


def random_history(seed, length):
    """Steps whose observation is their own serial number."""
    random, shape = np.random.default_rng(seed), (length, NUM_ENVS)
    serial = np.arange(length * NUM_ENVS, dtype=np.float32).reshape(shape)
    reward, ends = np.float32(random.normal(size=shape)), random.random((2, *shape)) < 0.2
    return Rollout(serial, -serial, reward, *ends, serial + 0.5)


@given(st.integers(0, 1000), st.integers(1, 20), st.sampled_from([0.0, 0.9, 1.0]))
def test_samples_are_the_n_step_transitions_of_the_latest_steps(seed, length, gamma):
    history = random_history(seed, length)
    batch = jax.device_get(sample_transitions(filled(history), jax.random.key(seed), gamma))
    total = length * NUM_ENVS
    assert set(batch.observation) == set(range(max(total - CAPACITY, 0), total))
    for serial, index in zip(*np.unique(batch.observation, return_index=True), strict=True):
        first, env = divmod(int(serial), NUM_ENVS)
        reward = 0.0
        for time in range(first, min(first + N_STEP, length)):
            reward += gamma ** (time - first) * history.reward[time, env]
            if history.terminated[time, env] or history.truncated[time, env]:
                break
        end = history.terminated[time, env], history.next_observation[time, env], time - first + 1
        assert_close(tuple(field[index] for field in batch), (serial, -serial, reward, *end), atol=1e-5)


@given(st.integers(0, 1000), st.integers(1, 20), st.sampled_from([NUM_ENVS, 5, CAPACITY]))
def test_observations_that_are_stored_once_give_the_true_next_ones(seed, length, finals):
    history = random_history(seed, length)
    ended = history.terminated | history.truncated
    history = history._replace(
        next_observation=history.observation + np.where(ended, 0.5, NUM_ENVS).astype("f4")
    )
    latest, total = history.observation[-1] + NUM_ENVS, length * NUM_ENVS
    sample = jax.jit(sample_windows, static_argnums=(2, 4))
    rows = jax.device_get(sample(filled(history, finals), jax.random.key(seed), (400,), latest, 1))
    serial = rows.observation[0].astype(int)
    assert rows.next_observation[0].tolist() == history.next_observation.ravel()[serial].tolist()
    # It reaches back to the oldest final observation that is kept, and always holds the newest steps.
    ends = np.flatnonzero(ended)
    oldest = max(total - CAPACITY, min(ends[-finals], total - NUM_ENVS) if len(ends) >= finals else 0, 0)
    assert set(serial) == set(range(oldest, total))


@given(st.integers(0, 1000), st.integers(1, 20), st.sampled_from([NUM_ENVS, 5, CAPACITY]))
def test_stacks_are_rebuilt_from_single_frames_also_across_a_restart(seed, length, finals):
    history, cut = random_history(seed, length), seed % length
    buffer = empty_buffer(CAPACITY, jax.ShapeDtypeStruct((1,), jnp.float32), NUMBER, finals)
    stack, true = np.repeat(history.observation[0, :, None], 3, 1), {}
    for time, step in enumerate(map(Rollout._make, zip(*history, strict=True))):
        after = np.column_stack([stack[:, 1:], step.next_observation])
        true |= dict(zip(step.action.tolist(), np.hstack([stack, after]).tolist(), strict=True))
        step = step._replace(observation=stack, next_observation=after)
        buffer = jax.jit(write)(buffer, jax.tree.map(lambda x: x[None], step))
        if is_cut := time + 1 == cut:
            buffer = jax.jit(cut_episodes)(buffer, after)
        stack = np.where((step.terminated | step.truncated | is_cut)[:, None], after[:, -1:] + 100, after)
    sample = jax.jit(sample_windows, static_argnums=(2, 4))
    rows = jax.tree.map(lambda x: np.array(x[0]), sample(buffer, jax.random.key(seed), (400,), stack, 1))
    assert np.hstack([rows.observation, rows.next_observation]).tolist() == [
        true[x] for x in rows.action.tolist()
    ]
    if finals == CAPACITY:
        assert len(set(rows.action)) == min(length * NUM_ENVS, CAPACITY - 2 * NUM_ENVS)


def test_sampling_is_uniform():
    buffer = filled(random_history(0, 9))
    windows = jax.jit(lambda key: sample_windows(buffer, key, (40_000,), jnp.zeros(NUM_ENVS), 1))(
        jax.random.key(0)
    )
    counts = np.unique(windows.observation, return_counts=True)[1]
    assert len(counts) == CAPACITY
    assert stats.chisquare(counts).pvalue > 1e-3


def test_the_next_episode_s_rewards_stay_out_of_an_n_step_return():
    for ending in ("terminated", "truncated"):
        flags = {"terminated": np.zeros(3, bool), "truncated": np.zeros(3, bool), ending: np.arange(3) == 1}
        rewards = np.float32([1, 2, 1000])
        window = Rollout(np.zeros(3), np.zeros(3), rewards, next_observation=np.arange(3), **flags)
        joined = jax.jit(join_steps)(window, 0.5)
        assert tuple(joined[2:]) == (2, ending == "terminated", 1, 2)


@pytest.mark.parametrize("ends_at", [3, 1000])
def test_the_true_next_observation_is_stored_and_a_time_limit_is_no_termination(ends_at):
    options = {"learning_starts": 4, "num_steps": 2, "env_params": {"ends_at": ends_at}}
    _, state, batch = collect(jaxrl.dqn, Clock(), **options)
    assert state.buffer.rows.arrays.next_observation[:6, 0].tolist() == [1, 2, 3, 1, 2, 3]
    assert_close(batch.next_observation, batch.observation + np.float32([[[1, 0]]]))
    assert_close(batch.terminated, batch.next_observation[..., 0] == ends_at)


def test_init_fills_with_uniform_actions_and_counts_them():
    options = {"num_envs": 8, "learning_starts": 3999, "env_params": {"low": 2.0, "high": 6.0}}
    start, state, _ = collect(jaxrl.td3, Clock(continuous=True), **options, noise_scale=50, num_steps=4)
    assert int(start.steps) == start.buffer.size == 4000
    rows = jax.device_get(state.buffer.rows.arrays)
    assert stats.kstest(rows.reward[:4000], stats.uniform(2, 4).cdf).pvalue > 1e-3
    # The reward is the action as the environment got it. The noisy ones were clipped.
    assert_close(rows.reward[:4032], 4 + 2 * rows.action[:4032, 0])
    assert np.mean(abs(rows.action[4000:4032]) == 1) > 0.8


def test_old_rows_are_normalised_by_the_latest_statistics():
    options = {"normalize_observations": True, "normalize_rewards": True, "env_params": {"offset": 100.0}}
    start, state, batch = collect(jaxrl.dqn, Clock(), **options, learning_starts=30)
    rows, moments = state.buffer.rows.arrays, start.observation_moments
    assert rows.observation[:3, 0].tolist() == [100, 101, 102]
    assert_close(np.unique(batch.observation[..., 0]), (np.arange(3) - 1) / moments.std[0], atol=1e-4)
    assert_close(np.unique(batch.reward), np.arange(3) / state.return_moments.std)


def test_minatar_frames_are_stored_as_bytes_and_once():
    state = jax.eval_shape(jaxrl.dqn("Breakout-MinAtar").init, jax.random.key(0))
    frames = [leaf for leaf in jax.tree.leaves(state.collector.buffer) if leaf.ndim == 4]
    assert {leaf.dtype.name for leaf in frames} == {"uint8"}
    assert sum(leaf.shape[0] for leaf in frames) <= 1.125 * state.settings.buffer_size


@pytest.mark.parametrize(("members", "compact"), [(None, False), (2, False), (None, True), (2, True)])
def test_updates_never_copy_or_scan_the_buffer(members, compact):
    sizes = {"buffer_size": 999_983, "learning_starts": 0, "hidden_sizes": (), "n_step": 2}
    algo = jaxrl.dqn(Clock(), compact_replay=compact, **sizes)
    init, update, key = algo.init, algo.update, jax.random.key(0)
    if members:
        init, update, key = jax.vmap(init), jax.vmap(update), jax.random.split(key, members)
    loop = functools.partial(jax.lax.scan, lambda state, _: update(state), length=3)
    compiled = jax.jit(loop, donate_argnums=0).lower(jax.eval_shape(init, key)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 500_000
    assert not re.search(r"999983[\d,]*\]\S* (copy|select|iota)\(", compiled.as_text())


def test_train_never_copies_the_buffer_to_add_a_single_step():
    algo = jaxrl.ddpg(
        "Reacher-misc", buffer_size=999_983, learning_starts=0, hidden_sizes=(4,), batch_size=64
    )
    population = Population(plan(algo, RunSettings(), None), None)
    compiled = compile_program(
        population.traced[0], population.layouts[0], population.evaluation
    ).advance.result()
    assert algo.steps_per_update == 1 and "[999983" in compiled.as_text()
    assert not re.search(r"999983[\d,]*\]\S* copy\(", compiled.as_text())


@pytest.mark.parametrize(
    "options", [{"learning_starts": 101}, {"num_envs": 51, "num_steps": 2}, {"n_step": 101}], ids=str
)
def test_a_buffer_too_small_is_refused(options):
    with pytest.raises(ConfigError, match=rf"buffer_size \(100\) must hold .*{[*options][-1]}"):
        jaxrl.dqn(Clock(), **{"buffer_size": 100, "learning_starts": 0, **options})
