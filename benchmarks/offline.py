"""Compile for an NVIDIA GPU on a machine that has none, and count what the GPU would do.

XLA's own GPU compiler runs, without autotuning. Nothing is executed, so a time is an estimate.
"""

import collections
import contextlib
import math
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import triton
from jax.experimental import topologies
from triton.backends.nvidia.compiler import get_ptxas

from jaxrl.hardware import Hardware

H100 = Hardware("gpu", "NVIDIA H100 80GB HBM3", 90)
_LIMITS = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "memory_bandwidth": 3_352_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
}
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all"}
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:, |$)(.*)")
_ARRAY = re.compile(r"\b(pred|bf16|[fsu]\d+)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Event(NamedTuple):
    """A launch, or a wait for the host, and how often it happens."""

    name: str
    times: int
    bytes: int
    source: str
    loops: tuple[str, ...]
    """The loops of unknown length around it. Each counts as one turn."""
    is_wait: bool = False


class Resources(NamedTuple):
    name: str
    registers: int
    spilled_bytes: int
    shared_bytes: int


class _Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    operands: str
    rest: str

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.rest)
        return found[1] if found else ""

    def called(self, role: str) -> str:
        return self.attribute(role + r"=%([\w.-]+)")


def microseconds(launches: float, size: float) -> float:
    """An estimate, fitted to Rejax's times for six workloads on an H200."""
    return 1.07 * launches + 0.31 * size / 1e6


def h100() -> Any:
    """A device that programs compile for, but cannot run on."""
    limits = " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    description = (
        f"gpu_device_info {{ {limits} cuda_compute_capability {{ major: 9 }} }} platform_name: 'CUDA' "
        "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 9 } "
        f"device_description_str: '{H100.kind}'"
    )
    # This loads the CUDA plug-in.
    jax.devices()
    return topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1").devices[
        0
    ]


def use_tritons_assembler() -> None:
    """Before JAX starts. Then no CUDA toolkit is needed, and counts do not depend on the one installed."""
    tools = Path(triton.knobs.nvidia.ptxas.path).parents[1]
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={tools} {os.environ.get('XLA_FLAGS', '')}"


@contextlib.contextmanager
def triton_kernels() -> Iterator[dict[str, Resources]]:
    """Gathers what each Triton kernel that is built inside needs."""
    found: dict[str, Resources] = {}

    def listen(metadata: dict[str, Any], metadata_group: dict[str, str], **_: Any) -> None:
        if metadata["hash"] not in found:
            ptx = next(Path(path) for name, path in metadata_group.items() if name.endswith(".ptx"))
            found[metadata["hash"]] = Resources(metadata["name"], *_assemble(ptx), metadata["shared"])

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = listen
        yield found


def _assemble(ptx: Path) -> tuple[int, int]:
    """Registers for each thread, and bytes spilled."""
    target = re.findall(r"^\.target (\w+)", ptx.read_text(), re.MULTILINE)[0]
    tool = get_ptxas(int(re.sub(r"\D", "", target))).path
    command = [tool, "--verbose", f"--gpu-name={target}", ptx, "-o", os.devnull]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    registers, spills = (
        re.findall(x, report) for x in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
    )
    return int(registers[0]), sum(map(int, spills))


def events(program: str) -> list[Event]:
    """What one call of a compiled program does, from its text. A `cond` takes its longest branch."""
    bodies, entry = _computations(program)
    lines = _source_lines(program)

    def walk(body: str, times: int, loops: tuple[str, ...]) -> Iterator[Event]:
        sizes = {step.name: _bytes(step.shape) for step in bodies[body]}
        for step in bodies[body]:
            source = lines.get(step.attribute(r"stack_frame_id=(\d+)"), f"XLA's own {step.operation}")
            if step.operation == "while":
                if turns := step.attribute(r'known_trip_count":\{"n":"(\d+)"'):
                    yield from walk(step.called("body"), times * int(turns), loops)
                    continue
                yield Event(step.name, times, 0, source, (*loops, source), is_wait=True)
                for role in ("condition", "body"):
                    yield from walk(step.called(role), times, (*loops, source))
            elif step.operation == "conditional":
                yield Event(step.name, times, 0, source, loops, is_wait=True)
                branches = _NAME.findall(re.split("metadata|control-pred", step.rest)[0])
                yield from max((list(walk(branch, times, loops)) for branch in branches), key=len)
            elif step.operation == "call":
                yield from walk(step.called("to_apply"), times, loops)
            elif step.operation not in _FREE and not step.operation.endswith("-done"):
                inside = {inner.operation for inner in bodies.get(step.called("calls"), [step])}
                read = [sizes.get(name, 0) for name in _NAME.findall(step.operands)]
                yield Event(step.name, times, _traffic(inside, read, sizes[step.name]), source, loops)

    return list(walk(entry, 1, ()))


def _traffic(operations: set[str], read: list[int], written: int) -> int:
    """Bytes that a kernel moves: all of its operands and results, unless it indexes into them."""
    if operations & {"dynamic-update-slice", "scatter"} and written in read:
        read.remove(written)
        written = max(read, default=0)
    elif operations & {"dynamic-slice", "gather"} and not operations & {"reduce", "dot"}:
        read = [min(size, written) for size in read]
    return written + sum(read)


def _computations(program: str) -> tuple[dict[str, list[_Instruction]], str]:
    bodies: dict[str, list[_Instruction]] = collections.defaultdict(list)
    current = entry = ""
    for line in program.splitlines():
        if head := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current, entry = head[2], head[2] if head[1] else entry
        elif found := _INSTRUCTION.match(line):
            bodies[current].append(_Instruction(*found.groups()))
    return bodies, entry


def _source_lines(program: str) -> dict[str, str]:
    """Each stack frame's number, with its file and line."""
    files = dict(re.findall(r'^(\d+) "(.*)"$', program.partition("\nFunctionNames")[0], re.MULTILINE))
    places = {
        number: f"{'/'.join(Path(files[file]).parts[-2:])}:{line}"
        for number, file, line in re.findall(
            r"^(\d+) \{file_name_id=(\d+) \S+ line=(\d+)", program, re.MULTILINE
        )
    }
    frames = re.findall(r"^(\d+) \{file_location_id=(\d+)", program, re.MULTILINE)
    return {frame: places[place] for frame, place in frames}


def _bytes(shape: str) -> int:
    return sum(
        math.prod(map(int, filter(None, sides.split(",")))) * int(re.sub(r"\D", "", kind) or 8) // 8
        for kind, sides in _ARRAY.findall(shape)
    )
