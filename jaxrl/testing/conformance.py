"""The checks. Each takes a `Subject`, and raises a `ConformanceError` that says what is wrong."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from jaxrl import ops
from jaxrl.algorithms.recipe import Recipe
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.networks.policy import load_policy
from jaxrl.testing.probes import HIGH, LOW, PROBES, ROOMS, Probe, observation_of, probe_params
from jaxrl.testing.subject import ACTIONS, DEFAULT_STEPS, ConformanceError, Subject, Value

Check = Callable[[Subject], None]

CHECKS: dict[str, Check] = {}
_APPLIES: dict[str, Callable[[Subject], bool]] = {}
_VALUE_TOLERANCE = 0.1
_ACTION_TOLERANCE = 0.1  # of the width of the bounds
_OR_SLOW = "If it only learns slowly, raise steps or learning_rate."


def check_algorithm(
    recipe: Recipe,
    *,
    value: Value | None = None,
    skip: Iterable[str] = (),
    steps: int = DEFAULT_STEPS,
    actions: str | None = None,
    gymnasium: bool = False,
    **settings: Any,
) -> dict[str, list[str]]:
    """Run `CHECKS` on `recipe` with `settings`, and raise one `ConformanceError` for all that fail.

    `value(algo, state, observation)` is the critic's value of one raw observation; without it,
    values are not checked. `skip` names checks to leave out. `steps` is the training budget on
    each probe. `actions` is "discrete" or "continuous"; by default, every kind that the recipe
    accepts. With `gymnasium`, the probes step on the host.
    Returns the names of the checks that passed, for each kind of actions.
    """
    skipped = {skip} if isinstance(skip, str) else set(skip)
    for name in skipped - CHECKS.keys():
        raise unknown_name("check", name, CHECKS)
    passed: dict[str, list[str]] = {}
    failures: dict[str, Exception] = {}
    for kind in [actions] if actions else _accepted_actions(recipe):
        subject = Subject(recipe, kind, value=value, steps=steps, gymnasium=gymnasium, **settings)
        passed[kind] = [name for name in CHECKS if name not in skipped and _applies(name, subject)]
        for name in passed[kind]:
            try:
                CHECKS[name](subject)
            except Exception as error:
                failures[f"{name} ({kind} actions)"] = error
    if failures:
        lines = (f"- {name}: {type(error).__name__}: {error}" for name, error in failures.items())
        report = "\n".join(lines).replace("ConformanceError: ", "")
        raise ConformanceError(f"{recipe.name} failed:\n{report}") from next(iter(failures.values()))
    return passed


def _accepted_actions(recipe: Recipe) -> list[str]:
    # Built without the caller's settings, so that a bad setting is not taken for a refused space.
    accepted, refusals = [], []
    for kind in ACTIONS:
        try:
            recipe(Probe(continuous=kind == "continuous"))
            accepted.append(kind)
        except ConfigError as error:
            refusals.append(error)
    if not accepted:
        raise ConfigError(f"{recipe.name} accepts neither kind of actions: {refusals[0]}")
    return accepted


def _check(applies: Callable[[Subject], bool] = lambda subject: True) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CHECKS[check.__name__], _APPLIES[check.__name__] = check, applies
        return check

    return register


def _applies(name: str, subject: Subject) -> bool:
    return name not in _APPLIES or _APPLIES[name](subject)


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ConformanceError(complaint)


@_check()
def stable_types(subject: Subject) -> None:
    """An update keeps the state's structure, shapes, dtypes and weak types."""
    before, after = subject.start(), subject.run(1)[0]
    structures = {jax.tree.structure(state) for state in (before, after)}
    _require(len(structures) == 1, "The state's structure changed.")
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        types = jax.typeof(old), jax.typeof(new)
        _require(types[0] == types[1], f"state{jax.tree_util.keystr(path)} changed type: {types}.")


@_check()
def traced_once(subject: Subject) -> None:
    """Three updates under `jit` trace once."""
    subject.run(3)
    _require(subject.traces == 1, f"update was traced {subject.traces} times.")


@_check()
def transformations(subject: Subject) -> None:
    """A `vmap` over seeds of a `scan` over updates agrees with a loop over `jit`."""

    def summary(state: Any, metrics: Any) -> Any:
        return {"params": state.params, "steps": state.env_steps, "metrics": metrics}

    def member(key: jax.Array) -> Any:
        subject.probe.chosen = "delay"
        state = subject.plain_init(key, probe_params("delay"))
        state, metrics = jax.lax.scan(lambda state, _: subject.algo.update(state), state, length=2)
        return summary(state, jax.tree.map(lambda leaf: leaf[-1], metrics))

    together = jax.jit(jax.vmap(member))(jnp.stack([jax.random.key(seed) for seed in (0, 1)]))
    for seed in (0, 1):
        alone = jax.tree.leaves_with_path(summary(*subject.run(2, seed=seed)))
        for (path, one), both in zip(alone, jax.tree.leaves(together), strict=True):
            close = np.allclose(np.asarray(both)[seed], one, rtol=1e-2, atol=1e-3)
            _require(close, f"{jax.tree_util.keystr(path)} differs under vmap and scan.")


