"""Step environments on every core. This process takes a share, and each worker takes another.

A worker is a plain subprocess: a fork is unsafe beside JAX's threads, and multiprocessing's spawn would run
the user's script again. It ends when its pipe closes, so it never outlives this process.
"""

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from jaxrl.simulators.arrays import Arrays, joined
from jaxrl.simulators.groups import Joined, Rows, Singles
from jaxrl.simulators.trials import Trial, trial

# A smaller share does not repay the two messages that each of its steps takes.
_LEAST_SHARE_SECONDS = 400e-6
_SECONDS_TO_EXIT = 2
_START = "import sys; sys.path[:] = sys.argv[1:]; from jaxrl.simulators.workers import serve; serve()"
_NUMBERS = itertools.count()
Makers = Sequence[Callable[[], Any]]


class Worker:
    """A process that holds objects by number. Take its `lock` from a `send` until its `receive`."""

    def __init__(self) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # In a session of its own, Ctrl-C does not reach it, and the run can finish its update and save.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path], **pipes, start_new_session=True
        )
        self.lock = threading.Lock()
        self._to: Any = self.process.stdin
        self._from: Any = self.process.stdout

    def send(self, number: int, method: str, *arguments: Any) -> None:
        # `receive` explains a worker that has died.
        with contextlib.suppress(OSError, ValueError):
            self._to.write(pickle.dumps((number, method, arguments), pickle.HIGHEST_PROTOCOL))
            self._to.flush()

    def receive(self) -> Any:
        try:
            failure, result = pickle.load(self._from)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.close()
            raise RuntimeError(
                f"A process that steps environments has died (exit code {self.process.returncode})."
            ) from None
        except BaseException:
            # Its answer is still on the way, and would be taken for the next one.
            self.close()
            raise
        if failure is None:
            return result
        error: BaseException = RuntimeError("The environment raised an error.")
        with contextlib.suppress(Exception):
            error = pickle.loads(result) if result else error
        error.add_note(f"In a worker process:\n{failure}")
        raise error

    def close(self) -> None:
        for pipe in (self._to, self._from):
            with contextlib.suppress(OSError):
                pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_EXIT)
        self.process.kill()
        self.process.wait()


class Spreader:
    """Opens groups of `Singles`. They share its workers, which last while any of them is open."""

    def __init__(self, makers: Makers):
        self.makers = makers
        self._workers: list[Worker] = []
        self._trial: Trial | None = None
        self._travels: bool | None = None
        self._open, self._lock = 0, threading.Lock()

    def open(self, count: int) -> "Singles | Spread":
        with self._lock:
            shares = np.array_split(np.arange(count), self._shares(count))
            if len(shares) == 1:
                return Singles(self.makers, range(count))
            self._open += 1
            self._workers += [Worker() for _ in shares[1 + len(self._workers) :]]
        return Spread(self.makers, [share.tolist() for share in shares], self._workers, self._release)

    def _shares(self, count: int) -> int:
        if (most := min(count, _cores())) == 1:
            return 1
        self._trial = self._trial or _try(self.makers)
        most = min(most, int(count * self._trial.seconds / _LEAST_SHARE_SECONDS))
        if most > 1 and self._travels is None:
            # A worker imports modules afresh, so its copy may fail, or differ from one that is made here.
            self._travels, worker = False, Worker()
            try:
                with contextlib.suppress(Exception):
                    worker.send(-1, "build", cloudpickle.dumps((_try, self.makers)))
                    worker.receive()
                    worker.send(-1, "__getitem__", 0)
                    self._travels = worker.receive() == self._trial.digest
            finally:
                self._workers.append(worker) if self._travels else worker.close()
        return most if most > 1 and self._travels else 1

    def _release(self) -> None:
        with self._lock:
            self._open -= 1
            while self._workers and not self._open:
                self._workers.pop().close()


class Spread(Joined):
    """The first share of the rows is here, and each of the others is in a worker."""

    def __init__(
        self, makers: Makers, shares: list[Rows], workers: list[Worker], release: Callable[[], None]
    ):
        super().__init__([], [len(share) for share in shares])
        self._number, self._release, self._is_busy = next(_NUMBERS), release, False
        self._workers = dict(zip(range(1, len(shares)), workers, strict=False))
        try:
            builds = {part: (cloudpickle.dumps((Singles, makers, shares[part])),) for part in self._workers}
            self._beside("build", builds, lambda: setattr(self, "parts", [Singles(makers, shares[0])]))
        except BaseException:
            self.close()
            raise

    def call(self, method: str, arguments: dict[int, tuple]) -> Arrays:
        if (own := arguments.pop(0, None)) is None:
            return joined(self._beside(method, arguments, None))
        return joined(self._beside(method, arguments, lambda: getattr(self.parts[0], method)(*own)))

    def close(self) -> None:
        try:
            if self._is_busy:
                # A step hangs, and holds the workers.
                for worker in self._workers.values():
                    worker.process.kill()
                return
            with contextlib.suppress(Exception):
                self._beside("close", dict.fromkeys(self._workers, ()), super().close)
        finally:
            self._release()

    def _beside(self, method: str, arguments: dict[int, tuple], own: Callable[[], Any] | None) -> list[Any]:
        """The result of `own` work, and then those of the workers. Each answer is read, whatever fails."""
        asked, results, errors = [self._workers[part] for part in arguments], [], []
        for worker, given in zip(asked, arguments.values(), strict=True):
            worker.lock.acquire()
            worker.send(self._number, method, *given)
        self._is_busy = True
        for get in [*([own] if own else []), *(worker.receive for worker in asked)]:
            try:
                results.append(get())
            except BaseException as error:
                errors.append(error)
        self._is_busy = False
        for worker in asked:
            worker.lock.release()
        if errors:
            raise errors[0]
        return results


def serve() -> None:
    """A worker's life."""
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    # What an environment prints must stay out of the answers.
    os.dup2(2, 1)
    held: dict[int, Any] = {}
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            number, method, arguments = pickle.load(requests)
            answer: tuple[str | None, Any] = None, None
            try:
                if method == "build":
                    build, *given = pickle.loads(arguments[0])
                    held[number] = build(*given)
                else:
                    target = held.pop(number) if method == "close" else held[number]
                    answer = None, getattr(target, method)(*arguments)
            except Exception as error:
                answer = traceback.format_exc(), None
                with contextlib.suppress(Exception):
                    answer = answer[0], cloudpickle.dumps(error)
            answers.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            answers.flush()


def _try(makers: Makers) -> Trial:
    with contextlib.closing(Singles(makers, [0])) as group:
        return trial(group, group.seen, group.acted)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
