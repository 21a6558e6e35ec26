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
    return Buffer(InPlace(Rollout(*(zeros(capacity, x) for x in step))), jnp.int32(0), jnp.int32(0), own)


def write(buffer: Buffer, steps: Rollout) -> Buffer:
    """Put `steps`, `[num_steps, num_envs, ...]`, in place of the oldest rows."""
    count, rows, finals = steps.reward.size, steps.flatten(), buffer.finals
    size = jnp.minimum(buffer.size + count, buffer.capacity)
    if finals is not None:
        ended, room = rows.terminated | rows.truncated, finals.rows.capacity
        places, ends = (finals.position + jnp.cumsum(ended) - 1) % room, ended.sum()
        numbered = rows.next_observation, finals.steps + jnp.arange(count, dtype=jnp.uint32)
        ring = finals.rows.put(jnp.where(ended, places, room), numbered)
        finals = Finals(
            ring, (finals.position + ends) % room, finals.ends + jnp.uint32(ends), finals.steps + count
        )
        # Rows from before the oldest final observation may have lost theirs.
        since = finals.steps - ops.take_rows(ring.arrays[1], finals.position)
        size, rows = (
            jnp.int32(jnp.clip(since, count, jnp.uint32(size))),
            rows._replace(next_observation=places),
        )
    indices = (buffer.position + jnp.arange(count)) % buffer.capacity
    return Buffer(buffer.rows.put(indices, rows), (buffer.position + count) % buffer.capacity, size, finals)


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
            ops.take_rows(latest, (-1 - ages) % num_envs),
            ops.take_rows(buffer.rows.arrays.observation, (indices + num_envs) % buffer.capacity),
        )
        ended, newest = (
            x.reshape(x.shape + (1,) * (latest.ndim - 1))
            for x in (windows.terminated | windows.truncated, is_newest)
        )
        windows = windows._replace(
            next_observation=jnp.where(ended, sources[0], jnp.where(newest, *sources[1:]))
        )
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
