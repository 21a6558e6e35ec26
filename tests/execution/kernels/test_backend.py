"""An update on the kernels equals the same update on XLA."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.execution.kernels import descent
from tests.toys import Clock, assert_close, random_params

pytest.importorskip("triton")

# No size is a multiple of a block.
RAGGED = {"num_envs": 5, "num_steps": 6, "num_epochs": 2, "num_minibatches": 2, "hidden_sizes": (20,)}
SHORT = {"env_params": {"max_steps_in_episode": 4}}
ALL = dict.fromkeys(("rollout", "returns", "values", "gradient", "optimizer"), "fused")


class Windy(Clock):
    """A user's own environment, with chance in its step."""

    def step_env(self, key, state, action, params):
        observation, state, reward, terminated, info = super().step_env(key, state, action, params)
        gust = jax.random.normal(key)
        return observation, state, reward * gust + params.offset, terminated | (gust > 1), info


def coupled_loss(distribution, value, sample, settings):
    total, metrics = jaxrl.learners.ppo_loss(distribution, value, sample, settings)
    both = jnp.tanh(value) * distribution.log_prob(sample.action) * sample.observation[1]
    return total + both, {**metrics, "both": both}


def sorted_descent(learning_rate):
    def update(gradient, state, params):
        return jax.tree.map(lambda g: -learning_rate * jnp.sort(g), gradient), state

    return optax.GradientTransformation(lambda params: (), update)


def plain(tree):
    is_key = lambda leaf: jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)  # noqa: E731
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def both_updates(recipe, env, members=None, **options):
    """The fused algorithm, and one update from the same states on it and on XLA."""
    fused, xla = (recipe(env, preset=False, backend=name, **options) for name in ("fused", "xla"))

    def member(traced):
        state = xla.init(jax.random.key(0), **traced)
        # An untrained network is nearly linear, and its biases are zero.
        params = jax.tree.map(jnp.add, state.params, random_params(state.params, scale=0.1))
        state = state._replace(learner=state.learner._replace(params=params))
        return plain(fused.update(state)), plain(xla.update(state))

    with jax.default_matmul_precision("highest"):
        return fused, *jax.jit(member if members is None else jax.vmap(member))(members or {})


