import os

import jax
from hypothesis import HealthCheck, settings

# A silent broadcast is a bug, so make it an error.
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tests run tiny programs once, so compiling is nearly all of their time.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):
    # The older code generator takes a third less time over them.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"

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
