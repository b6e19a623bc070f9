"""The messages between a `ProcessExecutor` and its process.

Messages are pickled. They travel only over the pipes between a process and its own child.
"""

import pickle
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from typing import IO

from labeltool_datasets.errors import InputError


@dataclass(frozen=True)
class SetPaused:
    """A request to suspend the running call at its next progress update, or to resume it."""

    is_paused: bool


@dataclass(frozen=True)
class ProgressUpdate:
    """The current step of the running call. `fraction` is None if the step's total is unknown."""

    activity: str
    fraction: float | None


@dataclass(frozen=True)
class Notice:
    """A message for the user from `progress.show_info` or `progress.show_warning`."""

    text: str
    is_warning: bool


@dataclass(frozen=True)
class CallResult:
    """The running call returned `value`."""

    value: object


class ProcessCrashedError(BrokenExecutor):
    """The process exited or must be replaced. `cause` completes the sentence "The process ..."."""

    def __init__(self, cause: str, exhausted_memory_kind: str | None = None) -> None:
        super().__init__(cause)
        self.exhausted_memory_kind = exhausted_memory_kind


type Request = Callable[[], object] | SetPaused
type Reply = ProgressUpdate | Notice | CallResult | InputError | ProcessCrashedError


def write_message(stream: IO[bytes], message: Request | Reply) -> None:
    """Write `message` to `stream`. A buffered stream keeps one `write` call intact across threads."""
    stream.write(pickle.dumps(message))
    stream.flush()
