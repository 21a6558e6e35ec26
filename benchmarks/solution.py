"""Wall-clock time from the start of a process to a policy that solves the task.

    python -m venv peer && peer/bin/pip install stable-baselines3
    python -m benchmarks.solution --sb3-python peer/bin/python

Each side has its own tuned settings: our presets, Rejax's configs and RL Baselines3 Zoo's. Each plays 32
greedy episodes at regular steps, and stops when their mean first reaches the goal. Stable-Baselines3's
evaluations are slow, so their time is taken off its total. A cold run has an empty compilation cache, and
a warm one has what the cold one left. A run that never gets there counts as infinitely long.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple, NoReturn

EPISODES = 32


class Task(NamedTuple):
    algorithm: str
    env: str
    goal: float
    eval_every: int
    peer_steps: int
    """Twice the peers' own budgets or more, so that a slow seed still ends."""
    rejax: dict[str, Any]
    sb3: dict[str, Any]
    sb3_envs: int


TASKS = {
    "ppo-cartpole": Task(
        "ppo",
        "CartPole-v1",
        goal=475,
        eval_every=2000,
        peer_steps=200_000,
        rejax={"agent_kwargs": {"activation": "tanh"}, "learning_rate": 7.5e-4, "max_grad_norm": 0.5}
        | {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5},
        sb3={"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        # These fall to zero over the Zoo's 100,000 steps, which is half of `peer_steps`.
        | {"learning_rate": lambda left: 1e-3 * max(2 * left - 1, 0)}
        | {"clip_range": lambda left: 0.2 * max(2 * left - 1, 0)},
        sb3_envs=8,
    ),
    "ppo-pendulum": Task(
        "ppo",
        "Pendulum-v1",
        goal=-200,
        eval_every=4000,
        peer_steps=1_000_000,
        rejax={"agent_kwargs": {"activation": "swish"}, "learning_rate": 1e-3, "max_grad_norm": 10.0}
        | {"num_envs": 100, "num_steps": 100, "num_epochs": 10, "num_minibatches": 10}
        | {"gamma": 0.995, "ent_coef": 0.0, "normalize_observations": True},
        sb3={"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
        sb3_envs=4,
    ),
    "sac-pendulum": Task(
        "sac",
        "Pendulum-v1",
        goal=-200,
        eval_every=250,
        peer_steps=40_000,
        rejax={"agent_kwargs": {"activation": "swish"}, "learning_rate": 1e-2, "polyak": 0.98}
        | {"num_envs": 1, "buffer_size": 10_000, "fill_buffer": 256, "batch_size": 256}
        | {"normalize_observations": True},
        sb3={"learning_rate": 1e-3},
        sb3_envs=1,
    ),
}


def solved(steps: int, uncounted_seconds: float = 0.0) -> NoReturn:
    print(steps, uncounted_seconds, flush=True)
    os._exit(0)


def run_jaxrl(task: Task, seed: int) -> None:
    import jaxrl

    def check(point: Any) -> None:
        if point.get("evaluation_return", [-math.inf])[0] >= task.goal:
            solved(point["env_steps"][0])

    algo = getattr(jaxrl, task.algorithm)(task.env)
    every = task.eval_every
    jaxrl.train(algo, seed=seed, eval_episodes=EPISODES, eval_every=every, callback=check, progress=False)


def run_rejax(task: Task, seed: int) -> None:
    import jax
    import jax.numpy as jnp
    from rejax.evaluate import evaluate

    from jaxrl.benchmarking import peer

    algo = peer.create(task.algorithm, task.env, task.eval_every, task.rejax)

    def greedy(actor: Any, observation: Any) -> Any:
        # Rejax's own evaluation samples its actions, and so would pass later.
        action = actor._action_dist(observation[None]).mode()[0]
        return actor.action_loc + actor.action_scale * jnp.tanh(action) if task.algorithm == "sac" else action

    def advance(state: Any) -> Any:
        state = algo.train(train_state=state)[0]

        def act(observation: Any, key: Any) -> Any:
            if algo.normalize_observations:
                observation = algo.normalize_obs(state.obs_rms_state, observation)
            return algo.actor.apply(state.actor_ts.params, observation, method=greedy).squeeze()

        limit = algo.env_params.max_steps_in_episode
        return state, evaluate(act, state.rng, algo.env, algo.env_params, EPISODES, limit)[1].mean()

    state = jax.jit(algo.init_state)(jax.random.PRNGKey(seed))
    # Compiled ahead, so that a change of weak types cannot make it compile twice.
    program = jax.jit(advance).lower(state).compile()
    while int(state.global_step) < task.peer_steps:
        state, score = program(state)
        if score >= task.goal:
            solved(int(state.global_step))


def run_sb3(task: Task, seed: int) -> None:
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    env = make_vec_env(task.env, task.sb3_envs, seed)
    model = getattr(stable_baselines3, task.algorithm.upper())("MlpPolicy", env, seed=seed, **task.sb3)
    trials, evaluations, evaluating = make_vec_env(task.env, EPISODES, seed + 1000), 0, 0.0

    def check(*_: Any) -> bool:
        nonlocal evaluations, evaluating
        if model.num_timesteps >= (evaluations + 1) * task.eval_every:
            began = time.perf_counter()
            score = evaluate_policy(model, trials, EPISODES)[0]
            evaluations, evaluating = evaluations + 1, evaluating + time.perf_counter() - began
            if score >= task.goal:
                solved(model.num_timesteps, evaluating)
        return True

    model.learn(task.peer_steps, callback=check)


SIDES = {"jaxrl": run_jaxrl, "rejax": run_rejax, "sb3": run_sb3}


def time_once(python: str, side: str, name: str, seed: int, cache: str) -> tuple[float, float]:
    """Seconds and steps until the goal."""
    command = [python, "-m", "benchmarks.solution", name, "--child", side, "--seed", str(seed)]
    caching = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    began = time.perf_counter()
    output = subprocess.run(command, env=os.environ | caching, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - began
    steps, uncounted = map(float, output.split() or (math.inf, -math.inf))
    return seconds - uncounted, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--sb3-python", default=sys.executable)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--child", choices=SIDES, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.child:
        return SIDES[flags.child](TASKS[flags.tasks[0]], flags.seed)
    for name in flags.tasks:
        runs: dict[str, list[tuple[float, float]]] = {}
        for seed in range(flags.seed, flags.seed + flags.seeds):
            for side in flags.sides:
                python = flags.sb3_python if side == "sb3" else sys.executable
                with tempfile.TemporaryDirectory() as cache:
                    for label in [side] if side == "sb3" else [f"{side}, cold", f"{side}, warm"]:
                        runs.setdefault(label, []).append(time_once(python, side, name, seed, cache))
        for label, own in runs.items():
            seconds, steps = zip(*own, strict=True)
            middle = statistics.median(seconds)
            print(
                f"{name:14}{label:12}{middle:6.1f} s ({min(seconds):.1f}-{max(seconds):.1f})"
                f" after {statistics.median(steps):,.0f} steps",
                flush=True,
            )


if __name__ == "__main__":
    main()
