"""Rejax, set up to do the same work as jaxrl. It is imported only when it is asked for."""

import copy
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxrl.benchmarking.workloads import Workload


def create(algorithm: str, env_name: str, steps: int, settings: dict[str, Any]) -> Any:
    """Rejax's algorithm, whose `train` takes `steps` steps and evaluates nothing."""
    import gymnax
    import rejax
    from gymnax.wrappers.compat import LegacyStepAPIWrapper

    class FiveValueStep(LegacyStepAPIWrapper):
        def __getattr__(self, name: str) -> Any:
            # Rejax deep-copies its environment, which recurses on forwarded private names.
            if name.startswith("_"):
                raise AttributeError(name)
            return super().__getattr__(name)

    env, params = gymnax.make(env_name)
    algo = getattr(rejax, algorithm.upper()).create(
        env=FiveValueStep(env),
        env_params=params,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **copy.deepcopy(settings),
    )
    return algo.replace(eval_callback=lambda *_: 0.0)


def training(work: Workload, steps: int, seeds: int) -> tuple[Callable[[Array], Any], Array]:
    """The function that trains every seed for `steps` steps, and its argument."""
    algo = create(work.algorithm, work.env, steps, work.rejax_settings or {})
    if work.algorithm == "td3":
        algo = _td3_as_in_the_paper(algo, work.settings["hidden_sizes"])

    def train(key: Array) -> Any:
        return algo.train(jax.random.wrap_key_data(key))[0]

    keys = jax.random.key_data(jax.random.split(jax.random.key(0), seeds))
    return (jax.vmap(train), keys) if seeds > 1 else (train, keys[0])


def _td3_as_in_the_paper(algo: Any, hidden_sizes: tuple[int, ...]) -> Any:
    """Rejax fixes TD3's widths at 64, and does more work than we do: its actor climbs both critics."""
    import rejax

    class FirstCritic(rejax.TD3):
        def update_actor(self, ts: Any, minibatch: Any) -> Any:
            first = ts.critic_ts.replace(params=jax.tree.map(lambda leaf: leaf[:1], ts.critic_ts.params))
            return (
                super().update_actor(ts.replace(critic_ts=first), minibatch).replace(critic_ts=ts.critic_ts)
            )

    wide = {name: getattr(algo, name).clone(hidden_layer_sizes=hidden_sizes) for name in ("actor", "critic")}
    return FirstCritic(**vars(algo) | wide)
