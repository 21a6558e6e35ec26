"""Vine sampling (Schulman et al. 2015, section 5.2): trunks, with short branches from their states."""

from typing import Any, Literal, NamedTuple

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.collectors.base import Collector, CollectorState, Metrics, start_envs
from jaxrl.collectors.episodes import discounted_total
from jaxrl.collectors.play import Player, play
from jaxrl.collectors.rollout import RolloutSettings, record_rollout, run_envs
from jaxrl.envs.adapter import Env
from jaxrl.envs.spaces import Discrete, Space
from jaxrl.errors import ConfigError
from jaxrl.networks.exploration import draw_noise, sample_with
from jaxrl.networks.explorers import uniform_actions
from jaxrl.networks.masks import mask_of, masked
from jaxrl.networks.policy import Policy
from jaxrl.settings import Settings, setting

FEW_ACTIONS = 32
SAMPLED_BRANCHES = 4


class BranchSettings(Settings):
    num_states: int = setting(128, "Trunk states to branch from in each update.", at_least=1)
    num_branches: int | None = setting(
        None, "Actions sampled at each state. By default all, if there are at most 32, or else 4.", at_least=2
    )
    branch_steps: int = setting(64, "Most steps in a branch.", at_least=1)
    proposal: Literal["policy", "uniform"] = setting("policy", "Where sampled branch actions come from.")
    common_random_numbers: bool = setting(True, "Give all branches of a state the same noise.")


class VineSettings(BranchSettings, RolloutSettings):
    """The trunks are `num_envs` environments that take `num_steps` steps each."""


class Branches(NamedTuple):
    """Observations, `[states, ...]`, and the actions tried at each, `[states, branches, ...]`.

    `log_prob` is that of the distribution that proposed the action, up to a constant for each state.
    """

    observation: Array
    action: Array
    log_prob: Array
    q_value: Array


def vine(env: Env, settings: VineSettings) -> Collector:
    space, trunk_steps = env.action_space, settings.num_envs * settings.num_steps
    if settings.num_states > trunk_steps:
        raise ConfigError(
            f"num_states ({settings.num_states}) must be at most the {trunk_steps} trunk steps "
            "(num_envs * num_steps)."
        )
    unused = dict.fromkeys(("normalize_rewards", "reward_clip"), "with sampling='vine'")
    if isinstance(space, Discrete) and space.n <= FEW_ACTIONS and settings.num_branches is None:
        proposal, branches = "all", space.n
        unused["proposal"] = "while every action is tried; set num_branches to sample them"
    else:
        proposal, branches = settings.proposal, settings.num_branches or SAMPLED_BRANCHES

    def init(key: Array, env_params: Any, policy: Policy, settings: Any) -> CollectorState:
        return start_envs(env, key, env_params, settings)

    def collect(state: CollectorState, policy: Policy, settings: Any) -> tuple[CollectorState, Any, Metrics]:
        def propose_at(observation: Array, key: Array) -> tuple[Array, Array]:
            mask = mask_of(env.observation_space, observation)
            return propose(policy.distribution(observation), key, space, proposal, branches, mask)

        key, pick_key, action_key, branch_key = jax.random.split(state.key, 4)
        state, (trunks, totals, env_states) = grow_trunks(env, state._replace(key=key), policy, settings)
        picks = jnp.divmod(ops.permutation(pick_key, trunk_steps)[: settings.num_states], settings.num_envs)
        observation, env_state = jax.tree.map(lambda leaf: leaf[picks], (trunks.observation, env_states))
        action, log_prob = jax.vmap(propose_at)(observation, jax.random.split(action_key, len(observation)))
        roots = state._replace(key=branch_key, observation=observation, env_state=env_state)
        q_value, steps = branch_values(env, roots, policy, action, settings)
        state, metrics = record_rollout(state._replace(steps=state.steps.add(steps)), trunks, totals)
        return state, Branches(policy.normalize(observation), action, log_prob, q_value), metrics

    branch_steps = settings.num_states * branches * settings.branch_steps
    return Collector(init, collect, trunk_steps + branch_steps, unused)


def grow_trunks(env: Env, state: CollectorState, policy: Policy, settings: Any) -> tuple[CollectorState, Any]:
    """A raw rollout, its episodes' totals, and the simulator's state before each of its steps."""

    def step(before: CollectorState, _: None) -> tuple[CollectorState, Any]:
        after, *rows = run_envs(env, before, policy, 1, settings.gamma)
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
    env: Env, roots: CollectorState, policy: Policy, actions: Array, settings: Any
) -> tuple[Array, Array]:
    """Q(s, a), `[states, branches]`, and the steps that it took.

    Each branch restores an environment of `roots`, takes its action, and then follows the policy.
    """
    (states, branches), horizon = actions.shape[:2], settings.branch_steps
    root = jnp.repeat(jnp.arange(states), branches)
    streams = states if settings.common_random_numbers else states * branches
    stream = root if settings.common_random_numbers else jnp.arange(streams)
    env_key, noise_key = jax.random.split(roots.key)
    noise = draw_noise(policy.distribution(roots.observation[0]), noise_key, (streams, horizon))

    def act(plan: tuple[Array, Array], time: Array, observation: Array) -> Array:
        first_action, noise = plan
        return jnp.where(time == 0, first_action, sample_with(policy.distribution(observation), noise[time]))

    def reward(observation: Array, action: Array, reward: Array) -> Array:
        return reward

    players = Player(
        observation=roots.observation[root],
        env_state=ops.take_rows(roots.env_state, root),
        key=jax.random.split(env_key, streams)[stream],
        plan=(actions.reshape(-1, *actions.shape[2:]), noise[stream]),
    )
    played = play(env, act, players, roots.env_params, roots.bounds, max_steps=horizon, record=reward)
    return discounted_total(played.records, settings.gamma).reshape(states, branches), played.length.sum()
