"""SAC, TD3, DQN and PQN. Buffers hold 10,000 steps, as Rejax's sampling slows with their capacity."""

from benchmarks.workload import Workload

_HIDDEN = (256, 256)
_REPLAY = {"buffer_size": 10_000, "learning_rate": 1e-3}


def sac(steps: tuple[int, int], seeds: tuple[int, int] = (1, 1)) -> Workload:
    both = _REPLAY | {"num_envs": 1, "batch_size": 256}
    ours = both | {"hidden_sizes": _HIDDEN, "learning_starts": 0}
    theirs = both | {"hidden_layer_sizes": _HIDDEN, "fill_buffer": 0, "polyak": 0.995}
    return Workload("sac", "Pendulum-v1", ours, theirs, steps, seeds)


def dqn(envs: int, batch_size: int, steps: tuple[int, int], seeds: tuple[int, int] = (1, 1)) -> Workload:
    """Double DQN, 64x64, with one gradient step for each step of all the environments."""
    both = _REPLAY | {"num_envs": envs, "batch_size": batch_size, "max_grad_norm": 10.0}
    ours = both | {"num_steps": 1, "learning_starts": 0, "target_period": 1, "tau": 0.01}
    theirs = both | {"agent_kwargs": {"activation": "relu"}, "fill_buffer": -1, "polyak": 0.99}
    return Workload("dqn", "CartPole-v1", ours, theirs, steps, seeds)


def pqn(updates: tuple[int, int], seeds: tuple[int, int] = (1, 1)) -> Workload:
    """64x64 with layer norm."""
    both = {"num_envs": 32, "num_steps": 64, "num_epochs": 4, "num_minibatches": 16, "max_grad_norm": 10.0}
    return Workload("pqn", "CartPole-v1", both, both, (updates[0] * 2048, updates[1] * 2048), seeds)


WORKLOADS = {
    "sac-single": sac((1500, 20_000)),
    "sac-population": sac((200, 4000), seeds=(8, 64)),
    "dqn-single": dqn(8, 64, (40_000, 160_000)),
    "dqn-population": dqn(8, 64, (8000, 80_000), seeds=(8, 64)),
    "pqn-single": pqn((100, 200)),
    "pqn-population": pqn((20, 100), seeds=(8, 64)),
}
