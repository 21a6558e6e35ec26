"""`jaxrl list`. It spells the names out, since importing their homes takes ten times as long as the rest."""

import argparse

from jaxrl.presets import presets

ALGORITHMS = {
    "ppo": "Proximal policy optimisation, for discrete or continuous actions.",
    "a2c": "Advantage actor-critic, for discrete or continuous actions.",
    "trpo": "Trust region policy optimisation, for discrete or continuous actions.",
    "cem": "The cross-entropy method, for discrete or continuous actions.",
    "ddpg": "Deep deterministic policy gradient, for bounded continuous actions.",
    "td3": "Twin delayed DDPG, for bounded continuous actions.",
    "sac": "Soft actor-critic, for bounded continuous actions.",
    "dqn": "Double deep Q-learning, for discrete actions.",
    "pqn": "Q(lambda) on parallel environments with no replay, for discrete actions.",
}
_GYMNAX = """
CartPole-v1 Pendulum-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0 Snake-misc Asterix-MinAtar
Breakout-MinAtar Freeway-MinAtar Seaquest-MinAtar SpaceInvaders-MinAtar Catch-bsuite DeepSea-bsuite
MemoryChain-bsuite UmbrellaChain-bsuite DiscountingChain-bsuite MNISTBandit-bsuite SimpleBandit-bsuite
FourRooms-misc MetaMaze-misc PointRobot-misc BernoulliBandit-misc GaussianBandit-misc Reacher-misc
Swimmer-misc Pong-misc FrozenLake-misc
"""
ENVIRONMENTS = _GYMNAX.split()


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    print("Algorithms:")
    for name, description in ALGORITHMS.items():
        print(f"  {name:6}{description}")
    print("\nEnvironments, and the algorithms with a tuned preset for each:")
    tuned = {name: presets(name) for name in ALGORITHMS}
    for env in dict.fromkeys([*ENVIRONMENTS, *sorted(set().union(*tuned.values()))]):
        print(f"  {env:36}{' '.join(name for name in tuned if env in tuned[name])}".rstrip())
    print(
        "\nAlso any gymnasium/TASK, envpool/TASK, brax/TASK or playground/TASK, or your own MODULE:NAME.\n"
        "A preset of Gymnasium's serves each version of its task, such as -v5, and EnvPool's too."
    )
