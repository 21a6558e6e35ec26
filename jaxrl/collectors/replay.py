"""Experience replay: a ring of transitions on the device, written in place and sampled by index."""

import dataclasses
import math
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Collector, CollectorState, Metrics, Storage
from jaxrl.collectors.rollout import (
    Rollout,
    RolloutSettings,
    normalize_rollout,
    record_rollout,
    rollout,
    run_envs,
)
from jaxrl.envs.adapter import Env
from jaxrl.envs.spaces import Box, action_example, encoded_example
from jaxrl.errors import ConfigError
from jaxrl.networks.explorers import UniformActor
from jaxrl.networks.policy import Policy
from jaxrl.settings import setting


class ReplaySettings(RolloutSettings):
    num_envs: int = 1
    num_steps: int = 1
    gradient_steps: int = setting(1, "Minibatches learned from in each update.", at_least=1)
    batch_size: int = setting(256, "Transitions in each minibatch.", at_least=1)
    buffer_size: int = setting(100_000, "Transitions kept.", at_least=1, at_most=2**30)
    learning_starts: int = setting(1000, "Uniformly random steps that `init` takes.", at_least=0)
    n_step: int = setting(1, "Rewards summed before a target bootstraps.", at_least=1)

    def check_buffer(self) -> None:
        needs = {
            "learning_starts": math.ceil(self.learning_starts / self.num_envs) * self.num_envs,
            "num_envs * num_steps": self.num_envs * self.num_steps,
            "num_envs * n_step": self.num_envs * self.n_step,
        }
        for name, size in needs.items():
            if size > self.buffer_size:
                raise ConfigError(f"buffer_size ({self.buffer_size:,}) must hold {name} ({size:,} steps).")


class Transitions(NamedTuple):
    """Minibatches, `[gradient_steps, batch_size, ...]`, on the same scales as a `Rollout`.

    A transition spans `length` steps of one episode (None means 1), and `reward` is their
    discounted sum. A time limit is not `terminated`: its final observation is worth bootstrapping.
    """

    observation: Array
    action: Array
    reward: Array
    terminated: Array
    next_observation: Array
    length: Array | None = None


class Buffer(NamedTuple):
    """The last `size` steps. Environments take turns, so row i continues in row i + num_envs."""

    rows: Storage
    """A raw `Rollout`, `[capacity, ...]`."""
    position: Array
    """The next row to write."""
    size: Array

    @property
    def capacity(self) -> int:
        return len(self.rows.arrays.reward)


def empty_buffer(capacity: int, observation: Any, action: Any) -> Buffer:
    """A buffer for steps with the shapes and dtypes of this `observation` and `action`."""
    number, flag = jax.ShapeDtypeStruct((), jnp.float32), jax.ShapeDtypeStruct((), bool)
    step = observation, action, number, flag, flag, observation
    rows = Rollout(*(jnp.zeros((capacity, *field.shape), field.dtype) for field in step))
    return Buffer(Storage(rows), jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))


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
        Storage(jax.tree.map(put, buffer.rows.arrays, steps)),
        position=(buffer.position + count) % buffer.capacity,
        size=jnp.minimum(buffer.size + count, buffer.capacity),
    )


def capacity_of(state: CollectorState) -> int:
    """How many steps can be taken before one overwrites another."""
    return state.store.capacity if isinstance(state.store, Buffer) else sys.maxsize


def save_rows(state: CollectorState, steps: int) -> tuple[CollectorState, tuple[Array, Rollout] | None]:
    """The same state, and the indices and contents of the rows that its next `steps` steps will overwrite."""
    if not isinstance(buffer := state.store, Buffer):
        return state, None
    indices = (buffer.position + jnp.arange(steps)) % buffer.capacity
    rows = jax.lax.optimization_barrier(ops.take_rows(buffer.rows.arrays, indices))
    # Writing them back orders this read before later writes. XLA would copy the buffer otherwise.
    return _with_rows(state, indices, rows), (indices, rows)


def restore_rows(
    state: CollectorState, at_risk: tuple[Array, Rollout] | None, then: ops.Counter
) -> CollectorState:
    """Undo the writes of steps that `state` does not count. `at_risk` was taken at the count `then`."""
    if at_risk is None:
        return state
    (indices, rows), buffer = at_risk, state.store
    is_kept = jnp.arange(len(indices), dtype=jnp.uint32) < state.steps.low - then.low
    return _with_rows(state, jnp.where(is_kept, buffer.capacity, indices), rows)


def _with_rows(state: CollectorState, indices: Array, rows: Rollout) -> CollectorState:
    arrays = jax.tree.map(
        lambda column, new: column.at[indices].set(new, mode="drop"), state.store.rows.arrays, rows
    )
    return state._replace(store=state.store._replace(rows=Storage(arrays)))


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

    def gather(state: CollectorState, policy: Policy, num_steps: int, gamma: Array) -> Any:
        state, raw, totals = run_envs(env, state, policy, num_steps, gamma)
        if isinstance(env.action_space, Box):
            # Critics must learn the value of what the environment was given.
            raw = raw._replace(action=jnp.clip(raw.action, -1.0, 1.0))
        return record_rollout(state._replace(store=write(state.store, raw)), raw, totals)

    def init(key: Array, env_params: Any, policy: Policy, settings: Any) -> CollectorState:
        state = rollout(env, settings).init(key, env_params, policy, settings)
        examples = encoded_example(env.observation_space), action_example(env.action_space)
        filled = state._replace(store=empty_buffer(settings.buffer_size, *examples), noise_memory=None)
        if fill_steps:
            uniform = dataclasses.replace(policy, network=UniformActor(env.action_space), params={})
            filled, _ = gather(filled, uniform, fill_steps, settings.gamma)
        return filled._replace(noise_memory=state.noise_memory)

    def collect(state: CollectorState, policy: Policy, settings: Any) -> tuple[CollectorState, Any, Metrics]:
        state, metrics = gather(state, policy, settings.num_steps, settings.gamma)
        key, sample_key = jax.random.split(state.key)
        shape = settings.gradient_steps, settings.batch_size
        windows = sample_windows(state.store, sample_key, shape, num_envs, settings.n_step)
        # Rows are stored raw, so that old ones are normalised by the latest statistics.
        windows = normalize_rollout(windows, policy, state.return_moments, settings.reward_clip)
        join = jax.vmap(jax.vmap(join_steps, (1, None)), (1, None))
        return state._replace(key=key), join(windows, settings.gamma), metrics

    return Collector(init, collect, num_envs * settings.num_steps, initial_steps=num_envs * fill_steps)
