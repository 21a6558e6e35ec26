"""Every algorithm passes `jaxrl.testing.check_algorithm`.

Each file in `conformance_cases/` serves one family, and defines `CASES`: a dict from a test's name
to the arguments of `check_algorithm`. One algorithm may have several cases.

    CASES = {
        "name": {
            "recipe": jaxrl.ppo,
            "value": lambda algo, state, observation: ...,  # leave out if there is no critic
            "skip": ["time_limit"],  # checks that cannot apply, with the reason in a comment
            "actions": "discrete",  # leave out to test every kind that the recipe accepts
            "steps": 20_000,  # the training budget on each probe
            "hidden_sizes": (16,),  # anything else is a setting
        },
    }
"""

import runpy
from pathlib import Path

import pytest

from jaxrl.algorithms import ALGORITHMS
from jaxrl.testing import check_algorithm

FILES = sorted(Path(__file__).with_name("conformance_cases").glob("*.py"))
CASES = [case for file in FILES for case in runpy.run_path(str(file))["CASES"].items()]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_has_a_case(name):
    assert any(case["recipe"] is ALGORITHMS[name] for _, case in CASES)


@pytest.mark.parametrize("case", [pytest.param(case, id=name) for name, case in CASES])
def test_conforms(case):
    passed = check_algorithm(**case)
    assert all("best_action" in names for names in passed.values())


# One for each kind of collector.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "dqn", "cem"])
def test_conforms_on_the_host(name):
    passed = check_algorithm(**dict(CASES)[name] | {"actions": "discrete"}, gymnasium=True)
    assert {"termination", "real_steps", "transformations"} <= set(passed["discrete"])
