"""Where a cohort's members run: on which devices, and how many at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from chex import ArrayTree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.xla_client import make_cpu_client

from jaxrl.algorithms.algorithm import Algorithm
from jaxrl.errors import ConfigError
from jaxrl.execution import shards
from jaxrl.settings import Rule

MEMBERS = "members"

# On a CPU, a group's arrays should stay in a core's cache.
_CPU_GROUP_BYTES = 2**20
_CPU_GROUP_LIMIT = 16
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

    def place(self, tree: Any) -> Any:
        """Host arrays, one row per member, padded with the last row and put on the devices."""

        def place(leaf: np.ndarray) -> jax.Array:
            # Indexing copies, so the device never writes to the caller's array.
            padded = leaf[np.minimum(np.arange(self.slots), len(leaf) - 1)]
            return jax.make_array_from_callback(padded.shape, self.sharding, lambda index: padded[index])

        return jax.tree.map(place, tree)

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


def choose_layout(
    algo: Algorithm, members: int, devices: int | None, parameters: int, largest_array: int, spare_bytes: int
) -> Layout:
    """Spread the members over the devices, or one large member's rows.

    `devices` is how many to use; by default, as many as help. `parameters` counts one member's weights,
    `largest_array` is the size of its largest temporary, and `spare_bytes` the memory left beside the states.
    """
    available = available_devices(devices)
    on_cpu = available[0].platform == "cpu"
    several_hosts = jax.process_count() > 1
    if members == 1 and algo.shared_rows:
        count = len(available)
        if devices is None and not several_hosts:
            work = algo.shared_rows * parameters // (_WORK_PER_CORE if on_cpu else _WORK_PER_ACCELERATOR)
            useful = min(work, algo.shared_rows // _ROWS_PER_DEVICE)
            count = max(1, min(count, useful, _MOST_CORES_PER_RUN if on_cpu else count))
        return Layout(Mesh(_first(available, count), (shards.AXIS,)), 1, 1)

    count = len(available) if several_hosts else min(len(available), members)
    each = math.ceil(members / count)
    most = spare_bytes // (count * _LIVE_ARRAYS * largest_array)
    if on_cpu:
        most = min(most, _CPU_GROUP_BYTES // largest_array, _CPU_GROUP_LIMIT)
    groups = math.ceil(each / max(most, 1))
    return Layout(Mesh(_first(available, count), (MEMBERS,)), groups, math.ceil(each / groups))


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


def _first(devices: Sequence[Any], count: int) -> Sequence[Any]:
    return devices[:count] if count > 1 else jax.devices()[:1]


@functools.cache
def _core_devices() -> Sequence[Any]:
    # A client of our own works after JAX has started, and leaves `jax.devices()` as it is.
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    client: Any = make_cpu_client(num_devices=cores)
    return client.devices()
