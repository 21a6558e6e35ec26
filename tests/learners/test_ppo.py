"""PPO's learner, and A2C's, which is the same loop."""

import functools

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl import ConfigError, learners, ops
from jaxrl.envs import Box, Discrete
from tests.learners import reference
from tests.toys import assert_close, random_params

OBSERVATIONS, DISCRETE, CONTINUOUS = Box((3,)), Discrete(3), Box((2,))
STEPS = 6, 4
both_spaces = pytest.mark.parametrize("space", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])


def random_batch(space, seed=0):
    random = np.random.default_rng(seed)
    observation, next_observation = np.float32(random.normal(size=(2, *STEPS, 3)))
    if space is DISCRETE:
        action = random.integers(3, size=STEPS)
    else:
        action = np.float32(random.normal(size=(*STEPS, 2)))
    ends = random.random((2, *STEPS)) < 0.3
    return learners.Rollout(
        observation, action, np.float32(random.normal(size=STEPS)), *ends, next_observation
    )


def start(learner):
    state = jax.jit(learner.init)(jax.random.key(0))
    return state._replace(params=random_params(state.params))


def minibatches_of(state, settings):
    sizes = {"num_epochs": settings.num_epochs, "num_minibatches": settings.num_minibatches}
    draw = jax.jit(functools.partial(ops.minibatch_indices, size=np.prod(STEPS).item(), **sizes))
    return np.asarray(draw(jax.random.split(state.key)[1]))


@pytest.mark.parametrize(
    ("space", "options", "stops"),
    [
        (DISCRETE, {}, False),
        (CONTINUOUS, {"scale_steps": None, "value_clip_range": 0.05, "max_grad_norm": 3}, False),
        (CONTINUOUS, {"target_kl": 0.003, "normalize_advantages": False}, True),
    ],
    ids=["discrete", "value clipping", "KL stop"],
)
def test_a_ppo_update_equals_the_paper_s(space, options, stops):
    sizes = {"hidden_sizes": (3,), "num_epochs": 3, "num_minibatches": 2}
    numbers = {"learning_rate": 0.03, "gamma": 0.9, "gae_lambda": 0.7, "entropy_coefficient": 0.1}
    learner = learners.ppo(OBSERVATIONS, space, clip_range=0.1, **sizes, **numbers, **options)
    state, batch = start(learner), random_batch(space)
    rows = minibatches_of(state, learner.settings)
    params, metrics, seen = reference.update(
        state.params, batch, rows, learner.settings, reference.ppo_terms, reference.adam()
    )
    assert 0 < metrics["clip_fraction"] < 1
    assert (1 < seen < len(rows)) == stops
    after, measured = jax.jit(learner.update)(state, batch)
    assert_close(after.params, params, atol=1e-5)
    assert_close(measured, metrics, atol=1e-5)
    assert int(after.steps) == batch.reward.size
    assert after.key != state.key


@both_spaces
def test_two_a2c_updates_equal_the_paper_s(space):
    paper = {"layer_norm": False, "gae_lambda": 1.0, "max_grad_norm": 0.5, "entropy_coefficient": 0.0}
    learner = learners.a2c(OBSERVATIONS, space, hidden_sizes=(3,), learning_rate=0.01, **paper)
    state, update, direction = start(learner), jax.jit(learner.update), reference.rmsprop()
    params, rows = state.params, [np.arange(np.prod(STEPS))]
    # RMSProp's first step hides the gradient's size; its second shows it.
    for batch in (random_batch(space, seed) for seed in (0, 1)):
        params, metrics, _ = reference.update(
            params, batch, rows, learner.settings, reference.a2c_terms, direction
        )
        state, measured = update(state, batch)
        assert_close(state.params, params, atol=1e-5)
        assert_close(measured, metrics, atol=1e-5)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, observation):
        return distrax.Categorical(nn.Dense(3)(observation)), nn.Dense(1, name="critic")(observation)


def test_an_own_network_optimizer_and_loss_are_the_ones_used():
    def loss(distribution, value, sample, settings):
        return settings.value_coefficient * value, {"first_input": sample.observation[0]}

    parts = {"network": Linear(), "optimizer": optax.sgd(0.1), "loss": loss}
    learner = learners.ppo(
        OBSERVATIONS, DISCRETE, **parts, num_epochs=2, num_minibatches=3, max_grad_norm=None
    )
    state, batch = start(learner), random_batch(DISCRETE)
    after, metrics = jax.jit(learner.update)(state, batch)
    mean, old = batch.observation.mean((0, 1)), state.params["params"]
    # Six steps of 0.1 on a loss of 0.5 V.
    critic = {"kernel": old["critic"]["kernel"] - 0.3 * mean[:, None], "bias": old["critic"]["bias"] - 0.3}
    assert_close(after.params["params"], {**old, "critic": critic})
    assert_close(metrics["first_input"], mean[0])


@pytest.mark.parametrize(
    "loss",
    [
        "huber",
        lambda distribution, value: (value, {}),
        lambda distribution, value, sample, settings: value,
        lambda distribution, value, sample, settings: (value[None], {}),
        lambda distribution, value, sample, settings: (value, {"logits": distribution.logits}),
    ],
    ids=["string", "too few arguments", "no metrics", "a vector", "a vector metric"],
)
def test_a_loss_that_does_not_fit_is_refused_when_building(loss):
    with pytest.raises(ConfigError, match="The loss must map"):
        learners.ppo(OBSERVATIONS, DISCRETE, network=Linear(), loss=loss)


@pytest.mark.parametrize(
    ("field", "shape"),
    [("reward", (24,)), ("terminated", (*STEPS, 1)), ("action", STEPS), ("next_observation", (*STEPS, 4))],
)
def test_a_batch_of_the_wrong_shape_is_refused_by_name(field, shape):
    learner = learners.ppo(OBSERVATIONS, CONTINUOUS, hidden_sizes=())
    batch = random_batch(CONTINUOUS)._replace(**{field: jnp.zeros(shape)})
    with pytest.raises(ConfigError, match=f"batch.{field} must"):
        jax.eval_shape(lambda: learner.update(learner.init(jax.random.key(0)), batch))


@pytest.mark.parametrize(("num_minibatches", "message"), [(24, "one sample"), (5, "must divide")])
def test_minibatches_that_do_not_fit_the_batch_are_refused(num_minibatches, message):
    learner = learners.ppo(OBSERVATIONS, DISCRETE, hidden_sizes=(), num_minibatches=num_minibatches)
    with pytest.raises(ConfigError, match=message):
        jax.eval_shape(lambda: learner.update(learner.init(jax.random.key(0)), random_batch(DISCRETE)))


def test_a_settings_object_is_checked_too():
    with pytest.raises(ConfigError, match="gamma must be"):
        learners.ppo(OBSERVATIONS, DISCRETE, learners.PPOSettings(gamma=1.5))
