"""Measure napari-deeplabcut's latency in the same way that `editor_actions` measures labeltool's.

    QT_API=pyside6 python -m benchmarks.peers.deeplabcut DIRECTORY FRAMES ROUNDS

This creates a DeepLabCut project with one view in DIRECTORY, with 20 of 21 keypoints set in every frame.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.event_timer import CLICK, DRAG, NEXT_FRAME, OPEN, EventTimer

IMAGE_SHAPE = (300, 400)
"""The height and width of the demo's images."""
JOINTS = [f"joint{index}" for index in range(21)]
DISTINCT_IMAGE_COUNT = 100


def make_project(directory: Path, frame_count: int) -> Path:
    """Create a project of `frame_count` images, mostly hard links, and return their directory."""
    import pandas as pd
    import yaml
    from PIL import Image

    image_directory = directory / "labeled-data" / "take"
    rng = np.random.default_rng(0)
    image_directory.mkdir(parents=True)
    names = [f"img{frame:06}.png" for frame in range(frame_count)]
    for frame, name in enumerate(names):
        if frame < DISTINCT_IMAGE_COUNT:
            Image.fromarray(rng.integers(100, 108, IMAGE_SHAPE, np.uint8)).save(image_directory / name)
        else:
            (image_directory / name).hardlink_to(image_directory / names[frame % DISTINCT_IMAGE_COUNT])
    points = rng.uniform(60, 240, (frame_count, len(JOINTS), 2))
    points[:, 0] = np.nan  # the keypoint that the click adds
    pd.DataFrame(
        points.reshape(frame_count, -1),
        pd.MultiIndex.from_product([["labeled-data"], ["take"], names]),
        pd.MultiIndex.from_product([["ann"], JOINTS, ["x", "y"]], names=["scorer", "bodyparts", "coords"]),
    ).to_hdf(image_directory / "CollectedData_ann.h5", key="df_with_missing")
    settings = {"scorer": "ann", "bodyparts": JOINTS, "dotsize": 6, "pcutoff": 0.6, "colormap": "viridis"}
    (directory / "config.yaml").write_text(yaml.safe_dump(settings | {"project_path": str(directory)}))
    return image_directory


def main(directory: Path, frame_count: int, round_count: int) -> None:
    image_directory = make_project(directory, frame_count)
    timer = EventTimer()
    driver, viewer = timer.input, timer.input.viewer

    def open_project() -> None:
        viewer.window.add_plugin_dock_widget("napari-deeplabcut", "Keypoint controls")
        viewer.open(image_directory, plugin="napari-deeplabcut")

    timer.measure_action(OPEN, open_project, delay_ms=2000)
    layer = viewer.layers[-1]
    driver.canvas.setFocus()
    for _ in range(round_count):
        timer.print_report()  # in case the process times out before the last round
        frame = viewer.dims.current_step[0]
        point_count = len(layer.data)
        position = np.array([300.0, 150])
        layer.mode = "add"
        layer.current_properties = layer.current_properties | {"label": np.array(JOINTS[:1])}
        timer.measure_action(CLICK, partial(driver.click, position))
        layer.mode = "select"
        driver.press(position)
        for step in range(1, 4):
            driver.pause(10)
            timer.measure_action(DRAG, partial(driver.move, position + 4 * step), delay_ms=0)
        driver.release(position + 12)
        driver.pause(100)
        timer.measure_action(NEXT_FRAME, partial(driver.press_key, "Right"))
        moved = layer.data[-1, 2] > position[0] + 4
        if not (len(layer.data) == point_count + 1 and moved and viewer.dims.current_step[0] == frame + 1):
            raise RuntimeError("napari-deeplabcut did not register the click, the drag or the key press.")
    timer.print_report()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
