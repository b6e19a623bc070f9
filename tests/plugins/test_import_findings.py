"""Tests of the rig check's findings in the import dialog."""

import json

import numpy as np
from PIL import Image

from labeltool.demo import performance


def test_import_dialog_centimeter_calibration_reports_and_repairs_it(dock, qtbot, tmp_path):
    sequence, toml_lines = performance(), []
    for view, camera in enumerate(sequence.cameras):
        directory = tmp_path / "take" / camera.name
        directory.mkdir(parents=True)
        for frame in range(8):
            Image.fromarray(sequence.render_depth(view, 15 * frame)).save(
                directory / f"{frame}.png", compress_level=1
            )
        table = {
            "name": camera.name,
            "matrix": [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]],
            "distortions": [0],
            "rotation": camera.rotation.tolist(),
            "translation": (camera.translation / 10).tolist(),
        }
        toml_lines += [f"[cam_{view}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    (tmp_path / "take/calibration.toml").write_text("\n".join(toml_lines))
    dock.show_import()
    dialog = dock.import_dialog
    dialog.add_sources([str(tmp_path / "take")])
    dialog.project_field.value = tmp_path / "project"
    qtbot.waitUntil(dialog.import_button.isEnabled, timeout=20_000)
    dialog.import_button.click()
    qtbot.waitUntil(dialog.open_button.isVisible, timeout=300_000)
    text = dialog.message_label.text()
    assert dock.editor is None and "in centimet" in text and "press Calibrate" in text and "--" not in text

    dialog.calibrate_button.click()
    qtbot.waitUntil(lambda: dock.editor is not None, timeout=300_000)
    hand_center, calibrated_camera = (
        sequence.joints[:120].mean((0, 1)),
        dock.editor.session.recording.cameras[1],
    )
    assert (
        np.linalg.norm(calibrated_camera.to_camera(hand_center) - sequence.cameras[1].to_camera(hand_center))
        < 3
    )
