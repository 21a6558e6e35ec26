"""`jaxrl list`."""

import argparse

from jaxrl.algorithms import ALGORITHMS
from jaxrl.envs.gymnax_import import gymnax
from jaxrl.presets import presets


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    print("Algorithms:")
    for name, recipe in ALGORITHMS.items():
        print(f"  {name:6}{(recipe.__doc__ or '').splitlines()[0]}")
    print("\nEnvironments, and the algorithms with a tuned preset for each:")
    tuned = {name: presets(name) for name in ALGORITHMS}
    for env in dict.fromkeys([*gymnax.registered_envs, *sorted(set().union(*tuned.values()))]):
        print(f"  {env:28}{' '.join(name for name in tuned if env in tuned[name])}".rstrip())
    print(
        "\nAlso any gymnasium/TASK, envpool/TASK, brax/TASK or playground/TASK, or your own MODULE:NAME.\n"
        "A preset of Gymnasium's serves each version of its task, such as -v5, and EnvPool's too."
    )
