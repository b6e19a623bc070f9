"""Checks that this computer can run labeltool.

Each probe runs in a subprocess: Qt aborts if it cannot start, and torch and FAISS must not share a process.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec

TIMEOUT_SECONDS = 120
QT_BINDINGS = ("PyQt6", "PySide6", "PyQt5")

_QT_PROBE = f"""
import importlib.util
try:
    import qtpy
except ImportError:
    # qtpy hides the binding's error, which names the missing library.
    for binding in filter(importlib.util.find_spec, {QT_BINDINGS}):
        importlib.import_module(binding + ".QtWidgets")
    raise
from qtpy.QtWidgets import QApplication
app = QApplication([])
print(qtpy.API_NAME, qtpy.QT_VERSION, "on", app.platformName())
"""
_OPENGL_PROBE = """
from qtpy.QtGui import QOffscreenSurface, QOpenGLContext
from qtpy.QtWidgets import QApplication
app, context, surface = QApplication([]), QOpenGLContext(), QOffscreenSurface()
surface.create()
if not (context.create() and context.makeCurrent(surface)):
    raise SystemExit("no OpenGL context can be created")
from vispy.gloo import gl
print(gl.glGetParameter(gl.GL_VERSION), "on", gl.glGetParameter(gl.GL_RENDERER))
"""
_TORCH_PROBE = """
import torch
from labeltool_model.network.device import get_best_device
torch.ones(2, device=get_best_device()).sum().item()
print(torch.__version__, "on", get_best_device().type)
"""
_FAISS_PROBE = """
import faiss, numpy
index = faiss.IndexFlatL2(2)
index.add(numpy.eye(2, dtype="float32"))
index.search(numpy.eye(2, dtype="float32"), 1)
from labeltool.engine.selection.faiss_index import describe_device
print(faiss.__version__, "on", describe_device())
"""
_LINUX_QT_FIX = (
    "Check that DISPLAY names a running display, and install Qt's libraries: sudo apt install libgl1 libegl1 "
    "libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 "
    "libxcb-shape0"
)


@dataclass(frozen=True)
class DiagnosticResult:
    name: str
    ok: bool
    detail: str
    fix: str = ""


def doctor() -> list[DiagnosticResult]:
    """Check Qt, OpenGL, OpenCV, torch and FAISS.

    Returns
    -------
    list[DiagnosticResult]
        For each check its `name`, whether it is `ok`, a `detail` and a `fix`.
    """
    with ThreadPoolExecutor() as pool:
        window = pool.submit(check_window)
        torch = pool.submit(
            _run_probe, "torch", _TORCH_PROBE, "Install a build for this computer: see pytorch.org."
        )
        faiss = pool.submit(
            _run_probe, "FAISS", _FAISS_PROBE, "Run: pip uninstall faiss-gpu; pip install faiss-cpu"
        )
        return [*window.result(), _check_opencv(), torch.result(), faiss.result()]


def has_display() -> bool:
    """Return whether a display is available. Without one, Qt aborts the process."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return True
    # Qt's other platforms, such as vnc and offscreen, need no display server.
    return not (os.environ.get("QT_QPA_PLATFORM") or "xcb").startswith(("xcb", "wayland"))


def _check_qt_prerequisites() -> DiagnosticResult | None:
    """Return a failed result if the Qt binding or the display is missing, without starting Qt."""
    if not any(map(find_spec, QT_BINDINGS)):
        return DiagnosticResult("Qt", False, "no Qt binding is installed", "Run: pip install PyQt6")
    if not has_display():
        fix = "Run the editor on a desktop or over `ssh -X`. The other commands need no display."
        return DiagnosticResult("Qt", False, "there is no display", fix)
    return None


def check_window() -> list[DiagnosticResult]:
    """Check Qt and, if it starts, OpenGL."""
    is_linux = sys.platform == "linux"
    qt = _check_qt_prerequisites() or _run_probe(
        "Qt", _QT_PROBE, _LINUX_QT_FIX if is_linux else "Run: pip install --force-reinstall PyQt6"
    )
    if not qt.ok:
        return [qt]
    mesa_advice = (
        ", or install software OpenGL: sudo apt install libgl1 libgl1-mesa-dri libglx-mesa0"
        if is_linux
        else "."
    )
    return [qt, _run_probe("OpenGL", _OPENGL_PROBE, f"Update the graphics driver{mesa_advice}")]


def _check_opencv() -> DiagnosticResult:
    packages_with_qt = {"opencv-python", "opencv-contrib-python"}
    installed = sorted(
        packages_with_qt & {str(package.name).lower().replace("_", "-") for package in distributions()}
    )
    if not installed or sys.platform != "linux":
        return DiagnosticResult("OpenCV", True, "no conflict with Qt")
    detail = f"{installed[0]} bundles a Qt that can prevent napari's from loading its 'xcb' plugin"
    fix = f"Run: pip uninstall {' '.join(installed)}; pip install --force-reinstall {installed[0]}-headless"
    return DiagnosticResult("OpenCV", False, detail, fix)


def _run_probe(name: str, code: str, fix: str) -> DiagnosticResult:
    try:
        # -P prevents files in the working directory from shadowing the libraries.
        result = subprocess.run(
            [sys.executable, "-P", "-c", code], capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return DiagnosticResult(name, False, f"timed out after {TIMEOUT_SECONDS} s", fix)
    if result.returncode == 0:
        return DiagnosticResult(name, True, result.stdout.strip())
    lines = result.stderr.strip().splitlines() or [f"it exited with status {result.returncode}"]
    # Qt prints the cause on the first line, and a Python traceback on the last.
    return DiagnosticResult(name, False, lines[-1] if "Traceback" in result.stderr else lines[0], fix)