CASES = {
    "cartpole": (
        jaxrl.ppo,
        "CartPole-v1",
        RAGGED | SHORT | {"hidden_sizes": (32, 20), "value_clip_range": 0.01},
    ),
    "pendulum": (
        jaxrl.ppo,
        "Pendulum-v1",
        RAGGED
        | SHORT
        | {
            "normalize_observations": True,
            "normalize_rewards": True,
            "activation": "relu",
            "shared_torso": True,
            "target_kl": 1e-4,
            "learning_rate": 1e-2,
            "optimizer": optax.adamw,
        },
    ),
    "frozenlake-widest": (
        jaxrl.a2c,
        "FrozenLake-misc",
        {"num_envs": 17, "num_steps": 4, "hidden_sizes": (128, 100, 128)},
    ),
    "acrobot-shared-rows": (
        jaxrl.ppo,
        "Acrobot-v1",
        RAGGED | {"num_envs": 50, "num_epochs": 1, "layer_norm": True},
    ),
    "wrapped": (
        jaxrl.a2c,
        jaxrl.wrappers.map_observation(
            "Pendulum-v1 | randomize(m=(0.5, 2)) | action_repeat(2) | frame_stack(2) | time_limit(2)",
            lambda x: {"seen": x[:4], "secret": x[4:]},
        ),
        {"num_envs": 5, "num_steps": 3, "hidden_sizes": (20,)}
        | {"info_metrics": {"discount": "sum"}, "critic_only": ["secret"]}
        | {"env_params": {"g": optax.linear_schedule(5, 10, 100)}},
    ),
    "trpo": (jaxrl.trpo, "MountainCar-v0", RAGGED | SHORT),
    "cem": (
        jaxrl.cem,
        "CartPole-v1",
        {"num_envs": 18, "num_steps": 14, "hidden_sizes": (20,), "batch_size": 40},
    ),
    "cem-parameters": (
        jaxrl.cem,
        "MountainCarContinuous-v0",
        {
            "num_envs": 3,
            "num_steps": 4,
            "search": "parameters",
            "episodes_per_candidate": 2,
            "hidden_sizes": (20,),
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_update_is_the_same(case, monkeypatch):
    # So that 150 rows take the path of a wide run.
    monkeypatch.setattr(descent, "ROWS_IN_ONE_PROGRAM", 64)
    recipe, env, options = CASES[case]
    algo, fused, xla = both_updates(recipe, env, **options)
    assert_close(fused, xla, rtol=2e-3, atol=2e-5)
    expected = {k: ALL[k] for k in ALL if recipe is not jaxrl.cem or k not in ("returns", "values")}
    if recipe is jaxrl.trpo:
        expected["rest"] = "xla: natural gradients, and gradients from replay, have no kernel"
    assert algo.backend.report == ({"rollout": "fused"} if case == "cem-parameters" else expected)


def test_what_has_no_kernel_is_reported():
    report = jaxrl.sac("Pendulum-v1", backend="fused", preset=False, hidden_sizes=(20,)).backend.report
    reason = "xla: natural gradients, and gradients from replay, have no kernel"
    assert report == {"rollout": "fused", "rest": reason}


def test_a_sweep_on_a_users_environment_and_loss_and_a_nan_in_one_member():
    members = {
        "learning_rate": np.float32([1e-3, 1e-2, 1e-3]),
        "env_params": {"offset": np.float32([0, 1, np.nan])},
    }
    algo, fused, xla = both_updates(
        jaxrl.ppo, Windy(continuous=True), members, loss=coupled_loss, activation="relu", **RAGGED
    )
    assert algo.backend.report == ALL
    assert_close(*jax.tree.map(lambda leaf: leaf[:2], (fused, xla)), rtol=2e-3, atol=2e-5)
    assert jax.tree.map(lambda leaf: np.isnan(leaf[2]).any(), fused) == jax.tree.map(
        lambda leaf: np.isnan(leaf[2]).any(), xla
    )
    assert np.isnan(fused[1]["loss"][2]) and fused[1]["episodes"][0] > 10


def test_an_optimiser_that_does_not_translate_stays_in_xla():
    algo, fused, xla = both_updates(
        jaxrl.a2c, Clock(), optimizer=sorted_descent, num_envs=3, hidden_sizes=(4,)
    )
    assert_close(fused, xla, rtol=2e-3, atol=2e-5)
    assert algo.backend.report == ALL | {"optimizer": "xla: kernels lack the primitive sort"}


def test_an_optimiser_with_a_key_in_its_state_stays_in_xla():
    def noisy(learning_rate):
        return optax.chain(optax.add_noise(0.01, 0.5, jax.random.key(0)), optax.sgd(learning_rate))

    algo, fused, xla = both_updates(jaxrl.a2c, Clock(), optimizer=noisy, num_envs=3, hidden_sizes=(4,))
    assert_close(fused, xla, rtol=2e-3, atol=2e-5)
    assert "not of 32-bit numbers" in algo.backend.report["optimizer"]


def test_a_run_saved_on_the_kernels_resumes_on_xla_and_back(tmp_path):
    options = {"num_envs": 2, "num_steps": 4, "hidden_sizes": (4,), "preset": False, **SHORT}
    algo = jaxrl.a2c("CartPole-v1", backend="fused", **options)
    first = jaxrl.train(algo, 16, out=tmp_path, eval_episodes=3, progress=False)
    assert first.summary["kernels"] == [ALL] and first.returns.tolist() == [4]
    second = jaxrl.resume(tmp_path, 24, backend="xla", progress=False)
    assert second.summary["kernels"] == [{"all": "xla: backend='xla' was asked for"}]
    third = jaxrl.resume(tmp_path, 32, algo=algo, progress=False)
    state = jax.tree.map(lambda leaf: leaf[0], first.state)
    for _ in range(2):
        state = algo.update(state)[0]
    assert_close(jax.tree.map(lambda leaf: leaf[0], third.state.params), state.params, atol=1e-5)


def test_evaluation_is_the_same():
    algo = jaxrl.ppo("CartPole-v1", hidden_sizes=(20,))
    policy = algo.policy(jax.eval_shape(algo.init, jax.random.key(0)))
    policy = policy.replace(params=random_params(policy.params))
    options = {"episodes": 18, "greedy": False, "env_params": {"max_steps_in_episode": 12}}
    fused, xla = (jaxrl.evaluate(policy, "CartPole-v1", backend=name, **options) for name in ("fused", "xla"))
    assert fused.tolist() == xla.tolist() and len(set(xla)) > 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hidden_sizes": (256,)}, "rollout: a layer is 256 wide"),
        ({"loss": lambda d, value, *_: (jnp.sort(d.logits * value)[0], {})}, "gradient: .* primitive sort"),
    ],
)
def test_fused_where_it_cannot_apply_is_refused(options, cause):
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.ppo("CartPole-v1", backend="fused", **options)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="There is a GPU.")
def test_fused_needs_a_gpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(jaxrl.ConfigError, match="need an NVIDIA GPU"):
        jaxrl.ppo("CartPole-v1", backend="fused")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(jaxrl.ConfigError, match=r'pip install "\.\[fused\]"'):
        jaxrl.ppo("CartPole-v1", backend="fused")


def test_xla_never_imports_triton():
    code = "import sys, jaxrl; jaxrl.ppo('CartPole-v1'); sys.exit('triton' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
