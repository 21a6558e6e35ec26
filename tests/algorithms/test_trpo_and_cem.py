"""The recipes `jaxrl.trpo` and `jaxrl.cem`, in each of their modes."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxrl
from jaxrl import ConfigError, learners
from jaxrl.networks import MLP, Actor, ActorCritic, CategoricalHead, GaussianHead
from jaxrl.networks.heads import SquashedHead
from jaxrl.training.memory import largest_array
from tests.toys import Clock

SMALL = {"hidden_sizes": (), "num_envs": 8, "num_steps": 4}
LIMITS = {"max_grad_norm": 10.0, "decay_steps": 200.0}
MODES = {
    "single path": (jaxrl.trpo, {**SMALL, **LIMITS, "num_epochs": 1, "max_kl": 2.0}),
    "vine": (
        jaxrl.trpo,
        {**SMALL, "sampling": "vine", "step_rule": "natural", "num_states": 4, "branch_steps": 2},
    ),
    "episodes": (jaxrl.cem, {**SMALL, **LIMITS}),
    "parameters": (jaxrl.cem, {**SMALL, "search": "parameters", "num_steps": 20}),
}
TRACED = {
    "gamma": 0.01,
    "gae_lambda": 0.1,
    "learning_rate": 0.1,
    "max_grad_norm": 1e-6,
    "decay_steps": 1,
    "final_rate_fraction": 1,
    "max_kl": 0.1,
    "line_search_shrink": 0.1,
    "step_size": 0.1,
    "cg_damping": 5,
    "entropy_coefficient": 0.5,
    "percentile": 20,
    "initial_std": 2,
    "min_std": 1,
    "extra_std": 2,
    "extra_std_decay": 0.1,
}
# Settings that these algorithms add. The network's and the rollout's are tested with PPO.
STATIC = {
    "single path": {
        "line_search_steps": 1,
        "cg_iterations": 1,
        "fisher_fraction": 0.5,
        "num_epochs": 2,
        "num_minibatches": 2,
    },
    "vine": {"num_branches": 3, "proposal": "uniform"},
    "episodes": {"gradient_steps": 2, "batch_size": 4},
}


@functools.cache
def build(mode):
    recipe, settings = MODES[mode]
    return recipe("Pendulum-v1", preset=False, **settings)


def two_updates(algo, traced):
    state = algo.init(jax.random.key(0), **traced)
    return ravel_pytree(jax.lax.scan(lambda state, _: algo.update(state), state, length=2)[0].params)[0]


@pytest.mark.parametrize("mode", MODES)
def test_every_traced_option_changes_the_result_or_is_refused(mode):
    algo = build(mode)
    # `scale_steps` acts only after a rare batch, which `test_defaults` provides.
    names = [name for name, rule in algo.declared.rules().items() if rule.traced and name != "scale_steps"]
    usual = {name: np.float32(algo.settings[name]) for name in names if name in algo.settings}
    run = jax.jit(functools.partial(two_updates, algo))
    for name in names:
        if name in usual:
            assert np.abs(run(usual | {name: np.float32(TRACED[name])}) - run(usual)).max() > 1e-5, name
        else:
            with pytest.raises(ConfigError, match=f"{name} has no effect"):
                algo.init(jax.random.key(0), **{name: TRACED[name]})


@pytest.mark.parametrize("mode", STATIC)
def test_static_options_change_the_computation(mode):
    state = jax.eval_shape(build(mode).init, jax.random.key(0))

    def program(**change):
        changed = state._replace(learner=state.learner._replace(settings=algo.declared.replace(**change)))
        return jax.jit(lambda state: algo.rebuild(**change).update(state)[0].params).lower(changed).as_text()

    algo = build(mode)
    usual = program()
    is_repeatable = program() == usual
    assert is_repeatable
    assert [name for name, value in STATIC[mode].items() if program(**{name: value}) == usual] == []


def test_no_accepted_step_of_a_whole_run_passes_the_kl_limit():
    settings = {"hidden_sizes": (16,), "cg_damping": 1e-3, "fisher_fraction": 0.1}
    algo = jaxrl.trpo("CartPole-v1", preset=False, normalize_observations=False, **settings)

    def update(state, _):
        # The same state gives the same batch, on which the KL is measured again here.
        old = algo.policy(state)
        _, batch, _ = jaxrl.collectors.rollout(algo.env, algo.declared).collect(
            state.collector, old, state.settings
        )
        state, metrics = algo.update(state)
        rows = batch.observation.reshape(-1, 4)
        logs = [jax.vmap(lambda row, p=p: p.forward(row)[0].logits)(rows) for p in (old, algo.policy(state))]
        return state, (metrics, jnp.sum(jnp.exp(logs[0]) * (logs[0] - logs[1]), 1).mean())

    run = jax.jit(lambda key: jax.lax.scan(update, algo.init(key), length=25)[1])
    metrics, kl = jax.device_get(run(jax.random.key(0)))
    np.testing.assert_allclose(metrics["kl"], kl, atol=1e-6)
    assert metrics["kl"].max() <= 0.01
    assert np.all((metrics["improvement"] > 0) == (metrics["step_fraction"] > 0))
    assert metrics["step_fraction"].min() < metrics["step_fraction"].max() == 1
    assert metrics["episode_return"][-1] > 150


@pytest.mark.parametrize("mode", MODES)
def test_no_update_forms_a_matrix_of_parameters_by_parameters(mode):
    algo = build(mode).rebuild(hidden_sizes=(2000,))
    state = jax.eval_shape(algo.init, jax.random.key(0))
    assert largest_array(jax.make_jaxpr(algo.update)(state).jaxpr, set()) < 4 * 8000**2 / 20


def test_own_parts_reach_trpo_and_a_shared_critic_cannot_move_the_policy():
    def idle(distribution, value, sample, settings):
        return 0 * distribution.log_prob(sample.action), {"mine": 3.0}

    network = ActorCritic(MLP((3,)), CategoricalHead(3))
    algo = jaxrl.trpo(Clock(), num_envs=2, num_steps=4, network=network, loss=idle, optimizer=optax.sgd(0.0))

    @jax.jit
    def run(key):
        before = algo.init(key)
        after, metrics = algo.update(before)
        return jax.tree.map(jnp.subtract, after.params, before.params), metrics

    change, metrics = run(jax.random.key(0))
    assert metrics["mine"] == 3
    assert not np.any(ravel_pytree(change)[0])
    assert jax.tree.structure(change["actor"]) == jax.tree.structure(change["critic"])


def test_an_actor_of_one_s_own_leaves_the_critic_s_settings_in_use():
    algo = jaxrl.trpo(Clock(), network=Actor(MLP((3,)), CategoricalHead(3)), hidden_sizes=(7,))
    params = jax.eval_shape(algo.init, jax.random.key(0)).params
    sizes = {name: sum(leaf.size for leaf in jax.tree.leaves(tree)) for name, tree in params.items()}
    assert sizes == {"actor": 9 + 12, "critic": 21 + 8}


def test_one_s_own_loss_reaches_cem():
    def loss(distribution, value, sample, settings):
        return learners.cem_loss(distribution, value, sample, settings)[0], {"mine": sample.score}

    algo = build("episodes").rebuild(loss=loss)
    assert "mine" in jax.eval_shape(lambda key: algo.update(algo.init(key))[1], jax.random.key(0))


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("single path", {"num_states": 4}, "no effect unless sampling='vine'"),
        ("single path", {"num_minibatches": 5}, "must divide"),
        ("single path", {"estimator": "monte_carlo"}, "no effect with estimator='monte_carlo'"),
        ("single path", {"estimator": "monte_carlo", "optimizer": optax.sgd}, "has none"),
        ("single path", {"network": Actor(MLP(()), SquashedHead(GaussianHead(1)))}, "exact KL"),
        ("single path", {"network": nn.Dense(1)}, "must be a Flax module"),
        ("single path", {"loss": lambda *_: 0.0}, "The loss must"),
        ("vine", {"num_states": 33}, "at most the 32 trunk steps"),
        ("vine", {"normalize_rewards": True}, "no effect with sampling='vine'"),
        ("vine", {"gsde": True}, "no effect with sampling='vine'"),
        ("vine", {"loss": learners.trpo_loss}, "loss= has no effect"),
        ("episodes", {"num_envs": 1}, "at least 2"),
        ("episodes", {"episodes_per_candidate": 2}, "no effect unless search='parameters'"),
        ("episodes", {"memory_size": 4, "normalize_observations": True}, "old scale"),
        ("episodes", {"loss": "likelihood"}, "The loss must"),
        ("parameters", {"memory_size": 4}, "no effect with search='parameters'"),
        ("parameters", {"optimizer": optax.sgd}, "optimizer= has no effect"),
    ],
)
def test_mistakes_are_refused(mode, options, message):
    with pytest.raises(ConfigError, match=message):
        build(mode).rebuild(**options)


def test_a_proposal_is_refused_while_every_action_is_tried():
    with pytest.raises(ConfigError, match="set num_branches"):
        jaxrl.trpo(Clock(), sampling="vine", proposal="uniform")
