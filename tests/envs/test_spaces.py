import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces as gymnax_spaces

from jaxrl import ConfigError
from jaxrl.envs import Bounds, Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, as_space
from jaxrl.envs.spaces import as_input, bounds_of, check_spaces
from tests.toys import assert_close


@pytest.mark.parametrize(
    ("low", "high", "action", "expected"),
    [
        (2, 6, 0, 4),
        (-2, 2, 0.5, 1),
        (2, 6, -1, 2),
        (2, 6, 7, 6),
        (3, 3, 0.5, 3),
        (-np.inf, np.inf, 7, 7),
        (0, np.inf, -7, 0),
        (-np.finfo(np.float32).max, np.finfo(np.float32).max, 7, 7),
    ],
)
def test_actions_are_mapped_to_the_true_bounds(low, high, action, expected):
    bounds = Bounds(np.float32([low]), np.float32([high]))
    assert_close(Box((1,)).decode(np.float32([action]), bounds), np.array([expected]))


def test_a_flat_action_takes_the_shape_of_its_space():
    space = gymnax_spaces.Box(0, np.float32([[2, 4], [6, 8]]), (2, 2))
    assert_close(as_space(space).decode(jnp.zeros(4), bounds_of(space)), np.array([[1, 2], [3, 4]]))


def test_discrete_observations_are_one_hot():
    assert Discrete(4).encode(2).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("space", [Discrete(4), Box((3,))])
def test_an_observation_of_another_shape_is_refused(space):
    with pytest.raises(ConfigError, match=r"one observation of shape .* \(2, 3\)"):
        space.encode(np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (gymnax_spaces.Discrete(3), Discrete(3)),
        (gymnasium.spaces.Discrete(3), Discrete(3)),
        (gymnax_spaces.Box(0, 1, 5), Box((5,))),
        (gymnasium.spaces.Box(0, 1, (2, 3), np.float64), Box((2, 3))),
        (gymnasium.spaces.Box(0, 255, (2, 3), np.uint8), Box((2, 3), "uint8", 255)),
        (gymnasium.spaces.Box(0, 1, (2, 3), np.uint8), Box((2, 3), "uint8")),
        (gymnasium.spaces.MultiDiscrete([[2, 3]]), MultiDiscrete((2, 3), (1, 2))),
        (gymnasium.spaces.MultiBinary(3), MultiBinary(3)),
        (gymnasium.spaces.MultiBinary([2, 3]), MultiBinary((2, 3))),
        (gymnax_spaces.Tuple([gymnax_spaces.Discrete(3)]), Tuple((Discrete(3),))),
        (
            gymnax_spaces.Dict({"b": Discrete(2), "action_mask": Box((3,)), "a": Box(())}),
            Dict(("a", "b", "action_mask"), (Box(()), Discrete(2), MultiBinary(3))),
        ),
    ],
)
def test_foreign_spaces_are_converted(space, expected):
    assert as_space(space) == expected


@pytest.mark.parametrize(
    "space",
    [
        gymnasium.spaces.Discrete(3, start=1),
        gymnasium.spaces.Text(3),
        3,
        gymnasium.spaces.MultiDiscrete([2, 2], start=[0, 1]),
        gymnasium.spaces.OneOf([gymnasium.spaces.Discrete(2)]),
        gymnax_spaces.Dict({}),
    ],
)
def test_other_spaces_are_refused(space):
    with pytest.raises(ConfigError, match="not supported"):
        as_space(space)


def test_pixels_are_scaled_unless_they_are_normalised():
    space = Box((2,), "uint8", 255.0)
    assert_close(as_input(space, space.encode(np.array([51, 255]))), np.array([0.2, 1]))
    assert_close(as_input(space, np.float32([-1, 1])), np.array([-1, 1]))


def test_a_nested_observation_is_flattened_as_gymnasium_does():
    kinds = gymnasium.spaces
    inner = kinds.Tuple([kinds.Discrete(3), kinds.MultiDiscrete([2, 4]), kinds.MultiBinary(2)])
    declared = kinds.Dict({"z": kinds.Box(-1, 1, (2, 2)), "inner": inner}, seed=0)
    space, observation = as_space(declared), declared.sample()
    encoded = jax.jit(space.encode)(observation)
    assert_close(encoded, kinds.flatten(declared, observation))
    assert_close(jax.jit(space.unflatten)(encoded)["z"], observation["z"])


@pytest.mark.parametrize(("other", "stored"), [(Discrete(2), np.uint8), (Box(()), np.float32)])
def test_nested_pixels_are_scaled_once(other, stored):
    space = Tuple((Tuple((Box((2,), "uint8", 255.0),)), other))
    encoded = space.encode(((np.array([51, 255]),), 1))
    assert encoded.dtype == stored
    assert_close(as_input(space, encoded)[np.array([0, 1, -1])], np.array([0.2, 1, 1]))


def test_several_choices_take_the_structure_of_their_space():
    space = Dict(("a", "b"), (Discrete(5), Tuple((MultiDiscrete([[3], [4]]), MultiBinary(1)))))
    assert space.sizes == (5, 3, 4, 2)
    action = jax.tree.map(lambda leaf: leaf.tolist(), space.decode(jnp.array([4, 2, 3, 1]), None))
    assert action == {"a": 4, "b": ([[2], [3]], [1])}


MASKED = gymnax_spaces.Dict({"action_mask": Box((3,))})


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (MASKED, Discrete(4), "has 3 flags, but .* needs 4"),
        (MASKED, MultiBinary(3), "needs 6"),
        (MASKED, Box((3,)), "actions are continuous"),
        (gymnax_spaces.Tuple([MASKED]), Discrete(3), "outermost Dict"),
        (gymnax_spaces.Dict({1: Box(())}), Discrete(3), "must be strings"),
        (Box(()), Tuple((Discrete(2), Box((1,)))), "only discrete spaces"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(observations, actions, message):
    with pytest.raises(ConfigError, match=message):
        check_spaces(as_space(observations), actions)
