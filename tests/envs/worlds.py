"""Small environments with nested observations, masks, several choices, or gymnax 0.x's step."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from tests.toys import Clock, ClockState

FORBIDDEN = 1e6


class Doors(Clock):
    """Each step forbids some values at random. They pay `FORBIDDEN`; value i of each choice pays i / 10."""

    def __init__(self, sizes=(4,)):
        self.sizes = tuple(sizes)

    def action_space(self, params):
        return (
            spaces.Discrete(*self.sizes)
            if len(self.sizes) == 1
            else gymnasium.spaces.MultiDiscrete(self.sizes)
        )

    def observation_space(self, params):
        clock = spaces.Tuple([spaces.Discrete(4), spaces.Box(100, 101, ())])
        return spaces.Dict({"action_mask": spaces.Box(0, 1, (sum(self.sizes),), bool), "clock": clock})

    def get_obs(self, state, params):
        # Two neighbouring values of each choice are allowed, and none at the end of an episode.
        mask = jnp.concatenate([(np.arange(n) + jnp.int32(state.tag * n)) % n < 2 for n in self.sizes])
        return {"clock": (state.time, 100 + state.tag), "action_mask": mask & (state.time < 3)}

    def step_env(self, key, state, action, params):
        offsets = np.cumsum((0, *self.sizes[:-1]))
        allowed = self.get_obs(state, params)["action_mask"][offsets + action.ravel()].all()
        state = ClockState(state.time + 1, jax.random.uniform(key))
        return self.get_obs(state, params), state, jnp.where(allowed, action.sum() / 10, FORBIDDEN), False, {}


class Old:
    """As gymnax 0.x defines an environment. It observes (time / limit, a random tag)."""

    default_params = Clock().default_params
    action_space, observation_space, continuous = Clock.action_space, Clock.observation_space, False

    def get_obs(self, state, params):
        return jnp.array([state.time / params.max_steps_in_episode, state.tag])

    def reset(self, key, params):
        state = ClockState(0, jax.random.uniform(key))
        return self.get_obs(state, params), state

    def is_terminal(self, state, params):
        return (state.time >= params.ends_at) | (state.time >= params.max_steps_in_episode)

    def step_env(self, key, state, action, params):
        state = ClockState(state.time + 1, jax.random.uniform(key))
        return self.get_obs(state, params), state, state.tag, self.is_terminal(state, params), {}

    def step(self, key, state, action, params):
        key, reset_key = jax.random.split(key)
        *stepped, reward, done, info = self.step_env(key, state, action, params)
        pair = jax.tree.map(lambda a, b: jnp.where(done, a, b), self.reset(reset_key, params), tuple(stepped))
        return *pair, reward, done, info


def play(env, actions):
    """The state before each step, and the step."""

    def step(state, inputs):
        result = env.step(inputs[0], state, inputs[1], env.params, env.bounds())
        return result.state, (state, result)

    def run(key):
        reset_key, key = jax.random.split(key)
        chances = env.draw(key, env.params, (len(actions),))
        return jax.lax.scan(step, env.reset(reset_key, env.params)[1], (chances, actions))[1]

    return jax.device_get(jax.jit(run)(jax.random.key(0)))
