import pytest

from jaxrl.algorithms import ALGORITHMS
from jaxrl.presets import ATARI, presets
from tests.toys import Clock

TABLES = [
    (name, env, mode)
    for name in ALGORITHMS
    for env, table in presets(name).items()
    for mode in ["", *(key for key in table if "=" in key)]
]


@pytest.mark.parametrize(("name", "env", "mode"), TABLES)
def test_every_setting_of_a_preset_has_an_effect(name, env, mode):
    # A physics suite is an optional extra, so a toy of the same name takes its preset.
    stand_in = type("StandIn", (Clock,), {"name": env})(continuous=True)
    built = "gymnasium/ALE/Pong-v5" if env == ATARI else stand_in if "/" in env else env
    algo = ALGORITHMS[name](built, **dict([mode.split("=")] if mode else []))
    table = presets(name)[env][mode] if mode else presets(name)[env]
    assert {key for key in table if "=" not in key} - {"steps"} <= algo.settings.keys()
    assert algo.default_steps >= algo.initial_steps + algo.steps_per_update
