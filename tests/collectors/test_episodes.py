import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl import collectors
from jaxrl.collectors.episodes import spread_steps
from jaxrl.collectors.play import play, start_players
from jaxrl.envs.make import make_env
from tests.toys import Clock, assert_close


def test_the_loop_stops_with_the_last_episode_also_under_vmap():
    env, turns = make_env(Clock(), {"max_steps_in_episode": 50}), []

    def act(plan, time, observation):
        jax.debug.callback(lambda time: turns.append(int(time)), time)
        return plan

    def member(ends_at):
        params = env.traced_params().replace(ends_at=ends_at)
        players = start_players(env, jax.random.key(0), params, jnp.array([1, 2]))
        return play(env, act, players, params, None, max_steps=6, record=lambda *step: step[2])

    played = jax.jit(jax.vmap(member))(np.array([1, 3]))
    jax.effects_barrier()
    # One call for each turn: the clock is shared by the members, so no turn copies their records.
    assert sorted(turns) == [0, 1, 2]
    np.testing.assert_array_equal(played.length, [[1, 1], [3, 3]])
    np.testing.assert_array_equal(played.episode_return, [[1, 2], [3, 6]])
    np.testing.assert_array_equal(played.records[:, 1], [[2, 0, 0, 0, 0, 0], [2, 2, 2, 0, 0, 0]])


def test_steps_after_an_episode_s_end_are_masked_and_never_counted():
    params = {"max_steps_in_episode": 9, "ends_at": 2, "offset": 100}
    algo = jaxrl.cem(Clock(), env_params=params, num_envs=4, hidden_sizes=(), normalize_observations=True)

    @jax.jit
    def collect(key):
        state = algo.init(key)
        collector = collectors.episodes(algo.env, algo.declared)
        return collector.collect(state.collector, algo.policy(state), state.settings)

    state, batch, metrics = jax.device_get(collect(jax.random.key(0)))
    assert (int(state.steps), algo.steps_per_update) == (8, 36)
    np.testing.assert_array_equal(batch.length, 2)
    np.testing.assert_array_equal(batch.reward, batch.action)
    np.testing.assert_array_equal(batch.reward[:, 2:], 0)
    total = batch.reward.sum()
    assert_close(
        metrics, {"episodes": 4, "episode_length": 2, "episode_return": total / 4, "reward": total / 8}
    )
    assert_close((state.observation_moments.mean[0], state.observation_moments.variance[0]), (100.5, 0.25))


def test_each_candidate_is_scored_by_its_own_greedy_episodes():
    sizes = {"num_envs": 3, "episodes_per_candidate": 2, "hidden_sizes": ()}
    algo = jaxrl.cem(Clock(), search="parameters", gamma=0.5, **sizes)
    candidates = {"params": {"head": {"Dense_0": {"kernel": np.zeros((3, 2, 3)), "bias": 0.01 * np.eye(3)}}}}

    @jax.jit
    def collect(key, candidates):
        state = algo.init(key)
        policy = dataclasses.replace(algo.policy(state), params=candidates)
        return collectors.candidate_episodes(algo.env, algo.declared).collect(
            state.collector, policy, state.settings
        )

    state, batch, _ = collect(jax.random.key(0), candidates)
    assert_close(batch.score, 1.75 * np.arange(3))
    assert int(state.steps) == algo.steps_per_update == 18


spread = jax.jit(spread_steps, static_argnums=2)


@given(st.lists(st.integers(0, 9), min_size=4, max_size=4).filter(any), st.integers(0, 2**16))
def test_spread_steps_are_real_and_as_many_as_fit(lengths, seed):
    episode, time, fresh = jax.device_get(spread(jax.random.key(seed), np.array(lengths), 12))
    assert np.all((time >= 0) & (time < np.array(lengths)[episode]))
    assert len(set(zip(episode[fresh], time[fresh], strict=True))) == fresh.sum() == min(sum(lengths), 12)


def test_spread_steps_favour_no_step_and_do_not_overflow():
    keys = jax.random.split(jax.random.key(0), 2000)
    episode, time, _ = jax.vmap(spread, (0, None, None))(keys, np.array([10, 0, 7, 13]), 12)
    chances = np.unique(100 * np.asarray(episode) + time, return_counts=True)[1] / 2000
    assert_close(chances, np.full(30, 0.4), atol=0.05)
    episode, _, _ = spread(keys[0], np.full(4, 500_000_000), 12)
    np.testing.assert_array_equal(episode, np.repeat(np.arange(4), 3))
