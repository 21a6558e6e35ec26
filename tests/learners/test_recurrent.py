import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import ConfigError, learners
from jaxrl.envs import Box, Discrete
from jaxrl.learners.sequences import Recurrent
from jaxrl.networks import MLP, ActorCritic, CategoricalHead, RecurrentActorCritic
from jaxrl.networks.recurrent import GRU
from tests.toys import Clock, assert_close, random_params

NETWORK = RecurrentActorCritic(MLP(()), CategoricalHead(3), MLP(()), gru_size=2)


def test_the_cell_is_flax_s_gru():
    random = np.random.default_rng(0)
    inputs, hidden, bias, x, memory = (
        np.float32(random.normal(size=s)) for s in [(5, 12), (4, 12), 12, 5, 4]
    )
    ours = {"from_input": {"kernel": inputs, "bias": bias}, "from_memory": {"kernel": hidden}}
    offsets = {"r": 0, "z": np.linspace(0, 5, 4), "n": 0}
    theirs = {}
    for index, gate in enumerate("rzn"):
        part = slice(4 * index, 4 * index + 4)
        theirs[f"i{gate}"] = {"kernel": inputs[:, part], "bias": np.float32(bias[part] + offsets[gate])}
        theirs[f"h{gate}"] = {"kernel": hidden[:, part]}
    theirs["hn"]["bias"] = np.zeros(4, np.float32)

    @jax.jit
    def both(ours, theirs):
        step = GRU(4).apply({"params": ours}, method=lambda cell: cell(memory, cell.project(x)))
        return step, nn.GRUCell(4).apply({"params": theirs}, memory, x)[0]

    assert_close(*both(ours, theirs))


def test_sequences_are_scored_as_by_stepping_one_observation_at_a_time():
    random = np.random.default_rng(0)
    params = random_params(jax.eval_shape(NETWORK.init, jax.random.key(0), np.zeros(2)))
    seen, final = np.float32(random.normal(size=(2, 4, 2, 2)))
    start, action = np.float32(random.normal(size=(2, 4))), random.integers(3, size=(4, 2))
    terminated, truncated = np.zeros((2, 4, 2), bool)
    terminated[1, 0] = truncated[2, 1] = True
    steps = learners.Rollout(seen, action, np.ones((4, 2), np.float32), terminated, truncated, final)
    settings = learners.PPOSettings(gamma=0.5, gae_lambda=0.0, num_minibatches=1)

    @jax.jit
    def samples(batch):
        return Recurrent(NETWORK, Box((2,))).estimate_advantages(params, batch, settings)

    @jax.jit
    def step(observation, memory):
        distribution, value, memory = NETWORK.apply(params, observation, memory)
        return distribution.logits, value, memory

    found = jax.device_get(samples(learners.RecurrentRollout(steps, start)))
    for env, memory in enumerate(start):
        for time in range(4):
            logits, value, memory = jax.device_get(step(seen[time, env], memory))
            later = 0 if terminated[time, env] else float(step(final[time, env], memory)[1])
            expected = logits[action[time, env]], value, 1 + 0.5 * later
            assert_close(
                (found.log_prob[env, time], found.value[env, time], found.target[env, time]), expected
            )
            memory = memory * np.float32(not (terminated | truncated)[time, env])


def test_the_first_ratio_is_one_on_rollouts_that_span_resets():
    """The learner recomputes the old log-probability, so it is compared with the actor's own instead."""

    class Telling(distrax.Independent):
        """Its sample is its mean, which tells what the rollout's distribution was."""

        def _sample_n(self, key, n):
            return self.mean()[None]

    class Head(nn.Module):
        def __call__(self, features):
            return Telling(distrax.Normal(features.sum(keepdims=True), 1.0), 1)

    def loss(distribution, value, sample, settings):
        acted = distrax.Normal(sample.action[0], 1.0).log_prob(1.0)
        ratios = jnp.exp(distribution.log_prob(jnp.ones(1)) - acted)
        return value, {"off": jnp.abs(ratios - 1)}

    parts = {"network": RecurrentActorCritic(MLP(()), Head(), gru_size=3), "loss": loss}
    sizes = {"num_envs": 2, "num_steps": 5, "num_epochs": 1, "num_minibatches": 1}
    algo = jaxrl.ppo(Clock(continuous=True), normalize_observations=True, **parts, **sizes)
    update = jax.jit(algo.update)
    # Episodes last 3 steps, so the second rollout starts in the middle of one.
    state, first = update(jax.jit(algo.init)(jax.random.key(0)))
    assert state.collector.memory.all()
    assert first["off"] < 1e-6 and update(state)[1]["off"] < 1e-6


def test_it_solves_memory_chain_and_its_saved_policy_remembers(tmp_path):
    sizes = {"hidden_sizes": (), "gru_size": 8, "shared_torso": True, "num_steps": 8, "num_minibatches": 1}
    algo = jaxrl.ppo("MemoryChain-bsuite", recurrent=True, learning_rate=0.03, decay_steps=40_000, **sizes)
    jaxrl.train(algo, 512, out=tmp_path, progress=False, devices=1)
    run = jaxrl.resume(tmp_path, 40_000, algo=algo, progress=False, devices=1)
    assert run.returns[0] == 1
    assert run.state.collector.memory.shape == (1, 32, 8)
    policy = jaxrl.load_policy(tmp_path / "policy.npz")
    for bit in (0, 1):
        memory = policy.initial_memory()
        for time in (0, 0, 1, 2, 3, 4):
            action, memory = policy.step([1 - time / 5, 0, (2 * bit - 1) * (time == 0)], memory)
        assert action == bit
    with pytest.raises(ConfigError, match=r"memory = policy\.initial_memory\(\)"):
        policy(np.zeros(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recurrent": True, "num_envs": 6}, r"num_minibatches \(4\) must divide num_envs \(6\)"),
        ({"network": NETWORK, "num_envs": 6}, "must divide num_envs"),
        ({"network": NETWORK, "gru_size": 6}, "no effect with your own network"),
        ({"recurrent": True, "network": ActorCritic(MLP(), CategoricalHead(3))}, "must be a jaxrl"),
    ],
)
def test_mistakes_are_refused_when_building(options, message):
    with pytest.raises(ConfigError, match=message):
        jaxrl.ppo(Clock(), **options)


def test_a_batch_without_the_right_memory_is_refused():
    learner = learners.ppo(Box((2,)), Discrete(3), network=NETWORK)
    steps = learners.Rollout(np.zeros((4, 4, 2)), *[np.zeros((4, 4))] * 4, np.zeros((4, 4, 2)))
    for batch, message in (
        (steps, "from a RecurrentRollout"),
        (learners.RecurrentRollout(steps, np.zeros(4)), r"shape \(4, 4\)"),
    ):
        with pytest.raises(ConfigError, match=message):
            learner.update(learners.LearnerState(*[None] * 5), batch)
