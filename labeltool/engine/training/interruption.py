"""Ending a training round at Ctrl+C, between two steps, so that the network stays usable."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

stop_event = threading.Event()
"""Set from Ctrl+C until the end of `defer_interrupt`."""


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Set `stop_event` at the first SIGINT, and raise KeyboardInterrupt after the block.

    Only Python's default handler is replaced, which requires the main thread.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop_event.set()

    signal.signal(signal.SIGINT, request_stop)
    try:
        yield
        if stop_event.is_set():
            raise KeyboardInterrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop_event.clear()
