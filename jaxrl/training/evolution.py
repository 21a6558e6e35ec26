"""Population-based training (Jaderberg et al. 2017): the worst members become variations on the best."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrl.algorithms.algorithm import Algorithm, State
from jaxrl.errors import ConfigError, unknown_name
from jaxrl.settings import Rule
from jaxrl.training.blocks import Carry

# A variation moves each setting up or down by this share of its range.
_STEP = 0.1


@dataclasses.dataclass(frozen=True)
class Evolve:
    """After `every` so many steps, the worst `fraction` of the seeds copy the best, and vary their settings.

    `ranges` gives the lowest and highest value of each setting that evolves. Members start at random within
    them, on a log scale if the highest is at least 10 times a positive lowest.
    """

    every: int
    ranges: Mapping[str, Sequence[float]]
    fraction: float = 0.25

    @staticmethod
    def checked(given: Any, algo: Algorithm, seeds: int, swept: Collection[str]) -> "Evolve":
        """An `Evolve`, or a table of its arguments, with each value as its type."""
        fields = vars(given) if isinstance(given, Evolve) else given
        if (
            not isinstance(fields, Mapping)
            or not isinstance(fields.get("ranges"), Mapping)
            or "every" not in fields
        ):
            raise ConfigError(
                f"evolve needs every=STEPS and ranges={{NAME: (LOW, HIGH)}}, but got {given!r}."
            )
        for name in fields.keys() - Evolve.__dataclass_fields__.keys():
            raise unknown_name("argument of evolve", name, Evolve.__dataclass_fields__)
        if seeds < 2:
            raise ConfigError("The seeds are the population that evolves, so evolve needs at least 2.")
        rules, ranges = algo.declared.rules(), {}
        for name, limits in fields["ranges"].items():
            if name not in rules:
                raise unknown_name("setting to evolve", name, (x for x in rules if rules[x].traced))
            if name in swept or not rules[name].traced:
                raise ConfigError(f"{name} cannot evolve, as it is {'swept' if name in swept else 'static'}.")
            ends = [rules[name].parse(x) for x in limits] if isinstance(limits, list | tuple) else []
            if len(ends) != 2 or None in ends or not ends[0] < ends[1]:
                raise ConfigError(f"The range of {name} must be (LOW, HIGH), but got {limits!r}.")
            ranges[name] = ends
        every = Rule("evolve's every", int, limits={"at_least": 1}).parse(fields["every"])
        share = Rule("evolve's fraction", float, limits={"above": 0, "at_most": 0.5})
        return Evolve(every, ranges, share.parse(fields.get("fraction", Evolve.fraction)))

    def draw(self, seed: int) -> dict[str, float]:
        places = np.random.default_rng(seed).random(len(self.ranges))
        return dict(
            zip(self.ranges, self._moved([low for low, _ in self.ranges.values()], places), strict=True)
        )

    def next_generation(
        self, last: "Generation", totals: np.ndarray, seeds: int, entropy: Sequence[int]
    ) -> "Generation":
        """`totals` has each member's summed returns and number of episodes so far, or NaN if it has failed.

        Each run of `seeds` members is a population. One that has ended no episode since it was scored waits.
        """
        returns, episodes = (totals - last.totals).T
        scores = np.divide(returns, episodes, out=np.full(len(totals), np.nan), where=episodes > 0)
        parents, values = np.arange(len(totals)), last.values.copy()
        for population in np.arange(len(totals)).reshape(-1, seeds):
            random, scored = np.random.default_rng(entropy), population[np.isfinite(scores[population])]
            ranked = scored[np.argsort(scores[scored], kind="stable")]
            count = max(int(self.fraction * len(ranked)), 1)
            for child in ranked[:count]:
                if scores[parent := random.choice(ranked[-count:])] > scores[child]:
                    steps = random.choice([-_STEP, _STEP], len(self.ranges))
                    parents[child], values[child] = parent, self._moved(last.values[parent], steps)
        return Generation(
            parents, scores, values, np.where(np.isfinite(scores)[:, None], totals, last.totals)
        )

    def _moved(self, values: Any, shares: np.ndarray) -> list[float]:
        moved = []
        for value, share, (low, high) in zip(values, shares, self.ranges.values(), strict=True):
            is_log = low > 0 and high >= 10 * low
            value = value * math.pow(high / low, share) if is_log else value + share * (high - low)
            moved.append(float(min(max(value, low), high)))
        return moved


class Generation(NamedTuple):
    """What one round of selection did to each member."""

    parents: np.ndarray
    """The member itself, unless it was replaced."""
    scores: np.ndarray
    """Its mean training return since it was last scored."""
    values: np.ndarray
    """Its settings from then on, `[members, settings]`."""
    totals: np.ndarray


def inherit(carry: Carry, parents: Array, settings: dict[str, Array]) -> Carry:
    """Stacked members, each with what its parent has learned, but its own environments, replay and keys."""
    collector, own = carry.state
    moments = {name: x for name, x in vars(collector).items() if name.endswith("_moments")}
    moments, learner = jax.tree.map(lambda leaf: leaf[parents], (moments, own))
    learner = learner.replace(
        key=own.key, steps=own.steps, settings=dataclasses.replace(own.settings, **settings)
    )
    return carry._replace(state=State(collector.replace(**moments), learner))
