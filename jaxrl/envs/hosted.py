"""An environment that steps on the host, in gymnax's form. Its state is only a ticket for a copy there."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.envs.gymnax_import import Environment
from jaxrl.envs.spaces import as_space
from jaxrl.errors import unknown_name
from jaxrl.execution.host_call import host_call
from jaxrl.simulators.pools import Pools
from jaxrl.simulators.sources import Source

_SECONDS_FOR_A_STEP = 3
T = TypeVar("T")


class Ticket(NamedTuple):
    numbers: Array
    """(pool, row, steps taken)"""


@struct.dataclass
class Request:
    """What the adapter asks of the host. It takes the place of parameters, which wrappers pass on."""

    restart: Ticket | None = None
    """The copy that `reset` restarts. Without one, it opens a new copy."""
    info: tuple[str, ...] = struct.field(pytree_node=False, default=())


class Hosted(Environment):
    def __init__(self, source: Source, is_atari: bool = False):
        self.source, self.is_atari, self.pools = source, is_atari, Pools(source)
        self.max_steps_in_episode = source.time_limit

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def default_params(self) -> Any:
        return None

    def observation_space(self, params: Any = None) -> Any:
        return self.source.observation_space

    def action_space(self, params: Any = None) -> Any:
        return self.source.action_space

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        if params and params.restart:
            ticket = params.restart
            observation = self._call(self.pools.restart, self._observation(), ticket.numbers)
        else:
            results = Ticket(jax.ShapeDtypeStruct((3,), jnp.int32)), self._observation()  # type: ignore[arg-type]
            # Some add an index to their seed, and take only what fits an int32.
            ticket, observation = self._call(
                self.pools.open, results, jax.random.bits(key, (), "uint32") >> 2
            )
        return observation, (ticket, jnp.array(False))

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> Any:
        names, actions = params.info if params else (), jax.tree.leaves(action)
        for name in set(names) - (known := self.pools.entries_of_info(names)):
            raise unknown_name("entry of info", name, known)
        # A simulator may crash on a NaN, and take the other members with it.
        is_sound = jnp.array([jnp.isfinite(leaf).all() for leaf in actions]).all()
        ticket = paused(state[0], ~is_sound).numbers
        results = jax.ShapeDtypeStruct((3 + len(names),), jnp.float32), self._observation()
        numbers, observation = self._call(self.pools.step, results, ticket, *actions, given=(names,))
        reward, terminated, truncated, *entries = numbers
        state = Ticket(state[0].numbers + jnp.array([0, 0, 1], jnp.int32) * (ticket[0] != 0)), truncated != 0
        info = dict(zip(names, entries, strict=True))
        return observation, state, jnp.where(is_sound, reward, jnp.nan), terminated != 0, info

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state[1]

    def release(self, state: Any) -> Array:
        """Give the copy back. The result is 0, and must be used for the call to be made."""
        return self._call(self.pools.release, jax.ShapeDtypeStruct((), jnp.int32), ticket_of(state).numbers)

    def _observation(self) -> Any:
        return as_space(self.source.observation_space).example()

    def _call(self, method: Callable, results: Any, *operands: Array, given: tuple = ()) -> Any:
        types = [(leaf.shape, np.dtype(leaf.dtype)) for leaf in jax.tree.leaves(results)]
        return host_call(self.pools.guarded(method, types, *given), results, *operands)


def ticket_of(state: Any) -> Ticket:
    return next(filter(_is_ticket, jax.tree.leaves(state, _is_ticket)))


def paused(state: Any, flag: Array) -> Any:
    """A state whose step, if `flag`, leaves the host alone. Use it where the result will be thrown away."""

    def pause(node: Any) -> Any:
        return Ticket(jnp.where(flag, 0, node.numbers)) if _is_ticket(node) else node

    return jax.tree.map(pause, state, is_leaf=_is_ticket)


class Session:
    """While it is open, an environment's error undoes the update and waits here. Its copies close with it."""

    def __init__(self, hosts: Iterable[Hosted | None]):
        self._pools = {host.pools for host in hosts if host}
        self.is_needed = bool(self._pools)

    @property
    def error(self) -> BaseException | None:
        return next((pools.error for pools in self._pools if pools.error), None)

    def fail(self, error: BaseException) -> None:
        first = self.error or error
        for pools in self._pools:
            pools.error = pools.error or first

    def run(self, program: Callable[[], T]) -> T:
        """`program()`. It runs in another thread, since Ctrl-C cannot reach one that is inside XLA."""
        if not self.is_needed:
            return program()
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(jax.block_until_ready(program()))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            wait([result])
        except KeyboardInterrupt as error:
            # The update is then undone within a step, unless an environment hangs.
            self.fail(error)
            if not wait([result], _SECONDS_FOR_A_STEP).done:
                raise KeyboardInterrupt("An environment does not answer.") from None
        return result.result()

    @contextlib.contextmanager
    def open(self) -> Iterator["Session"]:
        with contextlib.ExitStack() as stack:
            for pools in self._pools:
                stack.enter_context(pools.session())
            yield self
            if error := self.error:
                raise error


def _is_ticket(node: object) -> bool:
    return isinstance(node, Ticket)


def result_of(host: Hosted | None, program: Callable[..., T], *inputs: Any) -> T:
    """What a compiled `program` gives, in a session of its own."""
    with Session([host]).open() as session:
        return jax.device_get(session.run(lambda: program(*inputs)))
