import functools
import inspect
import pydoc
import re

import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import ConfigError
from jaxrl.algorithms import ALGORITHMS
from jaxrl.algorithms import recipe as recipe_module
from jaxrl.networks import MLP, ActorCritic, CategoricalHead
from tests.toys import Clock, assert_close

SMALL = {"num_envs": 4, "num_steps": 8, "hidden_sizes": (4,), "preset": False}
# Traced settings change the result of this one compiled program, in which all of them are active.
ACTIVE = {"max_grad_norm": 0.5, "learning_rate": 0.03, "decay_steps": 100, "num_epochs": 2, "target_kl": 1.0}
TRACED = {
    "gamma": 0.5,
    "gae_lambda": 0.5,
    "learning_rate": 0.02,
    "max_grad_norm": 100,
    "decay_steps": 50,
    "final_rate_fraction": 0.9,
    "value_coefficient": 5,
    "entropy_coefficient": 0.5,
    "target_kl": 1e-6,
    "clip_range": 0.001,
    "value_clip_range": 0.001,
}
STATIC = {
    "num_envs": 8,
    "num_steps": 4,
    "num_epochs": 3,
    "num_minibatches": 2,
    "hidden_sizes": (5,),
    "activation": "relu",
    "precision": "bfloat16",
    "initial_log_std": 0,
    "torso": "cnn",
    "channels": (4,),
    "gsde_period": 2,
    "gru_size": 3,
    "channel_axis": "first",
    "observation_clip": 1,
    "reward_clip": 1,
}
REFUSED = {
    "torso": "needs images",
    "channels": "no effect",
    "channel_axis": "no effect",
    "gsde_period": "no effect",
    "gru_size": "no effect",
}
NETWORK = ActorCritic(MLP((3,)), CategoricalHead(3))


def options(traced):
    rules = {name: getattr(jaxrl, name).settings_class.rules() for name in ("ppo", "a2c")}
    pairs = [(name, rule.name) for name in rules for rule in rules[name].values() if rule.traced == traced]
    # It acts only after a rare batch, which `test_defaults` provides.
    return [pair for pair in pairs if pair[1] != "scale_steps"]


@functools.cache
def base(name):
    clipping = {"value_clip_range": 10.0} if name == "ppo" else {}
    algo = getattr(jaxrl, name)(Clock(continuous=True), **SMALL, **ACTIVE, **clipping)
    return algo, jax.jit(algo.init), jax.jit(algo.update)


def after_two_updates(name, **changes):
    algo, init, update = base(name)
    traced = {
        key: np.float32(changes.get(key, value)) for key, value in algo.settings.items() if key in TRACED
    }
    return update(update(init(jax.random.key(0), **traced))[0])


def program(algo):
    """The text of the computation that two updates' metrics depend on. Tracing is cheaper than running."""

    def run(key):
        return jax.lax.scan(lambda state, _: algo.update(state), algo.init(key), length=2)[1]

    return jax.jit(run).lower(jax.random.key(0)).as_text()


@functools.cache
def base_program(name):
    text = program(base(name)[0])
    assert text == program(base(name)[0].rebuild())
    return text


@pytest.mark.parametrize(("name", "option"), options(traced=True))
def test_every_traced_option_changes_the_result(name, option):
    usual, changed = after_two_updates(name)[0], after_two_updates(name, **{option: TRACED[option]})[0]
    differences = jax.tree.map(lambda a, b: np.abs(np.subtract(a, b)).max(), usual.params, changed.params)
    assert max(jax.tree.leaves(differences)) > 1e-4


@pytest.mark.parametrize(("name", "option"), options(traced=False))
def test_every_static_option_changes_the_computation_or_is_refused(name, option):
    algo = base(name)[0]
    default = getattr(getattr(jaxrl, name).settings_class(), option)
    change = {option: not default if isinstance(default, bool) else STATIC[option]}
    if option in REFUSED:
        with pytest.raises(ConfigError, match=REFUSED[option]):
            algo.rebuild(**change)
    else:
        is_same = program(algo.rebuild(**change)) == base_program(name)
        assert not is_same


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_before_the_first_step_the_ratio_is_one_although_actions_are_clipped(name):
    _, metrics = after_two_updates(name, learning_rate=0)
    assert metrics["kl"] < 1e-6
    assert metrics.get("clip_fraction", 0) == 0


def test_the_ratio_is_one_on_a_cnn_with_a_shared_torso_and_moving_normalisers():
    flags = {"shared_torso": True, "normalize_observations": True, "normalize_rewards": True}
    algo = jaxrl.ppo("Catch-bsuite", torso="cnn", channels=(2,), **flags, **SMALL)

    def run(rate):
        state = algo.init(jax.random.key(0), learning_rate=rate)
        return jax.lax.scan(lambda state, _: algo.update(state), state, length=2)[1]["kl"]

    frozen, learning = np.asarray(jax.jit(jax.vmap(run))(np.float32([0, 0.03])))
    assert frozen.max() < 1e-6 < learning.min()


