"""Notifications and error reporting in the window."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from napari.utils import notifications
from psygnal import EmitLoopError
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from labeltool_datasets.errors import InputError


def show_info(message: str) -> None:
    notifications.show_info(_escape_markup(message))


def show_warning(message: str) -> None:
    notifications.show_warning(_escape_markup(message))


def show_error(message: str) -> None:
    notifications.show_error(_escape_markup(message))


@contextmanager
def report_errors(show_message: Callable[[str], None] = show_error) -> Iterator[None]:
    """Pass the message of an InputError or OSError to `show_message`, without a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        show_message(str(error))
    except EmitLoopError as error:
        if not isinstance(error.__cause__, InputError | OSError):
            raise
        show_message(str(error.__cause__))


def make_slot(action: Callable[[], object]) -> Callable[..., None]:
    """Return a Qt slot that ignores the signal's arguments and calls `action` under `report_errors`."""

    def slot(*_: object) -> None:
        with report_errors():
            action()

    return slot


def make_plain_label(text: str = "", wrap: bool = False) -> QLabel:
    """Return a label that never interprets `text`, which may contain user input, as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(wrap)
    return label


def _escape_markup(message: str) -> str:
    """Break any HTML tag in `message` with an invisible joiner, since napari autodetects rich text."""
    return message.replace("<", "<\N{WORD JOINER}")
