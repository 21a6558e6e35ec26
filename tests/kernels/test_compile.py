"""The kernels compile to machine code for Ampere and Hopper. That takes no GPU."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl import kernels
from jaxrl.kernels import launch
from tests.kernels.programs import FAMILIES

pytest.importorskip("triton")

# Triton chooses between compiling and interpreting when it is imported, so this has its own process.
COMPILE = """
import json, pathlib, runpy, sys, triton
from triton.backends.compiler import GPUTarget

types = {"float32": "fp32", "int32": "i32", "uint32": "u32", "uint8": "u8", "int8": "i8", "bool": "i1"}
for path in pathlib.Path(sys.argv[1]).glob("*.py"):
    name, warps, dtypes = json.loads(path.with_suffix(".json").read_text())
    kernel = runpy.run_path(str(path))[name]
    signature = {key: "*" + types[dtype] for key, dtype in zip(kernel.arg_names, dtypes, strict=True)}
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature),
        target=GPUTarget("cuda", int(sys.argv[2]), 32),
        options={"num_warps": warps, "num_stages": 1},
    )
    assert compiled.asm["cubin"] and f"sm_{sys.argv[2]}" in compiled.asm["ptx"]
    print(name)
"""


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile(capability, tmp_path, monkeypatch):
    def record(source, inputs, outputs, programs):
        path = tmp_path / f"kernel{abs(hash(source.text))}.py"
        path.write_text(source.text)
        dtypes = [array.dtype.name for array in (*inputs, *outputs)]
        path.with_suffix(".json").write_text(json.dumps([source.name, source.warps, dtypes]))
        return [jnp.zeros(output.shape, output.dtype) for output in outputs]

    monkeypatch.setattr(launch, "_call", record)
    options = {"backend": "fused", "preset": False, "hidden_sizes": (20,)}
    jaxrl.ppo("CartPole-v1", num_envs=5, shared_torso=True, **options)
    jaxrl.a2c("Pendulum-v1", num_envs=100, activation="relu", precision="bfloat16", **options)
    jaxrl.cem("FrozenLake-misc", search="parameters", **options)
    # The front end, where a primitive's code can fail, is the same for both.
    for function, inputs in list(FAMILIES.values())[capability == 80 :: 2]:
        jax.eval_shape(lambda batch, function=function: kernels.map_rows(function, batch), inputs())

    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", COMPILE, tmp_path, str(capability)]
    names = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert set(names.split()) == {
        f"jaxrl_{name}" for name in ("rollout", "values", "descent", "gradient", "step")
    }
