"""TRPO's learners against a dense float64 solve, with derivatives by finite differences."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxrl import ConfigError, learners
from jaxrl.envs import Box, Discrete
from tests.toys import assert_close, random_params

OBSERVATIONS, DISCRETE, CONTINUOUS = Box((3,)), Discrete(3), Box((2,))
SETTINGS = {"hidden_sizes": (3,), "cg_iterations": 60, "cg_damping": 0.05, "entropy_coefficient": 0.1}


def dense(layer, inputs):
    return inputs @ layer["kernel"] + layer["bias"]


class Reference:
    """A one-layer actor, from flat parameters to logits, or to means and log stds."""

    def __init__(self, params, observations):
        self.leaves, self.structure = jax.tree.flatten(params)
        self.start = np.concatenate([np.ravel(leaf) for leaf in self.leaves], dtype=np.float64)
        self.observations, self.gaussian = observations, "log_std" in params["params"]["head"]

    def tree(self, flat):
        parts = np.split(flat, np.cumsum([leaf.size for leaf in self.leaves])[:-1])
        return self.structure.unflatten(
            p.reshape(leaf.shape) for p, leaf in zip(parts, self.leaves, strict=True)
        )

    def outputs(self, flat):
        torso, head = (self.tree(flat)["params"][name] for name in ("torso", "head"))
        output = dense(head["Dense_0"], np.tanh(dense(torso["Dense_0"], self.observations)))
        if self.gaussian:
            return np.hstack([output, np.broadcast_to(head["log_std"], output.shape)])
        return special.log_softmax(output, axis=1)

    def log_prob(self, flat, actions):
        output = self.outputs(flat)
        if self.gaussian:
            return stats.norm.logpdf(actions, output[:, :2], np.exp(output[:, 2:])).sum(1)
        return output[np.arange(len(output)), actions]

    def entropy(self, flat):
        output = self.outputs(flat)
        each = output[:, 2:] + np.log(2 * np.pi * np.e) / 2 if self.gaussian else -np.exp(output) * output
        return each.sum(1).mean()

    def kl(self, flat):
        old, new = self.outputs(self.start), self.outputs(flat)
        if not self.gaussian:
            return (np.exp(old) * (old - new)).sum(1).mean()
        spread = (np.exp(2 * old[:, 2:]) + (old - new)[:, :2] ** 2) / np.exp(2 * new[:, 2:])
        return ((new - old)[:, 2:] + (spread - 1) / 2).sum(1).mean()

    def step(self, surrogate, settings):
        """The new parameters and the metrics. F is the Hessian of the KL, entry by entry."""

        def objective(flat):
            return surrogate(flat) + settings.entropy_coefficient * self.entropy(flat)

        def bend(move):
            return self.kl(self.start + move) + self.kl(self.start - move)

        nudges = 1e-4 * np.eye(len(self.start))
        gradient = np.array([objective(self.start + h) - objective(self.start - h) for h in nudges]) / 2e-4
        fisher = np.array([[bend(a + b) - bend(a - b) for a in nudges] for b in nudges]) / 4e-8
        direction = np.linalg.solve(fisher + settings.cg_damping * np.eye(len(fisher)), gradient)
        if settings.step_rule == "natural":
            fraction, step = 1, settings.step_size * direction
        else:
            step = np.sqrt(2 * settings.max_kl / (direction @ gradient)) * direction
            fraction = next(
                fraction
                for fraction in settings.line_search_shrink ** np.arange(settings.line_search_steps)
                if objective(self.start + fraction * step) > objective(self.start)
                and self.kl(self.start + fraction * step) <= settings.max_kl
            )
        end = self.start + fraction * step
        return self.tree(end), {
            "kl": self.kl(end),
            "improvement": objective(end) - objective(self.start),
            "expected_improvement": fraction * gradient @ step,
            "step_fraction": fraction,
            "entropy": self.entropy(self.start),
            "cg_residual": 0,
        }


def start(learner):
    shapes = jax.eval_shape(learner.init, jax.random.key(0))
    zeros = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), (shapes.optimizer_state, shapes.steps)
    )
    params, settings = random_params(shapes.params), learner.settings.traced()
    return learners.TRPOState(params, zeros[0], settings, jax.random.key(0), zeros[1], scale=None)


def random_actions(random, space, shape):
    return (
        random.integers(3, size=shape) if space is DISCRETE else np.float32(random.normal(size=(*shape, 2)))
    )


def assert_same_step(params, metrics, expected):
    assert_close((params, {name: metrics[name] for name in expected[1]}), expected, 1e-3, 5e-5)


@pytest.mark.parametrize(
    ("space", "options", "backtracks"),
    [
        (DISCRETE, {"gae_lambda": 0.7, "num_epochs": 1, "num_minibatches": 1}, False),
        (CONTINUOUS, {"estimator": "monte_carlo", "max_kl": 0.5, "normalize_advantages": False}, True),
        (DISCRETE, {"estimator": "monte_carlo", "step_rule": "natural"}, False),
    ],
    ids=["GAE", "Monte Carlo", "natural"],
)
def test_a_single_path_update_equals_a_dense_solve(space, options, backtracks):
    learner, random = (
        learners.trpo(OBSERVATIONS, space, gamma=0.9, **SETTINGS, **options),
        np.random.default_rng(0),
    )
    state, settings, steps = start(learner), learner.settings, (8, 4)
    observation, next_observation = np.float32(random.normal(size=(2, *steps, 3)))
    action, reward = random_actions(random, space, steps), np.float32(random.normal(size=steps))
    terminated, truncated = random.random((2, *steps)) < 0.2
    batch = learners.Rollout(observation, action, reward, terminated, truncated, next_observation)
    after, metrics = jax.device_get(jax.jit(learner.update)(state, batch))

    def value(params, observation):
        if settings.estimator == "monte_carlo":
            return np.zeros(steps)
        hidden, last = params["critic"]["params"].values()
        return dense(last, np.tanh(dense(hidden["Dense_0"], np.float64(observation))))[..., 0]

    advantage = (
        reward + 0.9 * value(state.params, next_observation) * ~terminated - value(state.params, observation)
    )
    for time in reversed(range(steps[0] - 1)):
        advantage[time] += (
            0.9 * options.get("gae_lambda", 1) * ~(terminated | truncated)[time] * advantage[time + 1]
        )
    weight = stats.zscore(advantage.ravel()) if settings.normalize_advantages else advantage.ravel()
    actor, taken = (
        Reference(state.params["actor"], observation.reshape(-1, 3)),
        action.reshape(32, *action.shape[2:]),
    )

    def surrogate(flat):
        return np.mean(np.exp(actor.log_prob(flat, taken) - actor.log_prob(actor.start, taken)) * weight)

    assert_same_step(after.params["actor"], metrics, actor.step(surrogate, settings))
    assert (metrics["step_fraction"] < 1) == backtracks
    if settings.estimator == "gae":
        target = value(state.params, observation) + advantage
        assert_close(metrics["value_loss"], np.mean(advantage**2) / 2)
        assert np.mean((value(after.params, observation) - target) ** 2) < np.mean(advantage**2)


@pytest.mark.parametrize("space", [DISCRETE, CONTINUOUS], ids=["equation 15", "equation 16"])
def test_a_vine_update_equals_a_dense_solve(space):
    learner, random = learners.trpo_vine(OBSERVATIONS, space, **SETTINGS), np.random.default_rng(0)
    state, (observation, q_value, log_q) = start(learner), np.float32(random.normal(size=(3, 16, 3)))
    actor, action = Reference(state.params, observation), random_actions(random, space, (16, 3))
    if space is DISCRETE:
        action, log_q = np.tile(np.arange(3), (16, 1)), np.zeros_like(log_q)
    after, metrics = jax.jit(learner.update)(state, learners.Branches(observation, action, log_q, q_value))

    def surrogate(flat):
        chances = np.exp([actor.log_prob(flat, action[:, k]) for k in range(3)]).T
        if space is DISCRETE:
            return (chances * q_value).sum(1).mean()
        return np.average(q_value, 1, weights=chances / np.exp(np.float64(log_q))).mean()

    assert_same_step(after.params, metrics, actor.step(surrogate, learner.settings))


def test_a_batch_of_the_wrong_shape_is_named():
    learner = learners.trpo_vine(OBSERVATIONS, DISCRETE, hidden_sizes=())
    batch = learners.Branches(np.zeros((4, 3)), np.zeros((4, 2), int), np.zeros((4, 1)), np.zeros((4, 2)))
    with pytest.raises(ConfigError, match=r"batch.log_prob must have shape \(4, 2\)"):
        learner.update(start(learner), batch)
