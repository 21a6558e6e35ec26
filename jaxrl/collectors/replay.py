"""Experience replay: step the environments, store what happened, and sample from all that is stored."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Rollout, Transitions
from jaxrl.collectors.base import Collector
from jaxrl.collectors.buffer import Buffer, cut_episodes, empty_buffer, sample_windows, write
from jaxrl.collectors.rollout import RolloutState, normalize_rollout, record_rollout, rollout, run_envs
from jaxrl.envs.adapter import Env
from jaxrl.envs.spaces import Box, action_example, encoded_example
from jaxrl.envs.wrappers import FrameStack
from jaxrl.networks.explorers import UniformActor
from jaxrl.networks.policy import Policy
from jaxrl.settings.shared import ReplaySettings

# Below this, finding the next observation elsewhere costs more time than its copy costs memory.
_LARGE_OBSERVATION_BYTES = 64
_STEPS_FOR_EACH_FINAL = 8


class ReplayState(RolloutState):
    buffer: Buffer

    def restarted(self, env: Env) -> Self:
        return super().restarted(env).replace(buffer=cut_episodes(self.buffer, self.observation))


def join_steps(window: Rollout, gamma: Array) -> Transitions:
    """One transition from one window, `[n_step, ...]`, that stops at the first episode end in it."""
    if len(window.reward) == 1:
        step = jax.tree.map(lambda field: field[0], window)
        return Transitions(step.observation, step.action, step.reward, step.terminated, step.next_observation)
    times = jnp.arange(len(window.reward))
    last = jnp.min(times, where=window.terminated | window.truncated, initial=len(times) - 1)
    reward = jnp.sum(gamma**times * window.reward, where=times <= last)
    terminated, next_observation = ops.take_rows((window.terminated, window.next_observation), last)
    return Transitions(
        window.observation[0], window.action[0], reward, terminated, next_observation, last + 1
    )


def replay(env: Env, settings: ReplaySettings) -> Collector:
    """`Transitions`, drawn after each few steps."""
    settings.check_buffer()
    num_envs, fill_steps = settings.num_envs, math.ceil(settings.learning_starts / settings.num_envs)
    examples, finals = (encoded_example(env.observation_space), action_example(env.action_space)), 0
    is_large = examples[0].size * examples[0].dtype.itemsize > _LARGE_OBSERVATION_BYTES
    if is_large if settings.compact_replay is None else settings.compact_replay:
        finals = max(
            settings.buffer_size // _STEPS_FOR_EACH_FINAL, num_envs * max(fill_steps, settings.num_steps)
        )
        if isinstance(stack := env.source, FrameStack) and isinstance(env.observation_space, Box):
            has_room = settings.buffer_size >= num_envs * (stack.count + settings.num_steps + settings.n_step)
            examples = stack.frame() if has_room else examples[0], examples[1]

    def gather(state: ReplayState, policy: Policy, settings: ReplaySettings, steps: int) -> tuple:
        state, raw, totals = run_envs(env, state, policy, settings, steps)
        if isinstance(env.action_space, Box):
            # Critics must learn the value of what the environment was given.
            raw = raw._replace(action=jnp.clip(raw.action, -1.0, 1.0))
        return record_rollout(state.replace(buffer=write(state.buffer, raw)), raw, totals)

    def init(key: Array, env_params: ArrayTree, policy: Policy, settings: ReplaySettings) -> ReplayState:
        started = rollout(env, settings).init(key, env_params, policy, settings)
        state = ReplayState(**vars(started), buffer=empty_buffer(settings.buffer_size, *examples, finals))
        if not fill_steps:
            return state
        uniform = policy.replace(network=UniformActor(env.action_space), params={})
        filled, _ = gather(state.replace(noise_memory=None), uniform, settings, fill_steps)
        return filled.replace(noise_memory=state.noise_memory)

    def collect(
        state: ReplayState, policy: Policy, settings: Any
    ) -> tuple[ReplayState, Transitions, Metrics]:
        state, metrics = gather(state, policy, settings, settings.num_steps)
        key, sample_key = jax.random.split(state.key)
        shape = settings.gradient_steps, settings.batch_size
        windows = sample_windows(state.buffer, sample_key, shape, state.observation, settings.n_step)
        # Rows are stored raw, so that old ones are normalised by the latest statistics.
        windows = normalize_rollout(windows, policy, state.return_moments, settings.reward_clip)
        join = jax.vmap(jax.vmap(join_steps, (1, None)), (1, None))
        return state.replace(key=key), join(windows, settings.gamma), metrics

    return Collector(init, collect, num_envs * settings.num_steps, initial_steps=num_envs * fill_steps)
