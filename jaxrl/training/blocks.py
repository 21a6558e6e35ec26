"""The compiled loop: blocks of updates, with one check for non-finite values after each block.

On an accelerator, the host must be asked at every turn of a loop of unknown length. So a block has a
fixed length, and an update that is not wanted leaves the state as it was. A block that ends non-finite
is undone and tried again half as long, until the update at fault stands alone.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.flatten_util import ravel_pytree

from jaxrl import hardware, ops
from jaxrl.algorithms.algorithm import State
from jaxrl.batches import Metrics
from jaxrl.collectors.buffer import InPlace, restore_rows, save_rows, undo_limit
from jaxrl.collectors.replay import ReplayState
from jaxrl.envs.hosted import paused
from jaxrl.execution import draws
from jaxrl.execution.across import any_at_all
from jaxrl.execution.packing import Packed, Packing
from jaxrl.training import curves, memory

MOST_UPDATES = 32
# Updates so short that this many fit in a block spend a good share of their launches on random numbers.
_SHORT_UPDATES = 24
_MOST_DRAWN = 2**28
# The work that a block should not pass, in bytes computed: some tens of milliseconds on a large GPU.
_BLOCK_WORK = 2**39
# An operation costs at least as much as computing this many bytes.
_LEAST_WORK = 2**20
_TURNS_OF_A_WHILE_LOOP = 16


class Failure(NamedTuple):
    quantity: Any
    """An index into `quantities`, or -1 while the member is healthy."""
    steps: ops.Counter


class Carry(NamedTuple):
    """One member between chunks. Its keys are held as raw words, so every leaf is a plain array."""

    state: State
    curves: curves.Curves
    failure: Failure


class _Block(NamedTuple):
    state: State
    updates: Array
    entries: Array
    """A row for the curves from each update."""
    finite_observations: Array


def quantities(metric_names: Sequence[str]) -> list[str]:
    """What can turn non-finite."""
    return ["observation", *metric_names, "parameters"]


def block_length(update: Jaxpr, state: State, steps_per_update: int, members: int) -> int:
    """Updates in a block. Those left over in a chunk's last block run for nothing, so it must be short."""
    most = MOST_UPDATES
    if isinstance(state.collector, ReplayState):
        most = min(most, undo_limit(state.collector.buffer) // steps_per_update)
    if not hardware.is_cpu():
        stored = memory.stored_shapes(state)
        most = min(most, _BLOCK_WORK // _work(update, members, stored))
    return max(most, 1)


def advance(
    update: Callable[[State], tuple[State, Metrics]],
    carry: Carry,
    limit: ops.Counter,
    width: Array,
    *,
    metric_names: curves.Names,
    steps_per_update: int,
    length: int,
    members: int,
    pack_weights: bool,
) -> Carry:
    """Update one member until it fails or its next update could pass `limit`.

    It is under `vmap` with the other `members`, if there are any, and the loops go on while any of them does.
    `pack_weights` holds weights and moments in one array, which suits an optimiser that gives them so.
    """
    on_cpu = hardware.is_cpu()
    weights = _weights(carry.state)
    packing = Packing(weights, [pack_weights] * len(jax.tree.leaves(weights)))

    def packed(state: State) -> State:
        return _with_weights(state, packing.pack(_weights(state)))

    def unpacked(state: State) -> State:
        return _with_weights(state, packing.unpack(Packed(*_weights(state))))

    def is_live(state: State, failure: Failure) -> Array:
        return state.env_steps.add(steps_per_update).at_most(limit) & (failure.quantity < 0)

    def step(block: _Block) -> _Block:
        state, metrics = update(unpacked(block.state))
        entry, is_own = (
            curves.entry(metrics, metric_names, state.env_steps),
            jnp.arange(length) == block.updates,
        )
        return _Block(
            packed(state),
            block.updates + 1,
            jnp.where(is_own[:, None], entry[None], block.entries),
            block.finite_observations & _finite_entries(state.collector.observation),
        )

    def step_alone(block: _Block, turn: Array) -> _Block:
        return step(block)

    def run_block(start: Carry, allowed: Array) -> _Block:
        def is_wanted(block: _Block) -> Array:
            return is_live(block.state, start.failure) & (block.updates < allowed)

        def goes_on(progress: tuple[Array, _Block]) -> Array:
            # Only on a CPU does a loop of unknown length cost nothing.
            return any_at_all(is_wanted(progress[1])) if on_cpu else progress[0] < length

        def take_turn(progress: tuple[Array, _Block]) -> tuple[Array, _Block]:
            turn, old = progress
            if on_cpu and members == 1:
                return turn + 1, step_at(old, turn)
            wanted = is_wanted(old)
            return turn + 1, _choose(wanted, step_at(paused(old, ~wanted), turn), old, _select)

        finite = jnp.ones_like(_finite_entries(start.state.collector.observation))
        entries = jnp.zeros((length, 2 + len(metric_names)), jnp.uint32)
        block = _Block(packed(start.state), jnp.int32(0), entries, finite)
        is_short = length >= _SHORT_UPDATES and not on_cpu
        step_at = draws.draw_ahead(step, block, length, _MOST_DRAWN // members) if is_short else step_alone
        block = jax.lax.while_loop(goes_on, take_turn, (jnp.int32(0), block))[1]
        return block._replace(state=unpacked(block.state))

    def try_block(progress: tuple[Carry, Array]) -> tuple[Carry, Array]:
        start, allowed = progress
        if isinstance(then := start.state.collector, ReplayState):
            buffer, at_risk = save_rows(then.buffer, length * steps_per_update)
            start = start._replace(state=start.state._replace(collector=then.replace(buffer=buffer)))
        block = run_block(start, allowed)
        finite_metrics = jnp.isfinite(curves.metrics_of(block.entries)).all(0)
        # Weights that are not finite stay so, and need no check within the block.
        finite_weights = jnp.isfinite(ravel_pytree(block.state.params)[0]).all()
        finite = jnp.hstack([block.finite_observations.all(), finite_metrics, finite_weights])
        spoiled = ~finite.all() & (block.updates > 0)
        failure = Failure(jnp.argmin(finite).astype(jnp.int32), block.state.env_steps)
        state = _choose(~spoiled, block.state, start.state, _branch)
        if isinstance(then, ReplayState):
            buffer = restore_rows(
                state.collector.buffer, at_risk, then.buffer, state.env_steps.low - then.steps.low
            )
            state = state._replace(collector=state.collector.replace(buffer=buffer))
        end = Carry(
            state,
            curves.record(start.curves, block.entries, block.updates * ~spoiled, metric_names, width),
            _select(spoiled & (block.updates == 1), failure, start.failure),
        )
        return end, jnp.where(spoiled, jnp.maximum(block.updates // 2, 1), allowed)

    def any_is_live(progress: tuple[Carry, Array]) -> Array:
        return any_at_all(is_live(progress[0].state, progress[0].failure))

    return jax.lax.while_loop(any_is_live, try_block, (carry, jnp.int32(length)))[0]


def _weights(state: State) -> tuple[Any, Any]:
    return state.learner.params, state.learner.optimizer_state


def _with_weights(state: State, weights: tuple[Any, Any]) -> State:
    return state._replace(learner=state.learner.replace(params=weights[0], optimizer_state=weights[1]))


def _finite_entries(observation: Array) -> Array:
    return jnp.isfinite(observation) if jnp.issubdtype(observation.dtype, jnp.floating) else jnp.array(True)


def _choose(use_new: Array, new: Any, old: Any, choose: Callable[[Array, Any, Any], Any]) -> Any:
    """`new` or `old`, except that `InPlace` is always new."""
    leaves, structure = jax.tree.flatten(new, InPlace.marks)
    earlier = jax.tree.leaves(old, InPlace.marks)
    changed = [i for i, leaf in enumerate(leaves) if leaf is not earlier[i] and not InPlace.marks(leaf)]
    chosen = choose(use_new, {i: leaves[i] for i in changed}, {i: earlier[i] for i in changed})
    return jax.tree.unflatten(structure, [chosen.get(i, leaf) for i, leaf in enumerate(leaves)])


def _select(use_new: Array, new: Any, old: Any) -> Any:
    """Each choice joins the kernel that computes the new value."""
    return jax.tree.map(lambda new, old: jax.lax.select(use_new, new, old), new, old)


def _branch(use_new: Array, new: Any, old: Any) -> Any:
    """This copies, but gives XLA no kernels to compile."""
    return jax.lax.cond(use_new, lambda: new, lambda: old)


def _work(jaxpr: Jaxpr, members: int, stored: set[tuple[int, ...]]) -> int:
    total = 1
    for equation in jaxpr.eqns:
        turns = {"scan": equation.params.get("length"), "while": _TURNS_OF_A_WHILE_LOOP}
        inner = sum(_work(body, members, stored) for body in jaxprs_in_params(equation.params))
        own = max(_LEAST_WORK, members * memory.largest_result(equation, stored))
        total += inner * (turns.get(equation.primitive.name) or 1) or own
    return total
