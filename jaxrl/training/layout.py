"""Where a cohort's members run: on which devices, and how many at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from chex import ArrayTree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.xla_client import make_cpu_client

from jaxrl.errors import ConfigError
from jaxrl.execution import shards
from jaxrl.settings import Rule
from jaxrl.training.job import Cohort

MEMBERS = "members"

# On a CPU, a group's arrays should stay in a core's cache.
_CPU_GROUP_BYTES = 2**20
_CPU_GROUP_LIMIT = 16
_MOST_COPIED_BYTES = 2**25
# Arrays of about the largest size that an update holds at once.
_LIVE_ARRAYS = 12
# The least work in a gradient step, as rows and as rows times parameters, that repays an exchange.
_ROWS_PER_DEVICE = 192
_WORK_PER_CORE = 4_000_000
_WORK_PER_ACCELERATOR = 1_000_000_000
_MOST_CORES_PER_RUN = 8


class Layout(NamedTuple):
    """Each device of the mesh runs `groups` groups in turn, and each group is `size` members, vmapped.

    On a mesh whose axis is `shards.AXIS`, all devices work on one member instead.
    """

    mesh: Mesh
    groups: int
    size: int

    @staticmethod
    def in_one_group(mesh: Mesh, members: int) -> "Layout":
        return Layout(mesh, 1, math.ceil(members / mesh.shape.get(MEMBERS, 1)))

    @property
    def slots(self) -> int:
        """Members, padded to fill every group."""
        return self.mesh.shape.get(MEMBERS, 1) * self.groups * self.size

    @property
    def spec(self) -> PartitionSpec:
        return PartitionSpec(MEMBERS) if MEMBERS in self.mesh.shape else PartitionSpec()

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, self.spec)

    @property
    def is_local(self) -> bool:
        """Whether this host has any of its devices."""
        return bool(self.mesh.local_devices)

    def types(self, tree: ArrayTree) -> Any:
        """One member's types, as those of all slots on the devices."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.slots, *x.shape), x.dtype, sharding=self.sharding), tree
        )

    def place(self, tree: Any) -> Any:
        """Host arrays, one row per member, padded with the last row and put on the devices."""

        def place(leaf: np.ndarray) -> jax.Array:
            rows, shape = np.minimum(np.arange(self.slots), len(leaf) - 1), (self.slots, *leaf.shape[1:])

            # Indexing copies, so the device never writes to the caller's array.
            def shard(index: Any) -> np.ndarray:
                return leaf[rows[index[0]]]

            return jax.make_array_from_callback(shape, self.sharding, shard, leaf.dtype)

        return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else place(leaf), tree)

    def map(self, function: Callable, inputs: ArrayTree) -> Any:
        """`function` of each member on one device."""
        if self.groups == 1:
            return each(function)(*inputs)
        grouped = jax.tree.map(lambda leaf: leaf.reshape(self.groups, self.size, *leaf.shape[1:]), inputs)
        results = jax.lax.map(lambda group: each(function)(*group), grouped)
        return jax.tree.map(lambda leaf: leaf.reshape(self.groups * self.size, *leaf.shape[2:]), results)

    def update(self, function: Callable, members: ArrayTree) -> Any:
        """Replace each group by `function(group)`, in place."""

        def update(index: jax.Array, members: ArrayTree) -> ArrayTree:
            first = index * self.size
            group = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, self.size), members)
            return jax.tree.map(
                lambda leaf, new: jax.lax.dynamic_update_slice_in_dim(leaf, new, first, 0),
                members,
                function(group),
            )

        return function(members) if self.groups == 1 else jax.lax.fori_loop(0, self.groups, update, members)


def each(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`, except that a lone member keeps its plainer and faster program."""

    def mapped(*args: Any) -> Any:
        if len(jax.tree.leaves(args)[0]) > 1:
            return jax.vmap(function)(*args)
        result = function(*jax.tree.map(lambda leaf: leaf[0], args))
        return jax.tree.map(lambda leaf: leaf[None], result)

    return mapped


def choose_meshes(cohorts: Sequence[Cohort], parameters: Sequence[int], devices: int | None) -> list[Mesh]:
    """Each cohort takes the next devices in turn: one for each member, or several for one member's rows.

    `devices` is how many to use; by default, as many as help. `parameters` counts one member's weights.
    """
    available, meshes = available_devices(devices), []
    on_cpu, turns = available[0].platform == "cpu", itertools.cycle(range(len(available)))
    for cohort, weights in zip(cohorts, parameters, strict=True):
        count, axis, rows = min(len(available), len(cohort.indices)), MEMBERS, cohort.algo.shared_rows
        if len(cohort.indices) == 1 and rows:
            count, axis = max(len(available) // len(cohorts), 1), shards.AXIS
            if jax.process_count() > 1:
                # Programs that exchange results across hosts could wait for each other.
                count = count if len(cohorts) == 1 else 1
            elif devices is None and on_cpu and not cohort.algo.is_one_descent:
                # Cores can reach two independent exchanges in different orders, and then wait for ever.
                count = 1
            elif devices is None:
                work = rows * weights // (_WORK_PER_CORE if on_cpu else _WORK_PER_ACCELERATOR)
                count = max(
                    1, min(count, work, rows // _ROWS_PER_DEVICE, _MOST_CORES_PER_RUN if on_cpu else count)
                )
        own = [available[index] for index in sorted(itertools.islice(turns, count))]
        meshes.append(Mesh(own if count > 1 or len(cohorts) > 1 else jax.devices()[:1], (axis,)))
    return meshes


def choose_layout(
    mesh: Mesh, members: int, largest_array: int, buffer_bytes: int, spare_bytes: int
) -> Layout:
    """Groups, from one member's largest temporary and replay buffer, and a device's spare memory."""
    each = Layout.in_one_group(mesh, members).size
    most = spare_bytes // (_LIVE_ARRAYS * largest_array)
    # Each group's buffers are copied out and back in every chunk, which soon costs more than the cache gains.
    if mesh.devices.flat[0].platform == "cpu" and each * buffer_bytes <= _MOST_COPIED_BYTES:
        most = min(most, _CPU_GROUP_BYTES // largest_array, _CPU_GROUP_LIMIT)
    elif most < each:
        most = spare_bytes // (_LIVE_ARRAYS * largest_array + buffer_bytes)
    groups = math.ceil(each / max(most, 1))
    return Layout(mesh, groups, math.ceil(each / groups))


def available_devices(count: int | None = None) -> Sequence[Any]:
    """JAX's devices or, where it sees a CPU as one device, one for each core."""
    devices: Sequence[Any] = jax.devices()
    if len(devices) == 1 and devices[0].platform == "cpu":
        devices = _core_devices()
    if count is None:
        return devices
    if jax.process_count() > 1:
        raise ConfigError("devices cannot be set on several hosts: they all take part.")
    return devices[: Rule("devices", int, limits={"at_least": 1, "at_most": len(devices)}).parse(count)]


@functools.cache
def _core_devices() -> Sequence[Any]:
    # A client of our own works after JAX has started, and leaves `jax.devices()` as it is.
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    client: Any = make_cpu_client(num_devices=cores)
    return client.devices()
