"""What the variants in `examples/` learn, beside the algorithms that they start from.

python -m benchmarks.examples [NAME ...]
"""

import runpy
import sys
from pathlib import Path

import jaxrl

_SMALL = {"hidden_sizes": (64, 64), "learning_starts": 500, "batch_size": 64, "layer_norm": False}
# Each example's base, environment and budget, and the settings of both.
CASES = {
    "kl_ppo": ("ppo", "Acrobot-v1", 200_000, {"learning_rate": 1e-3}),
    "rnd": ("ppo", "DeepSea-bsuite", 200_000, {"env_kwargs": {"size": 12}, "learning_rate": 1e-3}),
    "droq": ("sac", "Pendulum-v1", 2000, _SMALL),
    "tqc": ("sac", "Pendulum-v1", 8000, _SMALL),
    "expected_sarsa": ("pqn", "CartPole-v1", 200_000, {}),
}


def main() -> None:
    for name in sys.argv[1:] or CASES:
        base, env, steps, settings = CASES[name]
        variant = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))[name]
        # A seed either finds the one reward of DeepSea or does not, so a share takes many.
        seeds = 16 if name == "rnd" else 4
        for label, recipe in (name, variant), (base, getattr(jaxrl, base)):
            run = jaxrl.train(recipe(env, preset=False, **settings), steps, seeds=seeds, progress=False)
            print(f"{label:15}{env:16}{steps:9,} steps: {run.returns.mean():9.2f} {run.returns.round(2)}")


if __name__ == "__main__":
    main()
