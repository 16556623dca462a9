"""Ctrl-C and SIGTERM, put off until the run can save what is finished."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Gives a function that raises KeyboardInterrupt once either signal has come. A second signal raises at once."""
    received = False

    def note(*_: object) -> None:
        nonlocal received
        check()
        received = True

    def check() -> None:
        if received:
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
