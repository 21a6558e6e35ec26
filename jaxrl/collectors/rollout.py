"""Fixed-length rollouts from environments that restart by themselves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import kernels, ops
from jaxrl.collectors.base import (
    Collector,
    CollectorSettings,
    CollectorState,
    Metrics,
    Tally,
    record_episodes,
    record_observations,
    start_envs,
)
from jaxrl.envs.adapter import Env
from jaxrl.networks.exploration import draw_noise, recall, sample_with, start_memory
from jaxrl.networks.policy import Policy
from jaxrl.ops import shards
from jaxrl.settings import setting


class RolloutSettings(CollectorSettings):
    num_steps: int = setting(128, "Steps in each environment per update.", at_least=1)
    normalize_rewards: bool = setting(False, "Scale by the running spread of discounted returns.")
    reward_clip: float | None = setting(None, "Clip scaled rewards here.", static=True, above=0)


class Rollout(NamedTuple):
    """Transitions, `[num_steps, num_envs, ...]`.

    Observations are encoded and normalised, and actions are on the network's scale, unclipped.
    At an episode's end, `next_observation` is its final one.
    """

    observation: Array
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array


class RecurrentRollout(NamedTuple):
    """A recurrent policy's rollout, and each environment's memory before its first step."""

    steps: Rollout
    memory: Array


def rollout(env: Env, settings: RolloutSettings) -> Collector:
    def init(key: Array, env_params: Any, policy: Policy, settings: Any) -> CollectorState:
        state = start_envs(env, key, env_params, settings)
        example, _ = policy.distribution_from(state.observation[0], policy.initial_memory())
        return state._replace(
            return_moments=ops.init_moments() if settings.normalize_rewards else None,
            store=policy.initial_memory(settings.num_envs),
            noise_memory=start_memory(example, settings.num_envs),
        )

    def collect(before: CollectorState, policy: Policy, settings: Any) -> tuple[CollectorState, Any, Metrics]:
        state, raw, totals = run_envs(env, before, policy, settings.num_steps, settings.gamma)
        state, metrics = record_rollout(state, raw, totals)
        # The policy holds the statistics that it acted on, so the learner sees the same inputs.
        steps = normalize_rollout(raw, policy, state.return_moments, settings.reward_clip)
        return state, RecurrentRollout(steps, before.store) if policy.recurrent else steps, metrics

    return Collector(init, collect, settings.num_envs * settings.num_steps, shardable=True)


def run_envs(
    env: Env, state: CollectorState, policy: Policy, num_steps: int, gamma: Array
) -> tuple[CollectorState, Rollout, Tally]:
    """Step every environment `num_steps` times. Also gives each episode's totals after each step.

    A recurrent policy's memories are in `state.store`.
    """
    shape = num_steps, len(state.observation)
    key, env_key, action_key = jax.random.split(state.key, 3)
    chances = env.draw(env_key, state.env_params, shape)
    example, _ = policy.distribution_from(state.observation[0], policy.initial_memory())
    noise = draw_noise(example, action_key, shape)

    def step(carry: Any, draws: Any) -> tuple[Any, tuple[Rollout, Tally]]:
        (env_state, observation, tally, noise_memory, memory), (chance, noise) = carry, draws
        distribution, memory = policy.distribution_from(observation, memory)
        if noise_memory:
            noise = recall(distribution, noise_memory, noise)
        action = sample_with(distribution, noise)
        result = env.step(chance, env_state, action, state.env_params, state.bounds)
        ended, totals = result.terminated | result.truncated, tally.add(result.reward, gamma)
        tally = Tally(*(jnp.where(ended, 0.0, total) for total in totals))
        if noise_memory:
            noise_memory = noise_memory.after_step(noise, ended)
        if policy.recurrent:
            memory = jnp.where(ended, 0.0, memory)
        outcome = result.reward, result.terminated, result.truncated, result.final_observation
        carry = result.state, result.observation, tally, noise_memory, memory
        return carry, (Rollout(observation, action, *outcome), totals)

    memories = (
        state.noise_memory or start_memory(example, shape[1]),
        state.store if policy.recurrent else None,
    )
    envs, draws = (state.env_state, state.observation, state.tally, *memories), (chances, noise)
    sharded = shape[1] % shards.count() == 0
    if sharded:
        envs, draws = shards.own_part(envs), shards.own_part(draws, axis=1)
    fused = kernels.attempt("rollout", kernels.scan_rows, step, envs, draws)
    envs, rows = fused or jax.lax.scan(ops.with_fast_products(jax.vmap(step)), envs, draws)
    if sharded:
        envs, rows = shards.gather(envs), shards.gather(rows, axis=1)
    (env_state, observation, tally, noise_memory, memory), (raw, totals) = envs, rows
    state = state._replace(
        key=key,
        env_state=env_state,
        observation=observation,
        tally=tally,
        store=memory if policy.recurrent else state.store,
        noise_memory=noise_memory if state.noise_memory else None,
    )
    return state, raw, totals


def record_rollout(state: CollectorState, raw: Rollout, totals: Tally) -> tuple[CollectorState, Metrics]:
    """Add a raw rollout to the step count, the episode statistics and the normalisers."""
    ended = raw.terminated | raw.truncated
    state = state._replace(steps=state.steps.add(ended.size))
    if state.return_moments is not None:
        moments = ops.update_moments(state.return_moments, totals.discounted_return)
        state = state._replace(return_moments=moments)
    state = record_observations(state, raw.observation)
    state, metrics = record_episodes(state, totals.episode_return, totals.length, ended)
    return state, {**metrics, "reward": raw.reward.mean()}


def normalize_rollout(
    raw: Rollout, policy: Policy, return_moments: ops.Moments | None, reward_clip: float | None = None
) -> Rollout:
    reward = raw.reward
    if return_moments is not None:
        # Rewards are only scaled: a shift or a curve would change which policy is best.
        # Returns that hardly vary are scaled by their size.
        variance = jnp.maximum(return_moments.variance, (return_moments.mean / 10) ** 2)
        reward = reward / jnp.sqrt(variance + 1e-8)
        reward = reward if reward_clip is None else jnp.clip(reward, -reward_clip, reward_clip)
    return raw._replace(
        observation=policy.normalize(raw.observation),
        next_observation=policy.normalize(raw.next_observation),
        reward=reward,
    )
