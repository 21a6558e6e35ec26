"""TD3, SAC, DQN and PQN in float64 NumPy, from the papers, with gradients by finite differences.

Networks have one tanh layer. Each function returns the new parameters and the mean metrics.
"""

import collections

import jax
import numpy as np
from scipy import stats

from tests.learners.reference import adam


class Learning:
    """Parameters by name, an optimiser for each, and a log of metrics."""

    def __init__(self, params, settings, uses_adam):
        self.params, self.settings = jax.tree.map(np.float64, params), settings
        self.directions = collections.defaultdict(adam if uses_adam else lambda: lambda gradient: gradient)
        self.log = collections.defaultdict(list)

    def descend(self, part, loss):
        leaves, structure = jax.tree.flatten(self.params[part])
        flat = np.concatenate([np.ravel(leaf) for leaf in leaves])

        def unflatten(flat):
            pieces = np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
            return structure.unflatten(map(np.reshape, pieces, map(np.shape, leaves)))

        self.log[f"{part}_loss"].append(loss(self.params[part]))
        nudges = 1e-6 * np.eye(len(flat))
        gradient = np.array([loss(unflatten(flat + h)) - loss(unflatten(flat - h)) for h in nudges]) / 2e-6
        gradient *= min(1, (self.settings.max_grad_norm or np.inf) / np.linalg.norm(gradient))
        self.params[part] = unflatten(flat - self.settings.learning_rate * self.directions[part](gradient))

    def regress(self, part, predict, target):
        """Fit `predict(params)`, `[critics, rows]`, to `target`."""

        def loss(params):
            error, delta = abs(predict(params) - target), self.settings.huber_delta or np.inf
            return np.where(error < delta, error**2, 2 * delta * (error - delta / 2)).mean(-1).sum()

        self.log["q_value"].append(predict(self.params[part]).mean())
        with np.errstate(invalid="ignore"):
            self.descend(part, loss)

    def polyak(self, part):
        tau, name = self.settings.tau, f"target_{part}"
        mixed = self.params[part], self.params[name]
        self.params[name] = jax.tree.map(lambda new, old: tau * new + (1 - tau) * old, *mixed)

    def target(self, rows, next_value):
        length = 1 if rows.length is None else rows.length
        return rows.reward + self.settings.gamma**length * ~rows.terminated * next_value

    def result(self):
        return self.params, {name: np.mean(values) for name, values in self.log.items()}


def dense(layer, inputs):
    return inputs @ layer["kernel"] + layer["bias"][..., None, :]


def features(params, inputs):
    torso = params["params"]["torso"]
    values = dense(torso["Dense_0"], inputs)
    if norm := torso.get("LayerNorm_0"):
        centred = values - values.mean(-1, keepdims=True)
        values = centred / np.sqrt(values.var(-1, keepdims=True) + 1e-6)
        values = values * norm["scale"][..., None, :] + norm["bias"][..., None, :]
    return np.tanh(values)


def output(params, observations):
    return dense(params["params"]["head"]["Dense_0"], features(params, observations))


def critics(params, observations, actions):
    return dense(params["params"]["Dense_0"], features(params, np.hstack([observations, actions])))[..., 0]


def minibatches(batch):
    return [jax.tree.map(lambda field, i=i: field[i], batch) for i in range(len(batch.reward))]


def td3(learning, batch, noise):
    params, settings = learning.params, learning.settings

    def iteration(count, rows, noise):
        action = np.tanh(output(params["target_actor"], rows.next_observation))
        if settings.target_smoothing:
            limit = settings.target_noise_clip
            action = np.clip(action + np.clip(settings.target_noise * noise, -limit, limit), -1, 1)
        target = learning.target(rows, critics(params["target_critic"], rows.next_observation, action).min(0))
        learning.regress("critic", lambda p: critics(p, rows.observation, rows.action), target)
        if count % settings.policy_delay == 0:
            seen = rows.observation
            learning.descend(
                "actor", lambda p: -critics(params["critic"], seen, np.tanh(output(p, seen)))[0].mean()
            )
            learning.polyak("actor")
            learning.polyak("critic")

    for index, rows in enumerate(minibatches(batch)):
        iteration(index + 1, rows, noise[index])
    return learning.result()


