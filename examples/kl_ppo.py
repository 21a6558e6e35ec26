"""PPO with an exact, adaptive KL penalty in place of the clip (Schulman et al. 2017, section 4)."""

import jax.numpy as jnp

import jaxrl


class KLSettings(jaxrl.ppo.settings_class):
    kl_goal: float = jaxrl.setting(0.01, "The mean KL over an update's steps that beta aims for.", above=0)


class KLState(jaxrl.learners.PPOState):
    beta: float = 1.0


@jaxrl.ppo.variant(KLSettings, KLState)
def kl_ppo(ppo, state, rollout):
    def loss(distribution, value, sample, settings):
        ratio = jnp.exp(distribution.log_prob(sample.action) - sample.log_prob)
        kl = sample.old_distribution().kl_divergence(distribution)
        value_loss = settings.value_coefficient * jaxrl.ops.value_loss(value, sample.target)
        bonus = settings.entropy_coefficient * distribution.entropy()
        return state.beta * kl - ratio * sample.advantage + value_loss - bonus, {"exact_kl": kl}

    state, metrics = ppo.update(state, rollout, loss=loss)
    excess = metrics["exact_kl"] / state.settings.kl_goal
    beta = state.beta * jnp.where(excess > 1.5, 2.0, jnp.where(excess < 1 / 1.5, 0.5, 1.0))
    return state.replace(beta=beta.clip(1e-4, 1e4)), metrics | {"beta": state.beta}
