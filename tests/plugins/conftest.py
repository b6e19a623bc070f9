"""One real napari window, shared by the plugin's tests."""

import gc

import pytest
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication


@pytest.fixture(scope="session")
def viewer(qapp):
    import napari.settings

    with pytest.MonkeyPatch.context() as patch:
        # In-memory settings, so that the tests neither read nor change the developer's.
        patch.setattr(napari.settings, "_SETTINGS", napari.settings.NapariSettings(config_path=None))
        viewer = napari.Viewer()
        viewer.window.resize(1366, 768)
        yield viewer
        # A collection can free the window while Qt is still deleting its canvas, which segfaults.
        gc.disable()
        viewer.close()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        gc.enable()


@pytest.fixture
def dock(viewer, qtbot):
    from napari_labeltool.dock import get_dock

    dock = get_dock(viewer)
    dock.window().activateWindow()
    # napari collects garbage on each layer removal, which would scan the objects of every loaded library.
    gc.freeze()
    yield dock
    dock.close_project()
    viewer.layers.clear()
    viewer.theme = "dark"
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def open_window(dock):
    """A function that opens a project and returns its driver. Jobs run only with `keep_workers`."""
    from benchmarks.window_driver import WindowDriver

    def open_project(project, keep_workers=False, train=False):
        dock.open_project(project, "ann", train)
        driver = WindowDriver(dock)
        if not keep_workers:
            driver.editor.job_scheduler.stop()
            driver.session.background_thread.poll(wait=True)
        driver.pause(30)
        return driver

    return open_project


@pytest.fixture
def window(open_window, demo_project):
    return open_window(demo_project)


@pytest.fixture
def notification_messages():
    """The text of every napari notification."""
    from napari.utils.notifications import notification_manager

    messages = []

    def record_notification(notification):
        messages.append(notification.message)

    notification_manager.notification_ready.connect(record_notification)
    yield messages
    notification_manager.notification_ready.disconnect(record_notification)