@_check()
def key_reuse(subject: Subject) -> None:
    """`init` and two updates pass `jax.debug_key_reuse`."""

    def program(key: jax.Array) -> Any:
        state = subject.plain_init(key, probe_params("delay"))
        return jax.lax.scan(lambda state, _: subject.algo.update(state), state, length=2)

    try:
        with jax.debug_key_reuse(True):
            jax.jit(program).trace(jax.random.key(0))
    except jax.errors.KeyReuseError as error:
        raise ConformanceError(f"A key is used twice: {str(error).splitlines()[0]}") from error


@_check()
def seeds(subject: Subject) -> None:
    """Seeds 0 and 1 differ, a seed repeats itself, and the collector's key moves on."""
    first, again, other = (subject.run(1, seed=seed)[0] for seed in (0, 0, 1))
    _require(_equal(first.params, again.params), "One seed gave two results.")
    _require(not _equal(first.params, other.params), "Seeds 0 and 1 gave the same parameters.")
    keys = (jax.random.key_data(state.collector.key) for state in (subject.start(), first))
    _require(not _equal(*keys), "An update left the collector's key as it was.")


@_check()
def finite_metrics(subject: Subject) -> None:
    """Metrics are finite scalars from the first update on."""
    for updates in (1, 3):
        for name, metric in subject.run(updates)[1].items():
            _require(np.shape(metric) == (), f"The metric {name!r} has shape {np.shape(metric)}.")
            _require(np.isfinite(np.asarray(metric)), f"The metric {name!r} is {metric} in update {updates}.")


@_check(lambda subject: "num_envs" in subject.algo.settings)
def metric_bytes(subject: Subject) -> None:
    """Metrics take as many bytes with 1,024 environments."""
    num_envs, _, metrics = _enlarged(subject, "num_envs", 1024)
    few, many = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
        for tree in (subject.run(1)[1], metrics)
    )
    _require(few == many, f"Metrics grow from {few} to {many} bytes with num_envs={num_envs}.")


@_check(lambda subject: "num_steps" in subject.algo.settings)
def program_size(subject: Subject) -> None:
    """The program is about as long with rollouts of 512 steps."""
    num_steps, program, _ = _enlarged(subject, "num_steps", 512)
    short, long = _length(subject.program.jaxpr), _length(program.jaxpr)
    _require(long <= 1.25 * short, f"{short} operations grow to {long} with num_steps={num_steps}.")


@_check()
def step_counter(subject: Subject) -> None:
    """The counter keeps to `initial_steps` and `steps_per_update`, and does not wrap at 2**31."""
    state, algo = subject.start(), subject.algo
    first = int(state.env_steps)
    _require(first == algo.initial_steps, f"init counted {first} steps, not {algo.initial_steps}.")
    for start in (first, 2**31 - 1, 2**32 - 1):
        state = subject.start()
        moved = state._replace(collector=state.collector._replace(steps=ops.Counter.of(start)))
        counted = int(subject.update(moved)[0].env_steps) - start
        complaint = f"From {start}, {counted} steps were counted; steps_per_update={algo.steps_per_update}."
        _require(0 < counted <= algo.steps_per_update, complaint)


@_check()
def real_steps(subject: Subject) -> None:
    """Where no episode ends early, the counter equals the steps that the environment took."""
    # A first start on the host tries the environment out.
    subject.start()
    subject.probe.simulated = 0
    state = subject.start("chains", counting=True)
    for updates in range(3):
        counted, simulated = int(jax.block_until_ready(state).env_steps), subject.probe.simulated
        _require(counted == simulated, f"{counted} steps counted, {simulated} taken, by update {updates}.")
        state = subject.update(state)[0]
    jax.block_until_ready(state)


@_check()
def policy_file(subject: Subject) -> None:
    """A saved policy loads, and takes the same greedy and sampled actions."""
    policy = subject.algo.policy(subject.run(3)[0])
    with tempfile.TemporaryDirectory() as folder:
        policy.save(path := Path(folder, "policy"))
        loaded = load_policy(path, policy.network if _is_custom(policy.network) else None)
    _require(_equal(policy, loaded), "The loaded policy holds other arrays.")
    for room in range(ROOMS):
        for key in (None, jax.random.key(room)):
            actions = [each(observation_of(room), key) for each in (policy, loaded)]
            _require(_equal(*actions), f"The saved and the loaded policy act differently: {actions}.")


