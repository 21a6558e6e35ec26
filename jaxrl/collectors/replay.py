"""Experience replay: a ring of transitions on the device, written in place and sampled by index."""

import math
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Metrics, Rollout, Transitions
from jaxrl.collectors.base import Collector, CollectorState
from jaxrl.collectors.rollout import RolloutState, normalize_rollout, record_rollout, rollout, run_envs
from jaxrl.envs.adapter import Env
from jaxrl.envs.spaces import Box, action_example, encoded_example
from jaxrl.networks.explorers import UniformActor
from jaxrl.networks.policy import Policy
from jaxrl.settings.shared import ReplaySettings


class InPlace(NamedTuple):
    """Marks a raw `Rollout`, `[capacity, ...]`, as too large to copy.

    When `train` discards an update, it puts back only the rows that the update wrote.
    """

    arrays: Rollout

    @staticmethod
    def marks(node: object) -> bool:
        return isinstance(node, InPlace)


class Buffer(NamedTuple):
    """The last `size` steps. Environments take turns, so row i continues in row i + num_envs."""

    rows: InPlace
    position: Array
    """The next row to write."""
    size: Array

    @property
    def capacity(self) -> int:
        return len(self.rows.arrays.reward)


class ReplayState(RolloutState):
    buffer: Buffer


def empty_buffer(capacity: int, observation: Any, action: Any) -> Buffer:
    """A buffer for steps with the shapes and dtypes of this `observation` and `action`."""
    number, flag = jax.ShapeDtypeStruct((), jnp.float32), jax.ShapeDtypeStruct((), bool)
    step = observation, action, number, flag, flag, observation
    rows = Rollout(*(jnp.zeros((capacity, *field.shape), field.dtype) for field in step))
    return Buffer(InPlace(rows), jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))


def write(buffer: Buffer, steps: Rollout) -> Buffer:
    """Put `steps`, `[num_steps, num_envs, ...]`, in place of the oldest rows."""
    count = steps.reward.size
    # A lone row is written twice. XLA would fuse a single write into the next read, and copy the buffer.
    copies = 2 if count == 1 else 1
    indices = jnp.repeat((buffer.position + jnp.arange(count)) % buffer.capacity, copies)

    def put(column: Array, new: Array) -> Array:
        new = jnp.repeat(new.reshape(count, *column.shape[1:]), copies, 0)
        return column.at[indices].set(new, unique_indices=copies == 1, mode="promise_in_bounds")

    return Buffer(
        InPlace(jax.tree.map(put, buffer.rows.arrays, steps)),
        position=(buffer.position + count) % buffer.capacity,
        size=jnp.minimum(buffer.size + count, buffer.capacity),
    )


def capacity_of(state: CollectorState) -> int:
    """How many steps can be taken before one overwrites another."""
    return state.buffer.capacity if isinstance(state, ReplayState) else sys.maxsize


def save_rows(state: CollectorState, steps: int) -> tuple[CollectorState, tuple[Array, Rollout] | None]:
    """The same state, and the indices and contents of the rows that its next `steps` steps will overwrite."""
    if not isinstance(state, ReplayState):
        return state, None
    buffer = state.buffer
    indices = (buffer.position + jnp.arange(steps)) % buffer.capacity
    rows = jax.lax.optimization_barrier(ops.take_rows(buffer.rows.arrays, indices))
    # Writing them back orders this read before later writes. XLA would copy the buffer otherwise.
    return _with_rows(state, indices, rows), (indices, rows)


def restore_rows(
    state: CollectorState, at_risk: tuple[Array, Rollout] | None, then: ops.Counter
) -> CollectorState:
    """Undo the writes of steps that `state` does not count. `at_risk` was taken at the count `then`."""
    if at_risk is None or not isinstance(state, ReplayState):
        return state
    (indices, rows), buffer = at_risk, state.buffer
    is_kept = jnp.arange(len(indices), dtype=jnp.uint32) < state.steps.low - then.low
    return _with_rows(state, jnp.where(is_kept, buffer.capacity, indices), rows)


def _with_rows(state: ReplayState, indices: Array, rows: Rollout) -> ReplayState:
    arrays = jax.tree.map(
        lambda column, new: column.at[indices].set(new, mode="drop"), state.buffer.rows.arrays, rows
    )
    return state.replace(buffer=state.buffer._replace(rows=InPlace(arrays)))


def sample_windows(buffer: Buffer, key: Array, shape: tuple[int, ...], num_envs: int, n_step: int) -> Rollout:
    """Runs of steps, `[n_step, *shape, ...]`, from uniformly random rows, with replacement.

    Each environment's newest step counts as truncated, since what follows it is not stored yet.
    """
    offsets = jnp.expand_dims(num_envs * jnp.arange(n_step), range(1, 1 + len(shape)))
    ages = jax.random.randint(key, (1, *shape), 0, buffer.size) - offsets
    windows = ops.take_rows(buffer.rows.arrays, (buffer.position - 1 - ages) % buffer.capacity)
    return windows._replace(truncated=windows.truncated | (ages < num_envs))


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
    """Step the environments, store what happened, then sample `Transitions` from all that is stored."""
    settings.check_buffer()
    num_envs, fill_steps = settings.num_envs, math.ceil(settings.learning_starts / settings.num_envs)

    def gather(state: ReplayState, policy: Policy, settings: ReplaySettings, steps: int) -> tuple:
        state, raw, totals = run_envs(env, state, policy, settings, steps)
        if isinstance(env.action_space, Box):
            # Critics must learn the value of what the environment was given.
            raw = raw._replace(action=jnp.clip(raw.action, -1.0, 1.0))
        return record_rollout(state.replace(buffer=write(state.buffer, raw)), raw, totals)

    def init(key: Array, env_params: ArrayTree, policy: Policy, settings: ReplaySettings) -> ReplayState:
        started = rollout(env, settings).init(key, env_params, policy, settings)
        examples = encoded_example(env.observation_space), action_example(env.action_space)
        state = ReplayState(**vars(started), buffer=empty_buffer(settings.buffer_size, *examples))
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
        windows = sample_windows(state.buffer, sample_key, shape, num_envs, settings.n_step)
        # Rows are stored raw, so that old ones are normalised by the latest statistics.
        windows = normalize_rollout(windows, policy, state.return_moments, settings.reward_clip)
        join = jax.vmap(jax.vmap(join_steps, (1, None)), (1, None))
        return state.replace(key=key), join(windows, settings.gamma), metrics

    return Collector(init, collect, num_envs * settings.num_steps, initial_steps=num_envs * fill_steps)
