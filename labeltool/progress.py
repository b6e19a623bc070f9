"""Progress reporting: bars on standard error, unless `redirect` installs a listener."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Listener = Callable[[str, float, float | None], None]
"""Receives the description, the completed amount and the total. It may raise to cancel the operation."""

MessageListener = Callable[[str, bool], None]
"""Receives a message and whether it is a warning."""

_listeners: list[Listener] = []
_message_listeners: list[MessageListener] = []


class Advance(Protocol):
    def __call__(self, amount: float = 1, /) -> None: ...


@contextmanager
def redirect(listener: Listener) -> Iterator[None]:
    """Send the progress of every thread in this process to `listener`, and draw nothing."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def show_bar(description: str, total: float | None = None) -> Iterator[Advance]:
    """Show a progress bar, and yield a thread-safe function that advances it."""
    lock = threading.Lock()
    completed = 0.0
    with _open_listener(description, total) as report:

        def advance(amount: float = 1, /) -> None:
            nonlocal completed
            with lock:
                completed += amount
                report(description, completed, total)

        advance(0)
        yield advance


def track[T](items: Iterable[T], description: str, total: float | None = None) -> Iterator[T]:
    """Yield `items` while showing a progress bar."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with show_bar(description, total) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def redirect_messages(listener: MessageListener) -> Iterator[None]:
    """Send the messages of every thread in this process to `listener` instead of standard error."""
    _message_listeners.append(listener)
    try:
        yield
    finally:
        _message_listeners.remove(listener)


def show_info(message: str) -> None:
    """Show `message` to the user."""
    _show_message(message, is_warning=False)


def show_warning(message: str) -> None:
    """Show `message` to the user as a warning."""
    _show_message(message, is_warning=True)


def _show_message(message: str, is_warning: bool) -> None:
    if _message_listeners:
        _message_listeners[-1](message, is_warning)
    else:
        style = "yellow" if is_warning else None
        _console.print(message, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)


_console = Console(stderr=True)


@contextmanager
def _open_listener(description: str, total: float | None) -> Iterator[Listener]:
    if _listeners:
        yield _listeners[-1]
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=_console, redirect_stdout=False, refresh_per_second=4) as display:
        task = display.add_task(description, total=total)
        yield lambda _description, completed, _total: display.update(task, completed=completed)
