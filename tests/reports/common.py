"""Runs and policies with known contents, made without training."""

import itertools

import jax
import numpy as np
import pandas as pd

import jaxrl
from jaxrl import networks
from jaxrl.envs import Box, Discrete
from jaxrl.networks.actor_critic import init_params
from tests.toys import random_params

STEPS = np.arange(100, 1100, 100)


def make_run(sweep=None, seeds=4, algorithm="ppo", env="CartPole-v1", path=None, **config):
    """Member i scores `height(i, steps)` on its curves, and `height(i, 2000)` at the end."""
    sweep = sweep or {}
    settings = [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]
    members = [
        {
            "seed": seed,
            "settings": setting,
            "env_steps": 1000,
            "return": height(index, 2000),
            "training_return": height(index, 1000),
            "failure": None,
            "evaluations": [],
            "slot": [0, index],
        }
        for index, (setting, seed) in enumerate(itertools.product(settings, range(seeds)))
    ]
    member, steps = (grid.ravel() for grid in np.meshgrid(range(len(members)), STEPS, indexing="ij"))
    curves = pd.DataFrame({"member": member, "seed": member % seeds, "env_steps": steps})
    curves = curves.assign(episode_return=height(member, steps), kl=-height(member, steps))
    summary = {
        "format_version": 1,
        "status": "finished",
        "compile_seconds": 1.0,
        "train_seconds": 2.0,
        "config": {"algorithm": algorithm, "env": env, **config, **({"sweep": sweep} if sweep else {})},
        "members": members,
    }
    return jaxrl.Run(summary, path, curves=lambda: curves, policies=lambda _: None, states=lambda: None)


def height(member, steps):
    return member**2 + steps / 100


def random_policy(network, observation_space, action_space, normalizer=None, bounds=None, seed=0):
    shapes = jax.eval_shape(lambda: init_params(network, jax.random.key(0), observation_space))
    params = random_params(shapes, seed)
    return jaxrl.Policy(params, normalizer, bounds, network, observation_space, action_space)


def linear_policy(weights, observation_space=None):
    """Takes the action whose column of `weights` scores the observation highest."""
    weights = np.float32(weights)
    inputs, actions = weights.shape
    params = {"params": {"head": {"Dense_0": {"kernel": weights, "bias": np.zeros(actions, np.float32)}}}}
    network = networks.Actor(networks.MLP(()), networks.CategoricalHead(actions))
    return jaxrl.Policy(params, None, None, network, observation_space or Box((inputs,)), Discrete(actions))


def lake_walker():
    """Down, down, right, down, right, right: the shortest way over the 4x4 lake."""
    weights = np.zeros((16, 4))
    weights[[0, 4, 8, 9, 13, 14], [1, 1, 2, 1, 2, 2]] = 1
    return linear_policy(weights, Discrete(16))
