"""PPO and A2C in float64 NumPy, from the papers' equations, with gradients by finite differences."""

import jax
import numpy as np
from scipy import special, stats


def forward(params, observations, actions):
    """Log-probabilities, entropies and values under separate tanh torsos of one layer."""
    params = params["params"]

    def dense(layer, inputs):
        return inputs @ layer["kernel"] + layer["bias"]

    output = dense(params["head"]["Dense_0"], np.tanh(dense(params["torso"]["Dense_0"], observations)))
    value = dense(params["Dense_0"], np.tanh(dense(params["critic_torso"]["Dense_0"], observations)))[:, 0]
    if "log_std" in params["head"]:
        std = np.exp(params["head"]["log_std"])
        entropy = np.sum(np.log(std * np.sqrt(2 * np.pi * np.e)))
        return stats.norm.logpdf(actions, output, std).sum(1), np.full(len(value), entropy), value
    logs = special.log_softmax(output, axis=1)
    return logs[np.arange(len(logs)), actions], -np.sum(np.exp(logs) * logs, 1), value


def ppo_terms(log_prob, value, old, settings):
    ratio, limit = np.exp(log_prob - old["log_prob"]), settings.clip_range
    gain = np.minimum(ratio * old["advantage"], np.clip(ratio, 1 - limit, 1 + limit) * old["advantage"])
    error = (value - old["target"]) ** 2
    if (reach := settings.value_clip_range) is not None:
        clipped = old["value"] + np.clip(value - old["value"], -reach, reach)
        error = np.maximum(error, (clipped - old["target"]) ** 2)
    return {"policy_loss": -gain, "value_loss": error / 2, "clip_fraction": abs(ratio - 1) > limit}


def a2c_terms(log_prob, value, old, settings):
    return {"policy_loss": -log_prob * old["advantage"], "value_loss": (value - old["target"]) ** 2 / 2}


def adam():
    first = second = count = 0

    def direction(gradient):
        nonlocal first, second, count
        first, second, count = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2, count + 1
        return first / (1 - 0.9**count) / (np.sqrt(second / (1 - 0.999**count)) + 1e-5)

    return direction


def rmsprop():
    second = 0

    def direction(gradient):
        nonlocal second
        second = 0.99 * second + 0.01 * gradient**2
        return gradient / (np.sqrt(second) + 1e-5)

    return direction


def update(params, batch, minibatches, settings, terms, direction):
    """The parameters and mean metrics after a gradient step on each of `minibatches`, lists of rows."""
    leaves, structure = jax.tree.flatten(params)
    flat = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=np.float64)
    steps = batch.reward.shape
    observations, actions, next_observations = (
        field.reshape(-1, *field.shape[2:])
        for field in (batch.observation, batch.action, batch.next_observation)
    )

    def unflatten(flat):
        parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
        return structure.unflatten(part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True))

    log_prob, _, value = forward(unflatten(flat), observations, actions)
    next_value = forward(unflatten(flat), next_observations, actions)[2].reshape(steps)
    advantage = batch.reward + settings.gamma * next_value * ~batch.terminated - value.reshape(steps)
    for time in reversed(range(steps[0] - 1)):
        goes_on = ~(batch.terminated[time] | batch.truncated[time])
        advantage[time] += settings.gamma * settings.gae_lambda * goes_on * advantage[time + 1]
    advantage = advantage.ravel()
    before = {"log_prob": log_prob, "value": value, "advantage": advantage, "target": advantage + value}

    def measure(flat, rows):
        old = {name: column[rows] for name, column in before.items()}
        if settings.normalize_advantages:
            is_alone = settings.scale_steps is None
            old["advantage"] = stats.zscore(old["advantage"]) if is_alone else stats.zscore(advantage)[rows]
        log_prob, entropy, value = forward(unflatten(flat), observations[rows], actions[rows])
        log_ratio = log_prob - old["log_prob"]
        each = {
            **terms(log_prob, value, old, settings),
            "entropy": entropy,
            "kl": np.expm1(log_ratio) - log_ratio,
        }
        each["loss"] = (
            each["policy_loss"]
            + settings.value_coefficient * each["value_loss"]
            - settings.entropy_coefficient * entropy
        )
        return {name: column.mean() for name, column in each.items()}

    history = []
    for rows in minibatches:
        history.append(measure(flat, rows))
        if history[-1]["kl"] > 1.5 * (settings.target_kl or np.inf):
            break
        nudges = 1e-6 * np.eye(len(flat))
        gradient = np.array(
            [measure(flat + h, rows)["loss"] - measure(flat - h, rows)["loss"] for h in nudges]
        )
        gradient /= 2e-6
        gradient *= min(1, settings.max_grad_norm / np.linalg.norm(gradient))
        flat = flat - settings.learning_rate * direction(gradient)
    metrics = {name: np.mean([row[name] for row in history]) for name in history[0]}
    metrics["explained_variance"] = 1 - advantage.var() / before["target"].var()
    return unflatten(flat), metrics, len(history)
