"""Put off Ctrl-C and SIGTERM until the run has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred(stops: list[BaseException]) -> Iterator[None]:
    """Append to `stops` the exception that each signal stands for. A second Ctrl-C raises at once."""

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and any(isinstance(stop, KeyboardInterrupt) for stop in stops):
            raise KeyboardInterrupt
        stops.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))

    # Only the main thread can set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
