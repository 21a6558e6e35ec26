import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.envs import Box, Discrete
from jaxrl.networks import CNN, MLP
from jaxrl.networks.actor_critic import ActorCriticSettings, check_network, init_params, make_actor_critic
from tests.toys import assert_close, random_params


def build(observation_space, action_space, **settings):
    network = make_actor_critic(observation_space, action_space, ActorCriticSettings().replace(**settings))
    shapes = jax.eval_shape(lambda: init_params(network, jax.random.key(0), observation_space))
    return network, random_params(shapes)


def test_an_mlp_flattens_an_image():
    network, image = MLP((5,), "relu"), np.random.default_rng(0).normal(size=(4, 3, 2))
    params = random_params(jax.eval_shape(network.init, jax.random.key(0), image))
    layer = params["params"]["Dense_0"]
    expected = np.maximum(image.ravel() @ layer["kernel"] + layer["bias"], 0)
    assert_close(jax.jit(network.apply)(params, image), expected, atol=1e-5)


@pytest.mark.parametrize(("shape", "stride"), [((5, 4, 2), 1), ((5, 4), 1), ((18, 17, 1), 2)])
def test_a_cnn_equals_a_plain_convolution(shape, stride):
    network, image = CNN((3,), (), "tanh"), np.random.default_rng(0).normal(size=shape)
    params = random_params(jax.eval_shape(network.init, jax.random.key(0), image))
    layer = params["params"]["Conv_0"]
    windows = np.lib.stride_tricks.sliding_window_view(np.atleast_3d(image), (3, 3), (0, 1))
    expected = np.einsum("yxcij,ijco->yxo", windows[::stride, ::stride], layer["kernel"]) + layer["bias"]
    assert_close(jax.jit(network.apply)(params, image), np.tanh(expected).ravel(), atol=1e-5)


def test_a_cnn_takes_images_smaller_than_its_kernel():
    output, _ = jax.eval_shape(CNN((3, 3), ()).init_with_output, jax.random.key(0), np.zeros((2, 5, 1)))
    assert output.shape == (2 * 5 * 3,)


def test_a_cnn_needs_images():
    with pytest.raises(ConfigError, match="needs images"):
        build(Box((4,)), Discrete(2), torso="cnn")


@pytest.mark.parametrize("torso", ["mlp", "cnn"])
@pytest.mark.parametrize("shared", [False, True])
def test_the_value_trains_the_actor_s_torso_only_if_it_is_shared(torso, shared):
    network, params = build(Box((4, 4, 1)), Discrete(2), torso=torso, shared_torso=shared, hidden_sizes=(4,))
    gradient = jax.jit(jax.grad(lambda params: network.apply(params, jnp.ones((4, 4, 1)))[1]))(params)
    trained = {name for name, part in gradient["params"].items() if any(map(np.any, jax.tree.leaves(part)))}
    assert trained == {"Dense_0", "torso" if shared else "critic_torso"}


def test_the_first_policy_is_centred_with_the_spread_asked_for():
    network, _ = build(Box((3,)), Box((2,)), hidden_sizes=(4,), initial_log_std=-1)

    def first(key):
        distribution, _ = network.init_with_output(key, jnp.ones(3))[0]
        return distribution.mean(), distribution.stddev()

    mean, std = jax.jit(first)(jax.random.key(0))
    assert_close(mean, np.zeros(2), atol=0.02)
    assert_close(std, np.full(2, np.exp(-1)))


class Own(nn.Module):
    output: object

    @nn.compact
    def __call__(self, observation):
        return self.output(nn.Dense(2)(observation))


@pytest.mark.parametrize(
    ("network", "space"),
    [
        ("mlp", Discrete(2)),
        (Own(lambda x: (x, x[0])), Discrete(2)),
        (Own(distrax.Categorical), Discrete(2)),
        (Own(lambda x: (distrax.Categorical(x), x)), Discrete(2)),
        (Own(lambda x: (distrax.Categorical(x), x[0])), Discrete(3)),
        (Own(lambda x: (distrax.Normal(x, 1.0), x[0])), Box((2,))),
        (Own(lambda x: (distrax.Categorical(nn.BatchNorm(True)(x)), x[0])), Discrete(2)),
    ],
    ids=["string", "logits", "no value", "two values", "too few actions", "not independent", "batch norm"],
)
def test_a_network_that_does_not_fit_is_refused(network, space):
    with pytest.raises(ConfigError, match="network= must be a Flax module"):
        check_network(network, Box((3,)), space, with_value=True)
