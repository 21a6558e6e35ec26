import os

import jax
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
