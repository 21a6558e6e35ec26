"""A ring of raw transitions on the device, written in place and sampled by index."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.batches import Rollout


class InPlace(NamedTuple):
    """Marks arrays, `[capacity, ...]`, as too large to copy.

    When `train` discards an update, it puts back only the rows that the update wrote.
    """

    arrays: Any

    @staticmethod
    def marks(node: object) -> bool:
        return isinstance(node, InPlace)

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.arrays)[0])

    def put(self, indices: Array, rows: Any) -> "InPlace":
        """An index of `capacity` writes nothing."""
        # A lone row is written twice. XLA would fuse a single write into the next read, and copy the buffer.
        indices, rows = jax.tree.map(lambda x: jnp.repeat(x, 2 if len(x) == 1 else 1, 0), (indices, rows))
        return InPlace(
            jax.tree.map(lambda old, new: old.at[indices].set(new, mode="drop"), self.arrays, rows)
        )


class Finals(NamedTuple):
    """A ring of the last observations of episodes, which no later row begins with."""

    rows: InPlace
    """Each observation, and the number of the step that led to it."""
    position: Array
    ends: Array
    """How many have been written. Like `steps`, it wraps."""
    steps: Array


class Buffer(NamedTuple):
    """The last `size` steps. Environments take turns, so row i continues in row i + num_envs.

    With `finals`, each observation is stored once, and a row's `next_observation` is an index into those.
    Of stacked frames it can hold just the newest, as the others are in the rows before.
    """

    rows: InPlace
    position: Array
    """The next row to write."""
    size: Array
    finals: Finals | None = None

    @property
    def capacity(self) -> int:
        return self.rows.capacity


def empty_buffer(capacity: int, observation: Any, action: Any, finals: int = 0) -> Buffer:
    """A buffer for steps with the shapes and dtypes of this `observation` and `action`."""

    def zeros(count: int, kind: Any) -> Array:
        return jnp.zeros((count, *kind.shape), kind.dtype)

    number, flag, index = (jax.ShapeDtypeStruct((), dtype) for dtype in (jnp.float32, bool, jnp.int32))
    step = observation, action, number, flag, flag, index if finals else observation
    # An unused place seems older than any row.
    ring = InPlace((zeros(finals, observation), jnp.full(finals, 2**31, jnp.uint32)))
    own = Finals(ring, jnp.int32(0), jnp.uint32(0), jnp.uint32(0)) if finals else None
    # The first rows follow an episode's end, as do those of every other episode.
    rows = Rollout(*(zeros(capacity, x) for x in step))._replace(truncated=jnp.ones(capacity, bool))
    return Buffer(InPlace(rows), jnp.int32(0), jnp.int32(0), own)


def write(buffer: Buffer, steps: Rollout) -> Buffer:
    """Put `steps`, `[num_steps, num_envs, ...]`, in place of the oldest rows."""
    count, rows, finals = steps.reward.size, steps.flatten(), buffer.finals
    # The oldest rows only lend their frames to the next.
    lenders = steps.reward.shape[1] * (_stacking(buffer, rows.observation)[0] - 1)
    size = jnp.minimum(buffer.size + count, buffer.capacity - lenders)
    if finals is not None:
        numbers, ended = finals.steps + jnp.arange(count, dtype=jnp.uint32), rows.terminated | rows.truncated
        finals, places = _add_finals(finals, ended, _newest(buffer, rows.next_observation), numbers)
        finals = finals._replace(steps=finals.steps + count)
        # Rows from before the oldest final observation may have lost theirs.
        since = finals.steps - ops.take_rows(finals.rows.arrays[1], finals.position)
        size = jnp.int32(jnp.clip(since, count, jnp.uint32(size)))
        rows = rows._replace(observation=_newest(buffer, rows.observation), next_observation=places)
    indices = (buffer.position + jnp.arange(count)) % buffer.capacity
    return Buffer(buffer.rows.put(indices, rows), (buffer.position + count) % buffer.capacity, size, finals)


def cut_episodes(buffer: Buffer, latest: Array) -> Buffer:
    """Truncate each environment's episode at its newest step, which led to `latest`."""
    indices = (buffer.position + jnp.arange(-len(latest), 0)) % buffer.capacity
    rows, finals = ops.take_rows(buffer.rows.arrays, indices), buffer.finals
    is_open = ~(rows.terminated | rows.truncated)
    if finals is not None:
        finals, places = _add_finals(
            finals, is_open, _newest(buffer, latest), jnp.full(len(latest), finals.steps)
        )
        rows = rows._replace(next_observation=jnp.where(is_open, places, rows.next_observation))
    rows = rows._replace(truncated=rows.truncated | is_open)
    return buffer._replace(rows=buffer.rows.put(indices, rows), finals=finals)


