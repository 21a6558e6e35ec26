"""DroQ (Hiraoka et al. 2021): SAC with dropout in its critics, and 20 steps of theirs for each of its own."""

import flax.linen as nn
import jax.numpy as jnp

import jaxrl


class DropoutCritic(nn.Module):
    @nn.compact
    def __call__(self, observation, action):
        x = jnp.concatenate([observation.ravel(), action])
        for _ in range(2):
            x = nn.relu(nn.LayerNorm()(nn.Dropout(0.01, deterministic=False)(nn.Dense(256)(x))))
        return nn.Dense(1)(x)


def droq(env, **settings):
    paper = {"gradient_steps": 20, "policy_delay": 20, "actor_objective": "mean", "layer_norm": False}
    return jaxrl.sac(env, critic=DropoutCritic(), **{"preset": False} | paper | settings)