@pytest.mark.parametrize("recipe", [jaxrl.ppo, jaxrl.a2c], ids=["ppo", "a2c"])
def test_own_parts_reach_the_learner(recipe):
    def loss(distribution, value, sample, settings):
        return value, {"own": value}

    algo = recipe(Clock(), network=NETWORK, optimizer=optax.sgd, loss=loss, num_steps=4)
    state = jax.eval_shape(algo.init, jax.random.key(0))
    assert algo.parts == ("network", "optimizer", "loss")
    assert algo.policy(state).network is NETWORK
    assert not jax.tree.leaves(state.learner.optimizer_state)
    assert "own" in jax.eval_shape(algo.update, state)[1]
    assert "hidden_sizes" not in algo.settings


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (jaxrl.ppo, {"learnin_rate": 1}, "Did you mean 'learning_rate'"),
        (jaxrl.ppo, {"backend": "cuda"}, "Unknown backend"),
        (jaxrl.ppo, {"num_envs": 1, "num_steps": 4, "num_minibatches": 4}, "minibatch of one sample"),
        (
            jaxrl.ppo,
            {"num_envs": 3, "num_steps": 3, "num_minibatches": 2},
            r"\(2\) must divide the batch of 9",
        ),
        (jaxrl.ppo, {"initial_log_std": 0}, "no effect with discrete actions"),
        (jaxrl.ppo, {"network": NETWORK, "hidden_sizes": 8}, "no effect with your own network"),
        (jaxrl.ppo, {"optimizer": optax.sgd(1), "learning_rate": 1}, "no effect with a finished optimizer"),
        (jaxrl.ppo, {"num_epochs": 1, "num_minibatches": 1, "clip_range": 0.1}, "one gradient step"),
        (jaxrl.a2c, {"target_kl": 0.01}, "one gradient step"),
        (jaxrl.a2c, {"clip_range": 0.1}, "Unknown setting 'clip_range'"),
    ],
)
def test_mistakes_are_refused_when_building(recipe, options, message):
    with pytest.raises(ConfigError, match=message):
        recipe(Clock(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0.1}, "no effect with a finished optimizer"),
        ({"num_envs": 2}, "num_envs is static"),
        ({"gamma": 2}, "at most 1"),
        ({"env_params": {"ofset": 1}}, "Did you mean 'offset'"),
        ({"env_params": 3}, "dict of overrides"),
    ],
)
def test_mistakes_are_refused_by_init(options, message):
    with pytest.raises(ConfigError, match=message):
        jaxrl.ppo(Clock(), optimizer=optax.sgd(1)).init(jax.random.key(0), **options)


def test_settings_resolve_from_defaults_then_the_preset_then_arguments(monkeypatch):
    tuned = {"gamma": 0.5, "num_envs": 2, "steps": 123}
    monkeypatch.setattr("jaxrl.presets.presets", lambda name: {"Clock": dict(tuned)})
    algo = jaxrl.ppo(Clock(), num_envs=4)
    assert [algo.settings[name] for name in ("gae_lambda", "gamma", "num_envs")] == [0.95, 0.5, 4]
    assert (algo.default_steps, algo.steps_per_update) == (123, 4 * 128)
    plain = algo.rebuild(preset=False)
    assert [plain.settings[name] for name in ("gamma", "num_envs")] == [0.99, 4]
    assert plain.default_steps == recipe_module.DEFAULT_STEPS


def test_a_sweep_over_environment_parameters_moves_each_policy_s_bounds():
    algo = base("ppo")[0]

    def first_action(high):
        state = algo.init(jax.random.key(0), env_params={"low": 2.0, "high": high})
        # Normalised, this observation is zero, and so is a fresh actor's output.
        return algo.policy(state)(state.collector.observation_moments.mean)

    assert_close(jax.jit(jax.vmap(first_action))(np.float32([6, 10])), np.array([[4], [6]]))


@pytest.mark.parametrize("recipe", [jaxrl.ppo, jaxrl.a2c, jaxrl.trpo], ids=["ppo", "a2c", "trpo"])
def test_normalisers_are_on_unless_the_scale_is_known(recipe):
    def normalized(env, **options):
        settings = recipe(env, preset=False, **options).settings
        return settings["normalize_observations"], settings["normalize_rewards"]

    assert normalized(Clock()) == (True, True)
    assert normalized("Catch-bsuite") == normalized("FrozenLake-misc") == (False, True)
    assert normalized(Clock(), network=NETWORK) == (True, True)
    assert normalized(Clock(), loss=lambda distribution, value, *_: (value, {})) == (True, True)
    assert normalized(Clock(), network=NETWORK, normalize_observations=False) == (False, True)


@pytest.mark.parametrize("recipe", ALGORITHMS.values(), ids=ALGORITHMS)
def test_one_look_shows_every_setting_in_help_and_in_the_learner_s_file(recipe):
    shown, classes = pydoc.render_doc(recipe), recipe.settings_class.__mro__
    own = [inspect.getsource(cls) for cls in classes if cls.__module__ == classes[0].__module__]
    for name, default in vars(recipe.settings_class()).items():
        assert re.search(rf"{name}={re.escape(repr(default))} +\w", shown)
        assert any(f"\n    {name}: " in source for source in own), name


def test_a_table_is_not_a_preset():
    with pytest.raises(ConfigError, match="preset must be true or false"):
        jaxrl.ppo(Clock(), preset={"gamma": 0.5})


def test_a_variant_s_state_must_extend_the_learner_s():
    class Wrong(jaxrl.learners.LearnerState):
        count: int = 0

    algo = jaxrl.ppo.variant(jaxrl.ppo.settings_class, Wrong)(lambda ppo, *args: ppo.update(*args))(Clock())
    with pytest.raises(ConfigError, match="Wrong must be a subclass of PPOState"):
        jax.eval_shape(algo.init, jax.random.key(0))


def test_a_user_s_setting_is_refused_unless_its_needs_are_met():
    class Mine(jaxrl.ppo.settings_class):
        # The name of a part, which a setting may have too.
        target: float = jaxrl.setting(1.0, "Of the GRU.", needs=[jaxrl.only_if("recurrent")])

    recipe = jaxrl.algorithm(Mine)(jaxrl.ppo.build)
    assert recipe(Clock(), target=2, recurrent=True).settings["target"] == 2
    with pytest.raises(ConfigError, match="target has no effect unless recurrent=True"):
        recipe(Clock(), target=2)
