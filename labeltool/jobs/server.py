"""The process of a `ProcessExecutor`, which runs the calls that it receives.

Requests arrive on standard input and replies leave on standard output. The process exits at the end of its
input, which the operating system closes however the parent process terminates.
"""

import errno
import logging
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO

import psutil

from labeltool import progress
from labeltool.jobs.messages import (
    CallResult,
    Notice,
    ProcessCrashedError,
    ProgressUpdate,
    Reply,
    SetPaused,
    write_message,
)
from labeltool_datasets.errors import InputError

PROGRESS_INTERVAL_SECONDS = 0.2


def get_exhausted_memory_kind(error: BaseException) -> str | None:
    """Return "main" or "GPU" if `error` or its cause reports that this memory is exhausted, else None."""
    if isinstance(error, ProcessCrashedError):
        return error.exhausted_memory_kind
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return "main"
    # torch raises RuntimeError for both kinds.
    if "DefaultCPUAllocator" in str(error) or "bad_alloc" in str(error):
        return "main"
    if isinstance(error, RuntimeError) and "out of memory" in str(error):
        return "GPU"
    return get_exhausted_memory_kind(error.__cause__) if error.__cause__ else None


def kill_children(pid: int) -> None:
    """Kill all descendants of process `pid`."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def _serve_calls() -> None:
    """Run the requested calls, one at a time."""
    # Replace descriptors 0 and 1, so that libraries and child processes cannot consume or corrupt messages.
    request_stream, reply_stream = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logging.basicConfig()
    logging.captureWarnings(True)
    calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
    resume_event = threading.Event()
    resume_event.set()
    threading.Thread(target=_read_requests, args=(request_stream, calls, resume_event), daemon=True).start()
    send_reply = partial(write_message, reply_stream)
    while True:
        call = calls.get()
        with (
            progress.redirect(_make_progress_listener(send_reply, resume_event)),
            progress.redirect_messages(lambda text, is_warning: send_reply(Notice(text, is_warning))),
        ):
            reply = _run_call(call)
        send_reply(reply)


def _read_requests(
    stream: IO[bytes], calls: SimpleQueue[Callable[[], object]], resume_event: threading.Event
) -> None:
    """Dispatch the requests in `stream`, and exit the process at its end."""
    exit_code = 1
    try:
        while True:
            match pickle.load(stream):
                case SetPaused(is_paused=True):
                    resume_event.clear()
                case SetPaused(is_paused=False):
                    resume_event.set()
                case call:
                    calls.put(call)
    except EOFError:
        exit_code = 0
    except Exception:
        traceback.print_exc()
    finally:
        try:
            kill_children(os.getpid())
        finally:
            os._exit(exit_code)


def _make_progress_listener(
    send_reply: Callable[[Reply], None], resume_event: threading.Event
) -> progress.Listener:
    """Return a listener that waits for `resume_event` and passes throttled updates to `send_reply`."""
    next_update_time = 0.0

    def report_progress(description: str, completed: float, total: float | None) -> None:
        nonlocal next_update_time
        # Pause between steps: a suspended process could be holding the project's lock.
        resume_event.wait()
        if time.monotonic() >= next_update_time:
            next_update_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
            send_reply(ProgressUpdate(description, float(completed / total) if total else None))

    return report_progress


def _run_call(call: Callable[[], object]) -> CallResult | InputError | ProcessCrashedError:
    """Run `call`, and return the reply that describes its outcome."""
    try:
        return CallResult(call())
    except Exception as error:
        if memory_kind := get_exhausted_memory_kind(error):
            return ProcessCrashedError(f"ran out of {memory_kind} memory", memory_kind)
        if isinstance(error, InputError | OSError):
            return InputError(str(error))
        traceback.print_exc()
        return ProcessCrashedError(f"failed with {type(error).__name__}: {error}".rstrip("."))


if __name__ == "__main__":
    # Ctrl+C in a terminal also interrupts this process; the parent reports it.
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _serve_calls()