@_check(lambda subject: subject.actions == "continuous")
def midpoint(subject: Subject) -> None:
    """An actor whose output is zero acts in the middle of lopsided bounds."""
    policy = subject.algo.policy(subject.start())
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), policy.params)
    action = dataclasses.replace(policy, params=zeros)(observation_of(0), None)
    _require(np.allclose(action, (LOW + HIGH) / 2), f"Between {LOW} and {HIGH}, zero became {action}.")


@_check()
def best_action(subject: Subject) -> None:
    """It learns a best action that depends on the observation, off-centre within lopsided bounds."""
    policy = subject.algo.policy(subject.trained("bandit"))
    for index, room in enumerate(PROBES["bandit"]):
        action = np.asarray(policy(observation_of(index), None))
        best, tolerance = np.array(index), np.zeros_like(LOW)
        if subject.actions == "continuous":
            best, tolerance = np.array(room.aim), _ACTION_TOLERANCE * (HIGH - LOW)
        _require(
            np.all(abs(action - best) <= tolerance), f"It chose {action} where {best} is best. {_OR_SLOW}"
        )


@_check()
def delayed_reward(subject: Subject) -> None:
    """It gives up a small reward for a larger one a step later."""
    _require_second_door(subject, "delay", "It took 0.3 now over 1 a step later.")


@_check()
def termination(subject: Subject) -> None:
    """It counts nothing after a termination, even one that falls on the time limit."""
    _require_second_door(subject, "termination", "It acts as if life went on after termination.")


@_check()
def time_limit(subject: Subject) -> None:
    """At a time limit it counts the value of the final observation. Monte Carlo methods cannot."""
    complaint = "It acts as if a time limit were a termination, or led to the next episode's start."
    _require_second_door(subject, "time_limit", complaint)


@_check(lambda subject: subject.value is not None)
def values(subject: Subject) -> None:
    """The critic learns the discounted values of two-step episodes."""
    _compare_values(subject, "chains")


@_check(lambda subject: subject.value is not None)
def time_limit_values(subject: Subject) -> None:
    """The critic learns the same values when the time limit cuts the episodes."""
    _compare_values(subject, "cut_chains")


def _require_second_door(subject: Subject, probe: str, complaint: str) -> None:
    action = np.asarray(subject.algo.policy(subject.trained(probe))(observation_of(0), None))
    # An untrained policy sits at the midpoint, so being just past it proves nothing.
    taken = action == 1 if subject.actions == "discrete" else action[0] > LOW[0] + 0.7 * (HIGH[0] - LOW[0])
    _require(taken, f"{complaint} It chose {action}. {_OR_SLOW}")


def _compare_values(subject: Subject, probe: str) -> None:
    if subject.value is None:
        raise ConfigError("Checking values needs value=, a function (algo, state, observation) -> value.")
    state, gamma = subject.trained(probe), subject.algo.settings.get("gamma", 1.0)
    known = np.array([gamma, 1, -1, -gamma])
    learned = np.ravel([subject.value(subject.algo, state, observation_of(room)) for room in range(ROOMS)])
    close = np.all(abs(learned - known) <= _VALUE_TOLERANCE)
    _require(close, f"It learned the values {learned.round(2)}, not {known}. {_OR_SLOW}")


def _enlarged(subject: Subject, name: str, size: int) -> tuple[int, Any, Any]:
    """A larger size that the recipe accepts for a setting, with the update's jaxpr and metric types."""
    small = subject.algo.settings[name] or 2
    factor = max(size // small, 2)
    while True:
        try:
            algo = subject.algo.rebuild(**{name: small * factor})
            break
        except ConfigError:
            if (factor := factor // 2) < 2:
                raise
    state = jax.eval_shape(algo.init, jax.random.key(0))
    program, (_, metrics) = jax.make_jaxpr(algo.update, return_shape=True)(state)
    return small * factor, program, metrics


def _length(jaxpr: Any) -> int:
    """Operations in a jaxpr, with calls inlined and unrolled loops written out."""
    total = 0
    for equation in jaxpr.eqns:
        copies = 1
        if equation.primitive.name == "scan":
            length = equation.params["length"]
            copies = min(equation.params["unroll"] or length, length)
        total += 1 + copies * sum(map(_length, jaxprs_in_params(equation.params)))
    return total


def _is_custom(network: nn.Module) -> bool:
    parts = (getattr(network, field.name) for field in dataclasses.fields(network))
    built_in = type(network).__module__.startswith("jaxrl.")
    return not built_in or any(_is_custom(part) for part in parts if isinstance(part, nn.Module))


def _equal(first: Any, second: Any) -> bool:
    leaves = jax.tree.leaves(first), jax.tree.leaves(second)
    return len(leaves[0]) == len(leaves[1]) and all(map(np.array_equal, *leaves))
