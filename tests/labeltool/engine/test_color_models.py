"""Downloading and verifying the color models, against a local server."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from labeltool import progress
from labeltool.engine import color_models

CONTENTS = {"palm.tflite": b"palm" * 50_000, "landmark.tflite": b"landmark"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server of CONTENTS, from which the models are downloaded into an empty cache."""
    state = SimpleNamespace(directory=tmp_path / "served", requests=[], warnings=[])
    state.directory.mkdir()
    for name, content in CONTENTS.items():
        (state.directory / name).write_bytes(content)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            state.requests.append(self.path)

    http = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=state.directory))
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    state.stop = lambda: (http.shutdown(), http.server_close())
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS.items()}
    monkeypatch.setattr(color_models, "BASE_URL", f"http://127.0.0.1:{http.server_port}/")
    monkeypatch.setattr(color_models, "SHA256_BY_FILENAME", checksums)
    monkeypatch.setattr(color_models.platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.delenv(color_models.DIRECTORY_VARIABLE)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    color_models._load_hand_landmarker.cache_clear()
    with progress.redirect_messages(lambda message, _: state.warnings.append(message)):
        yield state
    state.stop()
    color_models._load_hand_landmarker.cache_clear()


def load_in_new_process():
    color_models._load_hand_landmarker.cache_clear()
    return color_models.load_hand_landmarker()


def test_models_are_downloaded_once_with_progress(server):
    reports = []
    with progress.redirect(lambda *report: reports.append(report)):
        assert load_in_new_process() and load_in_new_process()
    assert server.requests == ["/palm.tflite", "/landmark.tflite"] and not server.warnings
    assert ("Downloading palm.tflite", 65536, 200_000) in reports


def test_damaged_cache_is_downloaded_again(server):
    load_in_new_process()
    path = color_models.get_model_directory() / "landmark.tflite"
    path.write_bytes(b"truncated")
    assert load_in_new_process() and path.read_bytes() == CONTENTS["landmark.tflite"]


def test_download_with_wrong_checksum_is_discarded(server):
    (server.directory / "palm.tflite").write_bytes(b"a login page")
    assert load_in_new_process() is None
    assert "wrong SHA-256" in server.warnings[0] and not list(color_models.get_model_directory().iterdir())


def test_offline_warns_once(server):
    server.stop()
    assert color_models.load_hand_landmarker() is None and color_models.load_hand_landmarker() is None
    (warning,) = server.warnings
    assert "from depth alone" in warning and color_models.DIRECTORY_VARIABLE in warning


def test_model_directory_replaces_the_download(server, monkeypatch):
    monkeypatch.setenv(color_models.DIRECTORY_VARIABLE, str(server.directory))
    assert load_in_new_process()
    (server.directory / "landmark.tflite").write_bytes(b"another model")
    assert load_in_new_process() is None and "landmark.tflite has the wrong SHA-256" in server.warnings[0]
    (server.directory / "palm.tflite").unlink()
    assert load_in_new_process() is None and "palm.tflite does not exist" in server.warnings[1]
    assert not server.requests
