"""The program that an accelerator gets, run on the CPU; and faults that only an accelerator would show."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import hardware
from jaxrl.networks import MLP
from jaxrl.options.run import RunSettings
from jaxrl.training import memory
from jaxrl.training.job import plan
from jaxrl.training.layout import MEMBERS, Layout
from jaxrl.training.program import Evaluation, functions
from jaxrl.training.tracing import trace
from tests.toys import GPU, Clock, assert_close, random_params
from tests.training.common import SMALL, Fuse, assert_identical, assert_same_curves, leaves, member, train

TINY = {"preset": False, "hidden_sizes": (12,), "backend": "xla"}
# Training goes round this buffer several times.
REPLAY = TINY | {"buffer_size": 80, "batch_size": 16, "learning_starts": 8, "num_envs": 2, "num_steps": 1}
SHORT = {"env_params": {"max_steps_in_episode": 25}}
CASES = {
    "ppo": ("CartPole-v1", SMALL | TINY, 32 * 5, 2),
    "sac": ("Pendulum-v1", REPLAY | SHORT, 150, 1),
    "dqn": ("CartPole-v1", REPLAY | {"compact_replay": True}, 150, 2),
    "cem": ("CartPole-v1", TINY | SHORT | {"num_envs": 6}, 600, 2),
}


@pytest.mark.parametrize("name", CASES)
def test_training_is_as_on_a_cpu_wherever_the_chunks_fall(name):
    env, settings, steps, seeds = CASES[name]
    algo = getattr(jaxrl, name)(env, **settings)
    expected = train(algo, steps, seeds=seeds, devices=1)
    with hardware.assume(GPU):
        whole = train(algo, steps, seeds=seeds, devices=1)
        broken = train(algo, steps, seeds=seeds, devices=1, eval_every=steps // 3)
    assert_close(leaves(whole.state), leaves(expected.state), rtol=1e-3, atol=1e-4)
    assert_same_curves(whole, expected, rtol=1e-2, atol=1e-4)
    assert_close(whole.returns, expected.returns, rtol=1e-3)
    assert_identical(broken.state, whole.state)
    assert_same_curves(broken, whole, check_exact=True)


@pytest.mark.parametrize("device", [hardware.current(), GPU], ids=["here", "gpu"])
def test_a_fault_inside_a_block_leaves_the_state_of_the_update_before_with_its_replay(device):
    algo = jaxrl.dqn(Fuse(), **REPLAY, decay_steps=200, compact_replay=device is GPU)
    with hardware.assume(device):
        with pytest.raises(jaxrl.NonFiniteError, match="reward at step 110") as caught:
            train(algo, 200, sweep={"nan_at": [55, 5000]}, devices=1)
        stopped = train(algo, 108, sweep={"nan_at": [55, 5000]}, devices=1)
    assert caught.value.run.env_steps.tolist() == [108, 200]
    assert_identical(member(caught.value.run.state, 0), member(stopped.state, 0))


def products(algo):
    """The precision of each product in the program that `train` would compile."""
    traced = trace(plan(algo, RunSettings(), None).cohorts[0])
    layout = Layout(jax.sharding.Mesh(jax.devices()[:1], (MEMBERS,)), groups=1, size=1)
    text = next(functions(traced, layout, Evaluation(1, 1))).lower().as_text()
    return re.findall(r"dot_general.*precision = \[(\w+)", text)


def test_a_change_of_precision_reaches_an_algorithm_that_was_traced_before():
    algo = jaxrl.a2c(Clock(), **TINY)
    assert set(products(algo)) == {"DEFAULT"}
    with jax.default_matmul_precision("highest"):
        assert set(products(algo)) == {"HIGHEST"}
    assert set(products(algo)) == {"DEFAULT"}


def test_physics_has_full_precision_and_networks_do_not():
    class Rotating(Clock):
        def get_obs(self, state, params):
            return jnp.array([[0.6, 0.8], [-0.8, 0.6]]) @ super().get_obs(state, params)

    plain, physical = (products(jaxrl.a2c(env(), **TINY)) for env in (Clock, Rotating))
    assert physical.count("DEFAULT") == len(plain) and "HIGHEST" in physical


def test_an_allocator_without_statistics_sets_no_limit():
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    assert memory.capacity(device) > 2**50


def test_bfloat16_on_a_card_without_it_rounds_the_same_operands():
    network, x = MLP((5,), "relu", precision="bfloat16"), np.float32([0.123456, -1.98765, 3.14159])
    params = random_params(jax.eval_shape(network.init, jax.random.key(0), x))
    with hardware.assume(hardware.Hardware("gpu", "Tesla T4", 75)):
        lowered = jax.jit(network.apply).lower(params, x)
    bias, weights = jax.tree.leaves(params)
    rounded = [np.float64(array.astype(jnp.bfloat16)) for array in (x, weights)]
    assert "bf16" not in lowered.as_text()
    assert_close(lowered.compile()(params, x), np.maximum(rounded[0] @ rounded[1] + bias, 0))
