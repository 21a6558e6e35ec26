import jaxrl


def value(algo, state, observation):
    policy = algo.policy(state)
    return policy.network.apply(state.params, policy.normalize(observation))[1]


SMALL = {"value": value, "hidden_sizes": (16,), "num_envs": 8, "num_steps": 8, "steps": 20_000}

CASES = {
    "ppo": {"recipe": jaxrl.ppo, **SMALL, "learning_rate": 3e-3, "normalize_observations": True},
    "a2c": {"recipe": jaxrl.a2c, **SMALL, "learning_rate": 5e-3},
}
