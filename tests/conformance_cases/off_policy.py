import jax.numpy as jnp

import jaxrl


def q_value(algo, state, observation):
    """The critics' mean at the middle action, written out: one normalised ReLU layer and a linear one."""
    critics = state.params["critic"]["params"]
    hidden, norm, last = critics["torso"]["Dense_0"], critics["torso"]["LayerNorm_0"], critics["Dense_0"]
    inputs = jnp.concatenate([observation, jnp.zeros(2)])
    sums = jnp.einsum("i,cij->cj", inputs, hidden["kernel"]) + hidden["bias"]
    standard = (sums - sums.mean(1, keepdims=True)) / jnp.sqrt(sums.var(1, keepdims=True) + 1e-6)
    features = jnp.maximum(standard * norm["scale"] + norm["bias"], 0)
    return jnp.mean(jnp.einsum("cj,cjk->ck", features, last["kernel"]) + last["bias"])


def best_value(algo, state, observation):
    return algo.policy(state).forward(observation)[0].preferences.max()


REPLAY = {"num_envs": 8, "num_steps": 2, "gradient_steps": 2, "batch_size": 32, "learning_rate": 5e-3}
REPLAY |= {"hidden_sizes": (32,), "buffer_size": 10_000, "steps": 10_000}
CRITICS = {**REPLAY, "value": q_value, "tau": 0.05}

CASES = {
    "ddpg-ou": {"recipe": jaxrl.ddpg, **CRITICS, "noise": "ou", "noise_scale": 0.3, "n_step": 2},
    "td3": {"recipe": jaxrl.td3, **CRITICS},
    # With a small entropy coefficient, the soft values are close to the plain ones that are checked.
    "sac": {"recipe": jaxrl.sac, **CRITICS, "entropy_coefficient": 0.05},
    "dqn": {"recipe": jaxrl.dqn, **REPLAY, "value": best_value, "steps": 5000},
    "pqn": {"recipe": jaxrl.pqn, "value": best_value, "hidden_sizes": (16,), "num_steps": 8, "steps": 10_000},
}
