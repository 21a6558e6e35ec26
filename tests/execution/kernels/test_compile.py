"""The kernels compile to machine code within each card's limits. That takes no GPU."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

# Triton chooses between compiling and interpreting when it is imported, so this has its own process.
PRELUDE = """
import json, jax, jax.numpy as jnp, triton, jaxrl
from jaxrl import hardware
from jaxrl.execution.kernels import compiler, forms, launch, rows as row_kernels
from tests.execution.kernels.programs import FAMILIES

built, hits = [], []

def record(compiled, source, programs, outputs, inputs):
    assert compiled.asm["cubin"] and f"sm_{compiled.metadata.target.arch}" in compiled.asm["ptx"]
    rows = compiler.load(source.text)["ROWS"].value
    built.append([source.name.removeprefix("jaxrl_"), rows, compiled.metadata.shared])
    return [jnp.zeros(output.shape, output.dtype) for output in outputs]

def card(capability):
    return hardware.assume(hardware.Hardware("gpu", "card", capability))

launch._on_gpu = record
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
small = {"backend": "fused", "preset": False, "hidden_sizes": (20,)}
"""


def compiled(code, cache):
    """Each kernel's name, rows and shared memory, and whether each came from the cache."""
    environment = {**os.environ, "TRITON_INTERPRET": "0", "XDG_CACHE_HOME": str(cache)}
    command = [sys.executable, "-c", f"{PRELUDE}\n{code}\nprint(json.dumps([built, hits]))"]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile(capability, tmp_path):
    code = f"""
with card({capability}):
    jaxrl.ppo("CartPole-v1", num_envs=5, shared_torso=True, **small)
    jaxrl.a2c("Pendulum-v1", num_envs=100, activation="relu", precision="bfloat16", **small)
    jaxrl.cem("FrozenLake-misc", search="parameters", **small)
    # The front end, where a primitive's code can fail, is the same for both.
    for function, inputs in list(FAMILIES.values())[{capability == 80} :: 2]:
        jax.eval_shape(lambda batch: row_kernels.map_rows(function, batch), inputs())
"""
    names = {name for name, _, _ in compiled(code, tmp_path)[0]}
    assert names == {"rollout", "returns", "values", "descent", "gradient", "step"}


def test_the_default_ppo_compiles_for_blackwell_and_a_second_start_compiles_nothing(tmp_path):
    code = 'with card(100): jaxrl.ppo("CartPole-v1", backend="fused")'
    (first, misses), (second, hits) = compiled(code, tmp_path), compiled(code, tmp_path)
    assert "descent" in [name for name, _, _ in first] and second == first
    assert misses == [False] * 4 and hits == [True] * 4


def test_what_cannot_fit_is_refused_with_the_reason(tmp_path):
    code = """
compiler._LEAST_SHARED_MEMORY = 100
with card(86):
    try:
        jaxrl.a2c("CartPole-v1", **small)
    except jaxrl.ConfigError as error:
        built.append(str(error))
"""
    (refusal,) = compiled(code, tmp_path)[0]
    assert "rollout: it needs" in refusal and "bytes of shared memory, and this GPU has 100" in refusal
