"""A synchronous call in a child process, during which the window stays usable."""

from collections.abc import Callable

from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication, QProgressDialog

from labeltool.jobs.executor import ProcessExecutor
from labeltool.jobs.messages import Notice, ProgressUpdate
from labeltool_datasets.errors import InputError
from napari_labeltool.notifications import make_plain_label, show_info, show_warning

_POLL_INTERVAL_MS = 50
_DIALOG_DELAY_MS = 1500
_DIALOG_WIDTH = 420


def call_in_process[R](function: Callable[[], R], description: str) -> R:
    """Return the result of the picklable `function`, and run Qt's event loop meanwhile if there is one.

    Raise InputError if the user cancels the call or quits.
    """
    executor = ProcessExecutor()
    try:
        future = executor.submit(function)
        if isinstance(QApplication.instance(), QApplication):
            _run_event_loop(executor, future.done, description)
            if not future.done():
                raise InputError(f"{description} was canceled.")
        return future.result()
    finally:
        executor.shutdown(cancel_futures=True)


def _run_event_loop(executor: ProcessExecutor, is_done: Callable[[], bool], description: str) -> None:
    """Show the progress and notices of `executor` until `is_done`, a click on Cancel or the exit."""
    loop, poll_timer, dialog = QEventLoop(), QTimer(), QProgressDialog(QApplication.activeWindow())
    dialog.setWindowTitle(description)
    dialog.setLabel(label := make_plain_label(description))
    dialog.setMinimumWidth(_DIALOG_WIDTH)
    dialog.setRange(0, 0)
    dialog.setMinimumDuration(_DIALOG_DELAY_MS)
    dialog.setValue(0)

    def poll_executor() -> None:
        if is_done():  # Its events are all queued by then.
            loop.quit()
        while not executor.events.empty():
            match executor.events.get():
                case Notice(text, is_warning):
                    (show_warning if is_warning else show_info)(text)
                case ProgressUpdate(activity, fraction):
                    label.setText(activity if fraction is None else f"{activity}: {fraction:.0%}")

    dialog.canceled.connect(loop.quit)
    poll_timer.timeout.connect(poll_executor)
    poll_timer.start(_POLL_INTERVAL_MS)
    loop.exec()
    poll_timer.stop()
    dialog.reset()
    dialog.deleteLater()