def squashed_sample(params, observations, noise, settings):
    head, hidden = params["params"]["head"]["gaussian"], features(params, observations)
    mean = dense(head["Dense_0"], hidden)
    if settings.gsde:
        std = np.sqrt(hidden**2 @ np.exp(2 * head["log_std"]) / hidden.shape[1] + 1e-6)
    else:
        mean, log_std = np.split(mean, 2, axis=1)
        std = np.exp(settings.initial_log_std + np.clip(log_std, -20, 2))
    before = mean + std * noise
    return np.tanh(before), np.sum(stats.norm.logpdf(before, mean, std) + 2 * np.log(np.cosh(before)), 1)


def sac(learning, batch, noise):
    params, settings = learning.params, learning.settings

    def iteration(count, rows, next_noise, noise):
        alpha = settings.entropy_coefficient * np.exp(params.get("temperature", 0))
        action, log_prob = squashed_sample(params["actor"], rows.next_observation, next_noise, settings)
        soft_value = critics(params["target_critic"], rows.next_observation, action).min(0) - alpha * log_prob
        target = learning.target(rows, soft_value)
        learning.regress("critic", lambda p: critics(p, rows.observation, rows.action), target)
        learning.polyak("critic")
        if count % settings.policy_delay:
            return

        def actor_loss(actor):
            action, log_prob = squashed_sample(actor, rows.observation, noise, settings)
            values = critics(params["critic"], rows.observation, action)
            return np.mean(alpha * log_prob - getattr(np, settings.actor_objective)(values, 0))

        entropy = -squashed_sample(params["actor"], rows.observation, noise, settings)[1].mean()
        learning.descend("actor", actor_loss)
        if settings.learn_entropy_coefficient:
            wanted = -rows.action.shape[1] if settings.target_entropy is None else settings.target_entropy
            learning.descend("temperature", lambda log_alpha: log_alpha * (entropy - wanted))
            del learning.log["temperature_loss"]
        learning.log["entropy"].append(entropy)
        learning.log["entropy_coefficient"].append(alpha)

    for index, rows in enumerate(minibatches(batch)):
        iteration(index + 1, rows, *noise[:, index])
    return learning.result()


def chosen(observations, actions):
    return lambda params: output(params, observations)[np.arange(len(actions)), actions]


def dqn(learning, batch):
    params, settings = learning.params, learning.settings
    for count, rows in enumerate(minibatches(batch), 1):
        best = output(params["q" if settings.double else "target_q"], rows.next_observation).argmax(1)
        target = learning.target(rows, chosen(rows.next_observation, best)(params["target_q"]))
        learning.regress("q", chosen(rows.observation, rows.action), target)
        if count % settings.target_period == 0:
            learning.polyak("q")
    return learning.result()


def q_lambda_returns(batch, next_values, gamma, q_lambda):
    returns = np.zeros(batch.reward.shape)
    for time, env in reversed(list(np.ndindex(returns.shape))):
        rest = next_values[time, env]
        if time + 1 < len(returns) and not batch.truncated[time, env]:
            rest = (1 - q_lambda) * rest + q_lambda * returns[time + 1, env]
        returns[time, env] = batch.reward[time, env] + (0 if batch.terminated[time, env] else gamma * rest)
    return returns


def pqn(learning, batch, indices):
    next_values = output(learning.params["q"], batch.next_observation).max(-1)
    targets = q_lambda_returns(
        batch, next_values, learning.settings.gamma, learning.settings.q_lambda
    ).ravel()
    observations, actions = batch.observation.reshape(len(targets), -1), batch.action.ravel()
    for rows in indices:
        learning.regress("q", chosen(observations[rows], actions[rows]), targets[rows])
    return learning.result()
