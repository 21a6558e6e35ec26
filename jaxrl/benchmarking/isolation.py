"""Run a function in a process of its own, so that a crash or a hang harms nothing else."""

import contextlib
import faulthandler
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import filelock

_SECONDS_TO_EXIT = 5


class Crashed(Exception):
    """The function raised, or its process died."""


class OutOfTime(Exception):
    """The function was stopped at the deadline, through no known fault of its own."""


def isolated(function: Callable[..., Any], *args: Any, deadline: float = float("inf")) -> Any:
    """`function(*args)`, by `deadline` on the clock of `time.monotonic`."""
    if time.monotonic() >= deadline:
        raise OutOfTime
    context = multiprocessing.get_context("spawn")
    answers, answer = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(answer, function, args), daemon=True)
    process.start()
    answer.close()
    try:
        if not answers.poll(None if deadline == float("inf") else max(deadline - time.monotonic(), 0)):
            raise OutOfTime
        error, result = answers.recv()
        # A process that ends by itself cleans up after itself.
        process.join(_SECONDS_TO_EXIT)
    except EOFError:
        process.join()
        raise Crashed(f"it hung, or its process died (exit code {process.exitcode})") from None
    finally:
        process.kill()
        process.join()
        answers.close()
    if error:
        raise Crashed(error)
    return result


@contextlib.contextmanager
def device_to_itself(lock: str, seconds: float) -> Iterator[None]:
    """Wait for the other processes to leave the device. This one ends if it then takes over `seconds`."""
    with filelock.FileLock(lock):
        # It works even while a kernel that never ends holds Python up.
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def _answer(answer: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    # Several processes share one GPU, so none may reserve it all.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    try:
        answer.send((None, function(*args)))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        answer.send((f"{type(error).__name__}: {error}".partition("\n")[0], None))
