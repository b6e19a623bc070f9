"""The files of the pretrained models for color images: downloading, verifying and loading them."""

import importlib.util
import os
import threading
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import platformdirs

from labeltool import progress
from labeltool_datasets.errors import InputError
from labeltool_model.color.landmarker import HandLandmarker

DIRECTORY_VARIABLE = "LABELTOOL_MODEL_DIRECTORY"
BASE_URL = "https://storage.googleapis.com/mediapipe-assets/"
SHA256_BY_FILENAME = {
    "palm_detection_full.tflite": "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54",
    "hand_landmark_full.tflite": "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3",
}
"""In the order of the arguments of `HandLandmarker`."""
_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS = 3, 15
_lock = threading.Lock()


def load_hand_landmarker() -> HandLandmarker | None:
    """Return the models for color images, downloading them on first use, or None if they are unavailable.

    The result is cached, so a process warns about unavailable models once. Call it only if there is color.
    """
    with _lock:
        return _load_hand_landmarker(os.environ.get(DIRECTORY_VARIABLE, ""))


def are_models_installed() -> bool:
    """Return whether the model files and their runtime exist, without downloading or loading either."""
    has_files = all((get_model_directory() / name).is_file() for name in SHA256_BY_FILENAME)
    return has_files and importlib.util.find_spec("ai_edge_litert") is not None


def get_model_directory() -> Path:
    """Return the directory that holds the model files, or that they are downloaded to."""
    default = platformdirs.user_cache_path("labeltool", appauthor=False) / "models"
    return Path(os.environ.get(DIRECTORY_VARIABLE) or default).expanduser()


@cache
def _load_hand_landmarker(user_directory: str) -> HandLandmarker | None:
    try:
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise InputError("The package ai-edge-litert is not installed.")
        get_path = _verify_file if user_directory else _download_file
        return HandLandmarker(*(get_path(name).read_bytes() for name in SHA256_BY_FILENAME))
    except (InputError, OSError) as error:
        progress.show_warning(f"Hands are estimated from depth alone, without the color images. {error}")
        return None


def _verify_file(filename: str) -> Path:
    """Return the path of `filename` in the user's directory; raise InputError unless its checksum matches."""
    import pooch

    path = get_model_directory() / filename
    if path.is_file() and pooch.file_hash(str(path)) == SHA256_BY_FILENAME[filename]:
        return path
    cause = "has the wrong SHA-256 checksum" if path.is_file() else "does not exist"
    raise InputError(f"{path} {cause}. Download it from {BASE_URL}{filename}, or unset {DIRECTORY_VARIABLE}.")


def _download_file(filename: str) -> Path:
    """Return the path of `filename` in the cache, downloading it if it is missing or damaged."""
    import pooch

    def download(url: str, output_path: str, _: object) -> None:
        bar = _DownloadBar(f"Downloading {filename}")
        timeout = _CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS
        try:
            pooch.HTTPDownloader(bar, chunk_size=65536, timeout=timeout)(url, output_path, None)
        finally:
            bar.close()

    pooch.get_logger().setLevel("WARNING")
    url, checksum = BASE_URL + filename, SHA256_BY_FILENAME[filename]
    try:
        return Path(pooch.retrieve(url, checksum, filename, get_model_directory(), downloader=download))
    except (OSError, ValueError) as error:  # The exceptions of requests are OSErrors.
        cause = type(error).__name__ if isinstance(error, OSError) else "wrong SHA-256 checksum"
        raise InputError(
            f"Cannot download {url} to {get_model_directory()} ({cause}). Connect to the internet, or put "
            f"{' and '.join(SHA256_BY_FILENAME)} into a directory and set {DIRECTORY_VARIABLE} to it."
        ) from error


class _DownloadBar:
    """Adapts `progress.show_bar` to the part of tqdm's interface that pooch uses."""

    def __init__(self, description: str) -> None:
        self.total = 0
        self._description, self._stack = description, ExitStack()
        self._advance: progress.Advance | None = None

    def update(self, byte_count: int) -> None:
        # The total is known only once the server answers.
        if self._advance is None:
            self._advance = self._stack.enter_context(
                progress.show_bar(self._description, self.total or None)
            )
        self._advance(byte_count)

    def reset(self) -> None:
        """pooch calls this before it reports the total once more, which must not count again."""
        self._advance = lambda _=1: None

    def close(self) -> None:
        self._stack.close()
