"""Vine sampling (Schulman et al. 2015, section 5.2): trunks, with short branches from their states."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from jaxrl import ops
from jaxrl.batches import Branches, Metrics
from jaxrl.collectors.base import Collector, start_envs
from jaxrl.collectors.play import Player, play
from jaxrl.collectors.rollout import RolloutState, record_rollout, run_envs
from jaxrl.envs.adapter import Env
from jaxrl.envs.spaces import Discrete, Space
from jaxrl.errors import ConfigError
from jaxrl.networks.exploration import draw_noise, sample_with
from jaxrl.networks.explorers import uniform_actions
from jaxrl.networks.masks import mask_of, masked
from jaxrl.networks.policy import Policy
from jaxrl.ops.returns import discounted_total
from jaxrl.settings.shared import VineSettings

FEW_ACTIONS = 32
SAMPLED_BRANCHES = 4


def vine(env: Env, settings: VineSettings) -> Collector:
    if env.host:
        raise ConfigError(
            f"sampling='vine' restores the simulator to earlier states, which {env.name} on the host cannot "
            "do. Use sampling='single_path', or an environment written in JAX."
        )
    space, trunk_steps = env.action_space, settings.num_envs * settings.num_steps
    if settings.num_states > trunk_steps:
        raise ConfigError(
            f"num_states ({settings.num_states}) must be at most the {trunk_steps} trunk steps "
            "(num_envs * num_steps)."
        )
    if isinstance(space, Discrete) and space.n <= FEW_ACTIONS and settings.num_branches is None:
        proposal, branches = "all", space.n
    else:
        proposal, branches = settings.proposal, settings.num_branches or SAMPLED_BRANCHES

    def init(key: Array, env_params: ArrayTree, policy: Policy, settings: VineSettings) -> RolloutState:
        state = start_envs(env, key, env_params, policy, settings)
        return RolloutState(**vars(state), return_moments=None, memory=None, noise_memory=None)

    def collect(
        state: RolloutState, policy: Policy, settings: VineSettings
    ) -> tuple[RolloutState, Branches, Metrics]:
        def propose_at(observation: Array, key: Array) -> tuple[Array, Array]:
            mask = mask_of(env.observation_space, observation)
            return propose(policy.forward(observation)[0], key, space, proposal, branches, mask)

        key, pick_key, action_key, branch_key = jax.random.split(state.key, 4)
        state, (trunks, totals, env_states) = grow_trunks(env, state.replace(key=key), policy, settings)
        picks = jnp.divmod(ops.permutation(pick_key, trunk_steps)[: settings.num_states], settings.num_envs)
        observation, env_state = jax.tree.map(lambda leaf: leaf[picks], (trunks.observation, env_states))
        action, log_prob = jax.vmap(propose_at)(observation, jax.random.split(action_key, len(observation)))
        roots = state.replace(key=branch_key, observation=observation, env_state=env_state)
        q_value, steps = branch_values(env, roots, policy, action, settings)
        state, metrics = record_rollout(state.replace(steps=state.steps.add(steps)), trunks, totals)
        return state, Branches(policy.normalize(observation), action, log_prob, q_value), metrics

    branch_steps = settings.num_states * branches * settings.branch_steps
    unused = settings.without_effect(sampling="vine", samples_actions=proposal != "all")
    return Collector(init, collect, trunk_steps + branch_steps, unused)


def grow_trunks(env: Env, state: RolloutState, policy: Policy, settings: VineSettings) -> tuple:
    """A raw rollout, its episodes' totals, and the simulator's state before each of its steps."""

    def step(before: RolloutState, _: None) -> tuple:
        after, *rows = run_envs(env, before, policy, settings, 1)
        return after, (*jax.tree.map(lambda leaf: leaf[0], rows), before.env_state)

    return jax.lax.scan(step, state, length=settings.num_steps)


def propose(
    distribution: distrax.Distribution,
    key: Array,
    space: Space,
    proposal: str,
    count: int,
    mask: Array | None = None,
) -> tuple[Array, Array]:
    """`count` actions for one state, and their log-probabilities under the proposal, up to a constant."""
    if proposal == "all":
        if mask is None:
            return jnp.arange(count), jnp.zeros(count)
        # The environment must never get a forbidden action. An allowed one stands in, with no weight.
        allowed = distribution.logits > -jnp.inf
        return jnp.where(allowed, jnp.arange(count), distribution.mode()), jnp.where(allowed, 0.0, jnp.inf)
    source = distribution if proposal == "policy" else masked(uniform_actions(space), mask)
    action = jax.vmap(lambda noise: sample_with(source, noise))(draw_noise(source, key, (count,)))
    return action, jax.vmap(source.log_prob)(action) if proposal == "policy" else jnp.zeros(count)


def branch_values(
    env: Env, roots: RolloutState, policy: Policy, actions: Array, settings: Any
) -> tuple[Array, Array]:
    """Q(s, a), `[states, branches]`, and the steps that it took.

    Each branch restores an environment of `roots`, takes its action, and then follows the policy.
    """
    (states, branches), horizon = actions.shape[:2], settings.branch_steps
    root = jnp.repeat(jnp.arange(states), branches)
    streams = states if settings.common_random_numbers else states * branches
    stream = root if settings.common_random_numbers else jnp.arange(streams)
    env_key, noise_key = jax.random.split(roots.key)
    noise = draw_noise(policy.forward(roots.observation[0])[0], noise_key, (streams, horizon))

    def act(plan: tuple[Array, Array], time: Array, observation: Array) -> Array:
        first_action, noise = plan
        return jnp.where(time == 0, first_action, sample_with(policy.forward(observation)[0], noise[time]))

    players = Player(
        observation=roots.observation[root],
        env_state=ops.take_rows(roots.env_state, root),
        key=jax.random.split(env_key, streams)[stream],
        plan=(actions.reshape(-1, *actions.shape[2:]), noise[stream]),
    )
    options = {"max_steps": horizon, "record": lambda *step: step[2], "backend": settings.backend}
    played = play(env, act, players, roots.env_params, roots.bounds, **options)
    return discounted_total(played.records, settings.gamma).reshape(states, branches), played.length.sum()