def _add_finals(finals: Finals, ended: Array, observations: Array, numbers: Array) -> tuple[Finals, Array]:
    room, ends = finals.rows.capacity, ended.sum()
    places = (finals.position + jnp.cumsum(ended) - 1) % room
    ring = finals.rows.put(jnp.where(ended, places, room), (observations, numbers))
    return Finals(ring, (finals.position + ends) % room, finals.ends + jnp.uint32(ends), finals.steps), places


def _stacking(buffer: Buffer, observations: Array) -> tuple[int, int]:
    """How many of the buffer's frames make one of these observations, and along which axis."""
    frame = buffer.rows.arrays.observation.shape[1:]
    sides = ((observations.shape[axis] // frame[axis], axis) for axis in range(-len(frame), 0))
    return max(sides, default=(1, 0))


def _newest(buffer: Buffer, observations: Array) -> Array:
    count, axis = _stacking(buffer, observations)
    return observations if count == 1 else jnp.split(observations, count, axis)[-1]


def sample_windows(buffer: Buffer, key: Array, shape: tuple[int, ...], latest: Array, n_step: int) -> Rollout:
    """Runs of steps, `[n_step, *shape, ...]`, from uniformly random rows, with replacement.

    `latest` is what each environment sees now. Its newest step counts as truncated: nothing follows it yet.
    """
    num_envs = len(latest)
    offsets = jnp.expand_dims(num_envs * jnp.arange(n_step), range(1, 1 + len(shape)))
    ages = jax.random.randint(key, (1, *shape), 0, buffer.size) - offsets
    indices, is_newest = (buffer.position - 1 - ages) % buffer.capacity, ages < num_envs
    windows = ops.take_rows(buffer.rows.arrays, indices)
    if buffer.finals is not None:
        sources = (
            ops.take_rows(buffer.finals.rows.arrays[0], windows.next_observation),
            ops.take_rows(_newest(buffer, latest), (-1 - ages) % num_envs),
            ops.take_rows(buffer.rows.arrays.observation, (indices + num_envs) % buffer.capacity),
        )
        ended, newest = (
            x.reshape(x.shape + (1,) * (latest.ndim - 1))
            for x in (windows.terminated | windows.truncated, is_newest)
        )
        windows = windows._replace(
            next_observation=jnp.where(ended, sources[0], jnp.where(newest, *sources[1:]))
        )
    count, axis = _stacking(buffer, latest)
    if count > 1:
        frames, rows = [windows.observation, windows.next_observation], buffer.rows.arrays
        for _ in range(count - 1):
            # An episode starts with copies of its first frame.
            earlier = (indices - num_envs) % buffer.capacity
            is_first = jnp.logical_or(*ops.take_rows((rows.terminated, rows.truncated), earlier))
            indices = jnp.where(is_first, indices, earlier)
            frames.insert(0, ops.take_rows(rows.observation, indices))
        stacks = jnp.concatenate(frames[:-1], axis), jnp.concatenate(frames[1:], axis)
        windows = windows._replace(observation=stacks[0], next_observation=stacks[1])
    return windows._replace(truncated=windows.truncated | is_newest)


def undo_limit(buffer: Buffer) -> int:
    """How many steps can be taken before one overwrites another."""
    return (buffer.finals or buffer).rows.capacity


def save_rows(buffer: Buffer, steps: int) -> tuple[Buffer, list[tuple[Array, Any]]]:
    """The same buffer, and the indices and contents of whatever its next `steps` steps could overwrite."""
    at_risk = []
    rings: list[Buffer | Finals] = [buffer, buffer.finals] if buffer.finals else [buffer]
    for ring in rings:
        indices = (ring.position + jnp.arange(steps)) % ring.rows.capacity
        at_risk.append((indices, jax.lax.optimization_barrier(ops.take_rows(ring.rows.arrays, indices))))
    # Writing them back orders this read before later writes. XLA would copy the buffer otherwise.
    return _with_rows(buffer, at_risk), at_risk


def restore_rows(buffer: Buffer, at_risk: list[tuple[Array, Any]], then: Buffer, steps: Array) -> Buffer:
    """Undo all writes but those of the `steps` that count since `at_risk` was taken from `then`."""
    kept = [steps, *([buffer.finals.ends - then.finals.ends] if buffer.finals and then.finals else [])]
    return _with_rows(
        buffer,
        [
            (jnp.where(jnp.arange(len(indices), dtype=jnp.uint32) < count, buffer.capacity, indices), rows)
            for (indices, rows), count in zip(at_risk, kept, strict=True)
        ],
    )


def _with_rows(buffer: Buffer, writes: list[tuple[Array, Any]]) -> Buffer:
    finals = buffer.finals and buffer.finals._replace(rows=buffer.finals.rows.put(*writes[1]))
    return buffer._replace(rows=buffer.rows.put(*writes[0]), finals=finals)
