"""PPO with separate actor and critic, clipped values and normalised advantages on both sides."""

from benchmarks.workload import RAW, Workload


def ppo(
    env: str,
    envs: int,
    steps: int,
    minibatches: int,
    updates: tuple[int, int],
    *,
    seeds: tuple[int, int] = (1, 1),
    activation: str = "tanh",
    hidden: tuple[int, ...] = (64, 64),
    epochs: int = 4,
) -> Workload:
    both = {
        "num_envs": envs,
        "num_steps": steps,
        "num_epochs": epochs,
        "num_minibatches": minibatches,
        "learning_rate": 2.5e-4,
        "max_grad_norm": 0.5,
    }
    return Workload(
        "ppo",
        env,
        both | RAW | {"activation": activation, "hidden_sizes": hidden, "value_clip_range": 0.2},
        both | {"agent_kwargs": {"activation": activation, "hidden_layer_sizes": hidden}},
        (updates[0] * envs * steps, updates[1] * envs * steps),
        seeds,
    )


WORKLOADS = {
    "ppo-single": ppo("CartPole-v1", 4, 128, 4, (600, 600)),
    "ppo-wide": ppo("CartPole-v1", 4096, 64, 8, (3, 200)),
    "ppo-population": ppo("CartPole-v1", 4, 128, 4, (40, 100), seeds=(32, 1024)),
    "ppo-minatar": ppo("Breakout-MinAtar", 64, 128, 8, (24, 200), activation="relu"),
    # Shapes that nothing was tuned on.
    "other-acrobot": ppo("Acrobot-v1", 24, 100, 5, (100, 400), hidden=(96, 96)),
    "other-pendulum": ppo("Pendulum-v1", 1, 2048, 32, (50, 50), epochs=10),
    "other-deep": ppo("MountainCar-v0", 256, 32, 4, (5, 200), hidden=(256, 256, 256), activation="relu"),
    "other-seeds": ppo("Pendulum-v1", 32, 48, 6, (50, 400), seeds=(5, 100), hidden=(32, 32)),
    "other-invaders": ppo("SpaceInvaders-MinAtar", 16, 64, 2, (60, 400), hidden=(128,), activation="relu"),
    # Small enough for Triton's interpreter.
    "rehearsal": ppo("CartPole-v1", 2, 4, 2, (1, 1), hidden=(16,), epochs=1),
}
