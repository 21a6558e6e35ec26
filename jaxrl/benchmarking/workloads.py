"""The standard workloads. Each is one piece of work, stated for both jaxrl and Rejax."""

from typing import Any, NamedTuple

import jaxrl

# The peers do not normalise unless asked.
RAW = {"normalize_observations": False, "normalize_rewards": False}
PLAIN = {"n_step": 1, "layer_norm": False}
"""The off-policy methods as the papers and the peers have them."""
_HIDDEN = (256, 256)
# Rejax's sampling slows with the buffer's capacity, so it is small.
_REPLAY = {"buffer_size": 10_000, "learning_rate": 1e-3}

Sizes = tuple[int, int]
"""On a CPU, and on an accelerator."""


class Workload(NamedTuple):
    algorithm: str
    env: str
    settings: dict[str, Any]
    """For jaxrl, with no preset."""
    rejax_settings: dict[str, Any] | None = None
    """For the `create` of Rejax's class of the same name, if it has one."""
    updates: Sizes = (1, 1)
    """For each seed, in one timed run."""
    seeds: Sizes = (1, 1)

    def build(self, **options: Any) -> "jaxrl.Algorithm":
        return getattr(jaxrl, self.algorithm)(self.env, **{"preset": False} | self.settings | options)


def ppo(
    env: str,
    envs: int,
    steps: int,
    minibatches: int,
    updates: Sizes,
    *,
    seeds: Sizes = (1, 1),
    activation: str = "tanh",
    hidden: tuple[int, ...] = (64, 64),
    epochs: int = 4,
) -> Workload:
    """Separate actor and critic, clipped values and normalised advantages."""
    both = {
        "num_envs": envs,
        "num_steps": steps,
        "num_epochs": epochs,
        "num_minibatches": minibatches,
        "learning_rate": 2.5e-4,
        "max_grad_norm": 0.5,
    }
    ours = both | RAW | {"activation": activation, "hidden_sizes": hidden, "value_clip_range": 0.2}
    theirs = both | {"agent_kwargs": {"activation": activation, "hidden_layer_sizes": hidden}}
    return Workload("ppo", env, ours, theirs, updates, seeds)


def sac(updates: Sizes, seeds: Sizes = (1, 1)) -> Workload:
    both = _REPLAY | {"num_envs": 1, "batch_size": 256}
    ours = both | PLAIN | {"hidden_sizes": _HIDDEN, "learning_starts": 0}
    theirs = both | {"hidden_layer_sizes": _HIDDEN, "fill_buffer": 0, "polyak": 0.995}
    return Workload("sac", "Pendulum-v1", ours, theirs, updates, seeds)


def td3(updates: Sizes, seeds: Sizes = (1, 1)) -> Workload:
    both = _REPLAY | {"num_envs": 1, "batch_size": 256, "policy_delay": 2}
    ours = both | PLAIN | {"hidden_sizes": _HIDDEN, "learning_starts": 0}
    relu = {"activation": "relu"}
    theirs = both | {"actor_kwargs": relu, "critic_kwargs": {**relu}, "fill_buffer": -1, "polyak": 0.995}
    return Workload("td3", "Pendulum-v1", ours, theirs, updates, seeds)


def dqn(updates: Sizes, seeds: Sizes = (1, 1)) -> Workload:
    """Double DQN, 64x64, with one gradient step for each step of all the environments."""
    both = _REPLAY | {"num_envs": 8, "batch_size": 64, "max_grad_norm": 10.0}
    ours = both | RAW | PLAIN | {"num_steps": 1, "learning_starts": 0, "target_period": 1, "tau": 0.01}
    theirs = both | {"agent_kwargs": {"activation": "relu"}, "fill_buffer": -1, "polyak": 0.99}
    return Workload("dqn", "CartPole-v1", ours, theirs, updates, seeds)


def pqn(updates: Sizes, seeds: Sizes = (1, 1)) -> Workload:
    """64x64 with layer norm."""
    both = {"num_envs": 32, "num_steps": 64, "num_epochs": 4, "num_minibatches": 16, "max_grad_norm": 10.0}
    return Workload("pqn", "CartPole-v1", both, both, updates, seeds)


WORKLOADS = {
    "ppo-single": ppo("CartPole-v1", 4, 128, 4, (600, 600)),
    "ppo-wide": ppo("CartPole-v1", 4096, 64, 8, (3, 200)),
    "ppo-population": ppo("CartPole-v1", 4, 128, 4, (40, 100), seeds=(32, 1024)),
    "ppo-minatar": ppo("Breakout-MinAtar", 64, 128, 8, (24, 200), activation="relu"),
    "other-acrobot": ppo("Acrobot-v1", 24, 100, 5, (100, 400), hidden=(96, 96)),
    "other-pendulum": ppo("Pendulum-v1", 1, 2048, 32, (50, 50), epochs=10),
    "other-deep": ppo("MountainCar-v0", 256, 32, 4, (5, 200), hidden=(256, 256, 256), activation="relu"),
    "other-seeds": ppo("Pendulum-v1", 32, 48, 6, (50, 400), seeds=(5, 100), hidden=(32, 32)),
    "other-invaders": ppo("SpaceInvaders-MinAtar", 16, 64, 2, (60, 400), hidden=(128,), activation="relu"),
    "sac-single": sac((800, 20_000)),
    "sac-population": sac((150, 4000), seeds=(8, 64)),
    "td3-single": td3((500, 10_000)),
    "td3-population": td3((100, 2000), seeds=(8, 64)),
    "dqn-single": dqn((10_000, 20_000)),
    "dqn-population": dqn((1000, 10_000), seeds=(8, 64)),
    "pqn-single": pqn((100, 200)),
    "pqn-population": pqn((20, 100), seeds=(8, 64)),
}
