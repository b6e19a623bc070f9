"""An executor that runs calls in an isolated child process.

`ProcessPoolExecutor` does not isolate: its processes import the parent's main module, and with it torch.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from labeltool.jobs import server
from labeltool.jobs.messages import (
    CallResult,
    Notice,
    ProcessCrashedError,
    ProgressUpdate,
    Request,
    write_message,
)


class ProcessExecutor(Executor):
    """Runs picklable calls in submission order, in a process with the additional variables `environment`.

    A future raises InputError if the call raised InputError or OSError, and otherwise ProcessCrashedError.
    """

    def __init__(self, environment: Mapping[str, str] | None = None, stderr: int | None = None) -> None:
        self.process = subprocess.Popen(
            # -P keeps the working directory, which may be an untrusted project, off the import path.
            [sys.executable, "-P", "-m", server.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**os.environ, **(environment or {})},
        )
        self.events: SimpleQueue[ProgressUpdate | Notice] = SimpleQueue()
        """The events of each call, all queued before its future completes."""
        self._futures: SimpleQueue[Future[Any] | None] = SimpleQueue()
        threading.Thread(target=self._complete_futures, daemon=True).start()

    def submit[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        self.send_request(partial(function, *args, **kwargs))
        future: Future[R] = Future()
        future.set_running_or_notify_cancel()
        self._futures.put(future)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the process after the submitted calls, or with `cancel_futures` kill it during the call."""
        self._futures.put(None)
        if cancel_futures and self.process.poll() is None:
            server.kill_children(self.process.pid)
            self.process.kill()
        if wait:
            self.process.wait()

    def send_request(self, request: Request) -> None:
        assert self.process.stdin
        # If the process has exited, the future raises ProcessCrashedError.
        with suppress(OSError, ValueError):
            write_message(self.process.stdin, request)

    def _complete_futures(self) -> None:
        while future := self._futures.get():
            match self._read_outcome():
                case CallResult(value):
                    future.set_result(value)
                case error:
                    future.set_exception(error)
        self._close_pipes()

    def _read_outcome(self) -> CallResult | Exception:
        """Queue the events of the running call, and return its result or error."""
        assert self.process.stdout
        # Besides EOFError, a truncated or corrupt pickle can raise almost any exception.
        with suppress(Exception):
            while isinstance(reply := pickle.load(self.process.stdout), ProgressUpdate | Notice):
                self.events.put(reply)
            return reply
        self._close_pipes()
        return ProcessCrashedError(_describe_exit_code(self.process.wait()))

    def _close_pipes(self) -> None:
        """Close the pipes, upon which the process exits."""
        for pipe in filter(None, (self.process.stdout, self.process.stdin)):
            with suppress(OSError):
                pipe.close()


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -9:
        return "was killed, probably for lack of memory"
    return f"crashed ({signal.strsignal(-exit_code)})" if exit_code < 0 else f"exited with code {exit_code}"
