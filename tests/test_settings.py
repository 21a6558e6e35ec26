from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import ConfigError, Settings, setting
from jaxrl.errors import unknown_name


class Example(Settings):
    rate: float = setting(0.5, "A traced number.", above=0, at_most=1)
    limit: float | None = setting(None, "An optional one.", at_least=0)
    spread: float = setting(1.0, "A static one.", static=True)
    count: int = setting(4, "A whole number.", at_least=1)
    sizes: tuple[int, ...] = setting((8,), "Several.", at_least=1)
    flag: bool = setting(False, "A switch.")
    kind: Literal["none", "fast"] = setting("fast", "A choice.")
    extra: Literal["on", "off"] | None = setting("on", "An optional choice.")
    label: str = "plain"


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("rate", "3e-4", 3e-4),
        ("rate", 1, 1.0),
        ("rate", np.float32(0.25), 0.25),
        ("limit", "None", None),
        ("limit", 0, 0.0),
        ("count", "1e6", 1_000_000),
        ("count", 1e3, 1000),
        ("count", np.int64(7), 7),
        ("sizes", "64,32", (64, 32)),
        ("sizes", "[64, 32]", (64, 32)),
        ("sizes", np.array([2, 3]), (2, 3)),
        ("sizes", 5, (5,)),
        ("sizes", [], ()),
        ("flag", "True", True),
        ("flag", np.True_, True),
        ("kind", "none", "none"),
        ("extra", None, None),
        ("extra", "none", None),
        ("label", "true", "true"),
    ],
)
def test_values_from_python_files_and_flags_are_parsed(name, given, expected):
    value = getattr(Example().replace(**{name: given}), name)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("rate", 0, "above 0 and at most 1"),
        ("rate", 1.5, "above 0 and at most 1"),
        ("rate", None, "finite number"),
        ("rate", True, "finite number"),
        ("rate", [0.1, 0.2], "finite number"),
        ("limit", np.nan, "finite number"),
        ("limit", 1e39, "finite number"),
        ("count", 2.5, "whole number"),
        ("count", "true", "whole number"),
        ("count", np.inf, "whole number"),
        ("sizes", (8, 0), "at least 1"),
        ("flag", 1, "true or false"),
        ("kind", "fats", "Did you mean 'fast'"),
        ("kind", None, "Unknown kind"),
        ("label", 3, "a string"),
        ("rat", 0.1, "Did you mean 'rate'"),
    ],
)
def test_mistakes_are_named(name, given, message):
    with pytest.raises(ConfigError, match=message) as error:
        Example().replace(**{name: given})
    assert name in str(error.value)


def test_only_traced_floats_are_leaves_and_their_types_are_strong():
    leaves = jax.tree.leaves(Example().traced(limit=2))
    assert [(leaf.item(), leaf.dtype, leaf.weak_type) for leaf in leaves] == [
        (0.5, np.float32, False),
        (2, np.float32, False),
    ]


def test_a_traced_setting_can_be_swept():
    swept = jax.vmap(lambda rate: Example().traced(rate=rate))(jnp.array([0.25, 0.75]))
    assert (swept.rate.tolist(), swept.count) == ([0.25, 0.75], 4)
    with pytest.raises(ConfigError, match="one number"):
        jax.eval_shape(lambda rate: Example().traced(rate=rate), np.ones(2))


@pytest.mark.parametrize("name", ["count", "spread"])
def test_a_static_setting_cannot(name):
    with pytest.raises(ConfigError, match=f"{name} is static"):
        Example().traced(**{name: 2})
    with pytest.raises(ConfigError, match=f"{name} is static"):
        jax.vmap(lambda value: Example().traced(**{name: value}))(np.ones(2))


def test_a_subclass_changes_a_default_and_keeps_the_rule():
    class Slower(Example):
        rate: float = 0.1

    assert Slower().rate == 0.1
    assert Slower.rules()["rate"] == Example.rules()["rate"]


def test_a_default_without_its_annotation_is_not_ignored():
    class Slower(Example):
        rate = 0.1

    assert Slower().rate == 0.1
    assert Slower.rules()["rate"] == Example.rules()["rate"]


def test_the_new_defaults_of_two_bases_both_hold():
    class Slower(Example):
        rate: float = 0.1

    class Larger(Example):
        count: int = 9

    class Both(Slower, Larger):
        pass

    assert (Both().rate, Both().count) == (0.1, 9)
    assert Both.rules() == Example.rules()


def test_a_name_with_no_close_match_lists_the_choices():
    assert str(unknown_name("size", "x", [2, 1])) == "Unknown size 'x'. Choose from: 1, 2."
