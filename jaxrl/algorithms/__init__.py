"""The algorithms: each is a collector joined to a learner."""

from jaxrl.algorithms.built_in import a2c, cem, ddpg, dqn, ppo, pqn, sac, td3, trpo
from jaxrl.algorithms.recipe import Recipe

ALGORITHMS: dict[str, Recipe] = {
    recipe.name: recipe for recipe in (ppo, a2c, trpo, cem, ddpg, td3, sac, dqn, pqn)
}

__all__ = ["ALGORITHMS", "a2c", "cem", "ddpg", "dqn", "ppo", "pqn", "sac", "td3", "trpo"]
