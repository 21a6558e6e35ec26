"""SAC, TD3, DQN and PQN. Buffers hold 10,000 steps, as Rejax's sampling slows with their capacity."""

from typing import Any

from benchmarks.workload import Workload

_HIDDEN = (256, 256)
_REPLAY = {"buffer_size": 10_000, "learning_rate": 1e-3}


def sac(steps: tuple[int, int], seeds: tuple[int, int] = (1, 1)) -> Workload:
    both = _REPLAY | {"num_envs": 1, "batch_size": 256}
    ours = both | {"hidden_sizes": _HIDDEN, "learning_starts": 0}
    theirs = both | {"hidden_layer_sizes": _HIDDEN, "fill_buffer": 0, "polyak": 0.995}
    return Workload("sac", "Pendulum-v1", ours, theirs, steps, seeds)


def td3(steps: tuple[int, int], seeds: tuple[int, int] = (1, 1)) -> Workload:
    both = _REPLAY | {"num_envs": 1, "batch_size": 256, "policy_delay": 2}
    ours = both | {"hidden_sizes": _HIDDEN, "learning_starts": 0}
    relu = {"activation": "relu"}
    theirs = both | {"actor_kwargs": relu, "critic_kwargs": {**relu}, "fill_buffer": -1, "polyak": 0.995}
    return Workload("td3", "Pendulum-v1", ours, theirs, steps, seeds, adjust_rejax=_as_in_the_paper)


def _as_in_the_paper(algo: Any) -> Any:
    """Rejax fixes TD3's widths at 64, and does more work than we do: its actor climbs both critics."""
    import jax

    class FirstCritic(type(algo)):
        def update_actor(self, ts: Any, minibatch: Any) -> Any:
            first = ts.critic_ts.replace(params=jax.tree.map(lambda leaf: leaf[:1], ts.critic_ts.params))
            return (
                super().update_actor(ts.replace(critic_ts=first), minibatch).replace(critic_ts=ts.critic_ts)
            )

    wide = {name: getattr(algo, name).clone(hidden_layer_sizes=_HIDDEN) for name in ("actor", "critic")}
    return FirstCritic(**vars(algo) | wide)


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
    "sac-single": sac((800, 20_000)),
    "sac-population": sac((150, 4000), seeds=(8, 64)),
    "td3-single": td3((1000, 20_000)),
    "td3-population": td3((200, 4000), seeds=(8, 64)),
    "dqn-single": dqn(8, 64, (80_000, 160_000)),
    "dqn-population": dqn(8, 64, (8000, 80_000), seeds=(8, 64)),
    "pqn-single": pqn((100, 200)),
    "pqn-population": pqn((20, 100), seeds=(8, 64)),
}
