"""The algorithms: each is a collector joined to a learner."""

from jaxrl.algorithms.cem import cem
from jaxrl.algorithms.off_policy import ddpg, dqn, pqn, sac, td3
from jaxrl.algorithms.policy_gradient import a2c, ppo
from jaxrl.algorithms.trpo import trpo
from jaxrl.assembly import Recipe

ALGORITHMS: dict[str, Recipe] = {
    recipe.name: recipe for recipe in (ppo, a2c, trpo, cem, ddpg, td3, sac, dqn, pqn)
}

__all__ = ["ALGORITHMS", "a2c", "cem", "ddpg", "dqn", "ppo", "pqn", "sac", "td3", "trpo"]
