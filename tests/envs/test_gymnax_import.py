import subprocess
import sys

PROGRAM = """
import sys
import jax, jaxrl

jaxrl.ppo("CartPole-v1"), jaxrl.train
loaded = {"matplotlib.pyplot", "seaborn", "pandas", "tensorboardX", "orbax.checkpoint"} & sys.modules.keys()
assert not loaded, loaded

import gymnax

env, params = gymnax.make("Catch-bsuite")
figure, axes = env.render(env.reset(jax.random.key(0), params)[1], params)
import matplotlib.pyplot as plt

assert plt.__file__ and plt.gcf() is figure
"""


def test_training_loads_no_plotting_library_yet_gymnax_still_draws(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=240)
