"""Each check fails on an algorithm with the fault that it looks for."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl import ConfigError, collectors, learners, ops
from jaxrl.envs import Bounds, Box
from jaxrl.learners.a2c import A2C
from jaxrl.testing import CHECKS, ConformanceError, Subject, check_algorithm
from tests.conformance_cases.policy_gradient import CASES

# With one-hot observations, a network with no hidden layer is a table.
CASE = CASES["a2c"] | {"hidden_sizes": (), "learning_rate": 0.02}
SETTINGS = {name: value for name, value in CASE.items() if name != "recipe"}


def subject_with(actions="discrete", **wrappers):
    """A2C, with each function named in `wrappers` replaced by `wrapper(algo, *arguments)`."""

    class Faulty(type(jaxrl.a2c)):
        def __call__(self, env, **options):
            return wrap(super().__call__(env, **options))

    def wrap(algo):
        replaced = {name: functools.partial(wrapper, algo) for name, wrapper in wrappers.items()}
        return algo._replace(**replaced)

    return Subject(Faulty(jaxrl.a2c.build, A2C), actions, **SETTINGS)


def with_collector(state, **changes):
    return state._replace(collector=state.collector._replace(**changes))


def weakens_a_type(algo, state):
    state, metrics = algo.update(state)
    means = {**state.collector.episode_means, "episode_return": 0.0}
    return with_collector(state, episode_means=means), metrics


def reuses_a_key(algo, state):
    noise = jax.random.normal(state.collector.key)
    state, metrics = algo.update(state)
    return state, {**metrics, "noise": noise}


def keeps_its_key(algo, state):
    after, metrics = algo.update(state)
    return with_collector(after, key=state.collector.key), metrics


def reports_each_environment(algo, state):
    state, metrics = algo.update(state)
    return state, {**metrics, "lengths": state.collector.totals.length}


def reports_nan(algo, state):
    return state, {"mean_of_nothing": jnp.float32(jnp.nan)}


def unrolls_its_steps(algo, state):
    after, metrics = algo.update(state)
    total = jax.lax.scan(lambda x, _: (jnp.sin(x) + 1, x), 0.0, length=state.settings.num_steps, unroll=True)[
        0
    ]
    return after, {**metrics, "total": total}


def counts_in_32_bits(algo, state):
    steps = state.env_steps._replace(low=state.env_steps.low + algo.steps_per_update)
    return with_collector(state, steps=steps), {}


def counts_one_environment(algo, state):
    after, metrics = algo.update(state)
    return with_collector(after, steps=state.env_steps.add(state.settings.num_steps)), metrics


def depends_on_tracing(algo, state, traces=[]):  # noqa: B006
    traces.append(None)
    return state, {"host_counter": jnp.float32(len(traces))}


def ignores_its_seed(algo, key, **options):
    return algo.init(jax.random.key(0), **options)


def forgets_its_normaliser(algo, state):
    class Forgetful(jaxrl.Policy):
        def save(self, path):
            algo.policy(state).save(path)

    policy = dataclasses.replace(algo.policy(state), normalizer=ops.init_moments((4,)))
    return Forgetful(**vars(policy))


def assumes_symmetric_bounds(algo, state):
    high = state.collector.bounds.high
    return dataclasses.replace(algo.policy(state), bounds=Bounds(-abs(high), abs(high)))


def gives_both_dimensions_one_width(algo, state):
    low, high = state.collector.bounds
    middle, reach = (low + high) / 2, (high - low)[0] / 2
    return dataclasses.replace(algo.policy(state), bounds=Bounds(middle - reach, middle + reach))


FAULTS = [
    ({"update": weakens_a_type}, {"stable_types": "episode_return", "traced_once": "2 times"}),
    ({"update": depends_on_tracing}, {"transformations": "host_counter"}),
    ({"update": reuses_a_key}, {"key_reuse": "used twice"}),
    ({"update": keeps_its_key}, {"seeds": "left the collector's key"}),
    ({"init": ignores_its_seed}, {"seeds": "same parameters"}),
    ({"update": reports_each_environment}, {"finite_metrics": "has shape", "metric_bytes": "num_envs=1024"}),
    ({"update": reports_nan}, {"finite_metrics": "is nan", "best_action": "stuck at 0"}),
    ({"update": unrolls_its_steps}, {"program_size": "num_steps=512"}),
    ({"update": counts_in_32_bits}, {"step_counter": f"From {2**32 - 1}"}),
    ({"update": counts_one_environment}, {"real_steps": "8 steps counted, 64 taken"}),
    ({"policy": forgets_its_normaliser}, {"policy_file": "other arrays"}),
    ({"policy": assumes_symmetric_bounds, "actions": "continuous"}, {"midpoint": "zero became"}),
    ({"policy": gives_both_dimensions_one_width, "actions": "continuous"}, {"best_action": "is best"}),
]


def misreading(change):
    """A2C whose learner gets `change(batch)`."""

    @jaxrl.algorithm(A2C)
    def misreads(env, settings):
        learner = learners.a2c(env.observation_space, env.action_space, settings)
        faulty = learner._replace(update=lambda state, batch: learner.update(state, change(batch)))
        return collectors.rollout(env, settings), faulty

    return misreads


MISREADINGS = {
    "a time limit terminates": (
        lambda batch: batch._replace(terminated=batch.terminated | batch.truncated),
        {"time_limit", "time_limit_values"},
    ),
    "the next episode's start is the target": (
        lambda batch: batch._replace(next_observation=jnp.roll(batch.observation, -1, 0)),
        {"time_limit", "time_limit_values"},
    ),
    "a time limit overrides a termination": (
        lambda batch: batch._replace(terminated=batch.terminated & ~batch.truncated),
        {"termination", "values"},
    ),
    "every step terminates": (
        lambda batch: batch._replace(terminated=jnp.ones_like(batch.terminated)),
        {"delayed_reward", "values"},
    ),
    "rewards are costs": (lambda batch: batch._replace(reward=-batch.reward), {"best_action"}),
}


@pytest.mark.parametrize(
    ("faults", "complaints"), FAULTS, ids=[next(iter(f.values())).__name__ for f, _ in FAULTS]
)
def test_a_faulty_program_fails(faults, complaints):
    subject = subject_with(**faults)
    for name, complaint in complaints.items():
        with pytest.raises(ConformanceError, match=complaint):
            CHECKS[name](subject)


@pytest.mark.parametrize(
    ("fault", "actions"),
    [*((fault, "discrete") for fault in MISREADINGS), ("a time limit terminates", "continuous")],
)
def test_a_learner_that_misreads_its_batch_fails(fault, actions):
    change, names = MISREADINGS[fault]
    with pytest.raises(ConformanceError) as error:
        check_algorithm(misreading(change), actions=actions, skip=CHECKS.keys() - names, **SETTINGS)
    for name in names:
        assert f"- {name} ({actions} actions): It " in str(error.value)


def test_every_check_is_shown_to_fail():
    shown = [*(complaints for _, complaints in FAULTS), *(names for _, names in MISREADINGS.values())]
    assert set().union(*shown) == CHECKS.keys()


def test_without_a_fault_the_same_settings_pass_on_the_one_space_that_a_recipe_accepts():
    @jaxrl.algorithm(A2C)
    def continuous_only(env, settings):
        if not isinstance(env.action_space, Box):
            raise ConfigError("It needs continuous actions.")
        return jaxrl.a2c.build(env, settings)

    assert check_algorithm(continuous_only, **SETTINGS) == {"continuous": list(CHECKS)}


def test_values_are_not_reported_as_passed_without_a_critic():
    skip = CHECKS.keys() - {"values", "key_reuse"}
    assert check_algorithm(jaxrl.a2c, actions="discrete", skip=skip) == {"discrete": ["key_reuse"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["time_limits"]}, "Did you mean 'time_limit'"),
        ({"actions": "box"}, "Unknown kind of actions"),
        ({"initial_log_std": 0}, "no effect with discrete actions"),
    ],
)
def test_a_mistake_is_not_taken_for_a_pass(options, message):
    with pytest.raises(ConfigError, match=message):
        check_algorithm(jaxrl.a2c, **options)
