import jax.numpy as jnp

import jaxrl


def value(algo, state, observation):
    """The default critic, written out: one tanh layer and a linear one."""
    hidden, last = state.params["critic"]["params"].values()
    features = jnp.tanh(observation @ hidden["Dense_0"]["kernel"] + hidden["Dense_0"]["bias"])
    return features @ last["kernel"] + last["bias"]


TRPO = {"recipe": jaxrl.trpo, "hidden_sizes": (16,), "num_envs": 16, "num_steps": 16, "steps": 20_000}
CEM = {"recipe": jaxrl.cem, "hidden_sizes": (16,), "num_envs": 64, "num_steps": 2, "steps": 20_000}
# Without a critic, nothing stands in for the steps after a time limit.
NO_CRITIC = {"skip": ["time_limit"]}

CASES = {
    "trpo": {**TRPO, "value": value, "learning_rate": 3e-3},
    "trpo-natural-monte-carlo": {
        **TRPO,
        **NO_CRITIC,
        "step_rule": "natural",
        "estimator": "monte_carlo",
        "actions": "discrete",
    },
    "trpo-vine": {
        **TRPO,
        # Branches from the middle of an episode end early. test_vine.py checks their count.
        "skip": [*NO_CRITIC["skip"], "real_steps"],
        "sampling": "vine",
        "num_steps": 4,
        "num_states": 64,
        "branch_steps": 2,
        "steps": 40_000,
    },
    # A third of the episodes on one probe win whatever they do, so the elites must be more than those.
    "cem": {**CEM, **NO_CRITIC, "batch_size": 128, "percentile": 55},
    "cem-parameters": {
        **CEM,
        **NO_CRITIC,
        "search": "parameters",
        "episodes_per_candidate": 8,
        "hidden_sizes": (),
        "steps": 40_000,
    },
}
