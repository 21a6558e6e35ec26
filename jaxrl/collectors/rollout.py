"""Fixed-length rollouts from environments that restart by themselves."""

from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, RecurrentRollout, Rollout
from jaxrl.collectors.base import (
    Collector,
    CollectorState,
    EpisodeTotals,
    record_episodes,
    record_observations,
    start_envs,
)
from jaxrl.envs.adapter import Env
from jaxrl.networks.exploration import NoiseMemory, draw_noise, recall, sample_with, start_memory
from jaxrl.networks.policy import Policy
from jaxrl.settings.shared import RolloutSettings


class RolloutState(CollectorState):
    return_moments: ops.Moments | None
    memory: Array | None
    """A recurrent policy's, in each environment."""
    noise_memory: NoiseMemory | None
    """Carries correlated noise from one update into the next. Without it, each draws afresh."""

    def restarted(self, env: Env) -> Self:
        memory, noise_memory = jax.tree.map(jnp.zeros_like, (self.memory, self.noise_memory))
        return super().restarted(env).replace(memory=memory, noise_memory=noise_memory)


S = TypeVar("S", bound=RolloutState)


def rollout(env: Env, settings: RolloutSettings) -> Collector:
    def init(key: Array, env_params: ArrayTree, policy: Policy, settings: RolloutSettings) -> RolloutState:
        state = start_envs(env, key, env_params, policy, settings)
        example, _ = policy.forward(state.observation[0], policy.initial_memory())
        return RolloutState(
            **vars(state),
            return_moments=ops.init_moments() if settings.normalize_rewards else None,
            memory=policy.initial_memory(settings.num_envs),
            noise_memory=start_memory(example, settings.num_envs),
        )

    def collect(before: S, policy: Policy, settings: RolloutSettings) -> tuple[S, tuple, Metrics]:
        state, raw, totals = run_envs(env, before, policy, settings, settings.num_steps)
        state, metrics = record_rollout(state, raw, totals)
        # The policy holds the statistics that it acted on, so the learner sees the same inputs.
        steps = normalize_rollout(raw, policy, state.return_moments, settings.reward_clip)
        return state, steps if before.memory is None else RecurrentRollout(steps, before.memory), metrics

    return Collector(init, collect, settings.num_envs * settings.num_steps, learned_whole=True)


def run_envs(
    env: Env, state: S, policy: Policy, settings: Any, num_steps: int
) -> tuple[S, Rollout, EpisodeTotals]:
    """Step every environment `num_steps` times. Also gives each episode's totals after each step."""
    shape = num_steps, len(state.observation)
    key, env_key, action_key = jax.random.split(state.key, 3)
    randomness = env.draw(env_key, state.env_params, shape)
    example, _ = policy.forward(state.observation[0], policy.initial_memory())
    noise = draw_noise(example, action_key, shape)

    def step(carry: tuple, draws: tuple) -> tuple[tuple, tuple[Rollout, EpisodeTotals]]:
        (env_state, observation, totals, noise_memory, memory), (randomness, noise) = carry, draws
        distribution, memory = policy.forward(observation, memory)
        if noise_memory:
            noise = recall(distribution, noise_memory, noise)
        action = sample_with(distribution, noise)
        result = env.step(randomness, env_state, action, state.env_params, state.bounds)
        ended, totals = result.terminated | result.truncated, totals.add(env, result, settings.gamma)
        kept, memory = jax.tree.map(lambda leaf: jnp.where(ended, 0.0, leaf), (totals, memory))
        if noise_memory:
            noise_memory = noise_memory.after_step(noise, ended)
        outcome = result.reward, result.terminated, result.truncated, result.final_observation
        carry = result.state, result.observation, kept, noise_memory, memory
        return carry, (Rollout(observation, action, *outcome), totals)

    memories = state.noise_memory or start_memory(example, shape[1]), state.memory
    envs = state.env_state, state.observation, state.totals, *memories
    (env_state, observation, totals, noise_memory, memory), (raw, after) = settings.backend.scan_rows(
        step, envs, (randomness, noise)
    )
    state = state.replace(key=key, env_state=env_state, observation=observation, totals=totals)
    return state.replace(memory=memory, noise_memory=noise_memory if state.noise_memory else None), raw, after


def record_rollout(state: S, raw: Rollout, totals: EpisodeTotals) -> tuple[S, Metrics]:
    """Add a raw rollout to the step count, the episode statistics and the normalisers."""
    ended = raw.terminated | raw.truncated
    state = state.replace(steps=state.steps.add(ended.size))
    if state.return_moments is not None:
        moments = ops.update_moments(state.return_moments, totals.discounted_return)
        state = state.replace(return_moments=moments)
    state = record_observations(state, raw.observation)
    state, metrics = record_episodes(state, totals.episode_return, totals.length, totals.info, ended)
    return state, {**metrics, "reward": raw.reward.mean()}


def normalize_rollout(
    raw: Rollout, policy: Policy, return_moments: ops.Moments | None, reward_clip: float | None = None
) -> Rollout:
    reward = raw.reward
    if return_moments is not None:
        # Rewards are only scaled: a shift or a curve would change which policy is best.
        # Returns that hardly vary are scaled by their size, unless a clip keeps the rewards in check.
        floor = (return_moments.mean / 10) ** 2 if reward_clip is None else 0.0
        reward = reward / jnp.sqrt(jnp.maximum(return_moments.variance, floor) + 1e-8)
    reward = reward if reward_clip is None else jnp.clip(reward, -reward_clip, reward_clip)
    return raw._replace(
        observation=policy.normalize(raw.observation),
        next_observation=policy.normalize(raw.next_observation),
        reward=reward,
    )
