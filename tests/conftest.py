import gc
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

# A silent broadcast is a bug, so make it an error.
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tests run tiny programs once, so compiling is nearly all of their time.
jax.config.update("jax_disable_most_optimizations", True)
# XLA's older code generator takes half as long over them.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_opt_preset=FAST_COMPILE --xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options="
    "xla_cpu_disable_new_fusion_emitters,xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
)
# Source locations and the search for cycles take much of the rest. Child processes inherit the first.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000)

# Without a GPU, the kernels run in Triton's interpreter. Triton reads this when it is imported.
if jax.default_backend() == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def optimized():
    """For a test that trains for so long that running takes more time than compiling."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
