"""The algorithms: each is a collector joined to a learner."""

from jaxrl.algorithms.policy_gradient import a2c, ppo
from jaxrl.assembly import Recipe

ALGORITHMS: dict[str, Recipe] = {recipe.name: recipe for recipe in (ppo, a2c)}
