"""Color images from import to export, in a scene of a disk in front of a wall."""

import json
from dataclasses import replace

import numpy as np
import pytest
import sleap_io
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.transform import Rotation

import labeltool
from labeltool import InputError, JointLabel, Label, Project
from labeltool.editor.mouse_controller import MouseButton, MouseController
from labeltool.editor.scene import Scene
from labeltool.editor.session import Session
from labeltool.io import open_sources
from labeltool.store.color_alignment import get_color_alignment
from labeltool_datasets.calibration.anipose import format_calibration
from labeltool_datasets.camera import Camera
from labeltool_datasets.color_camera import make_aligned_color_camera

DEPTH_CAMERA = Camera("cam0", 160, 120, 200, 200, 79.5, 59.5)
COLOR_ROTATION = Rotation.from_rotvec([0.03, -0.02, 0.01]).as_matrix()
COLOR_CAMERA = Camera("cam0_color", 256, 144, 300, 301, 126, 73, [0.05, -0.02], COLOR_ROTATION, [40, 2, -3])
DISK_CENTERS = ((-70, -40), (60, 30), (-50, 50), (80, -45))
DISK_Z, DISK_RADIUS, WALL_Z = 500, 35, 1000


def render_scene(camera, frame):
    """Return the depth and the color image of a disk in front of a wall, both parallel to the xy plane."""
    rays = camera.compute_ray(np.stack(np.meshgrid(range(camera.width), range(camera.height)), axis=-1))
    points = camera.center + rays * ((DISK_Z - camera.center[2]) / rays[..., 2:])
    is_disk = np.linalg.norm(points[..., :2] - DISK_CENTERS[frame], axis=-1) < DISK_RADIUS
    color = np.where(is_disk[..., None], (220, 160, 130), (60, 70, 80))
    return np.where(is_disk, DISK_Z, WALL_Z).astype(np.uint16), color.astype(np.uint8)


@pytest.fixture
def import_take(tmp_path):
    """A function that renders the color with `true_camera`, and imports it with the calibration `color`."""

    def write_and_import(true_camera, color=None, depth_camera=DEPTH_CAMERA):
        for index, (kind, camera) in enumerate([("depth", DEPTH_CAMERA), ("color", true_camera)]):
            (directory := tmp_path / "take/cam0" / kind).mkdir(parents=True, exist_ok=True)
            for frame in range(len(DISK_CENTERS)):
                Image.fromarray(render_scene(camera, frame)[index]).save(directory / f"{frame}.png")
        (tmp_path / "take/calibration.toml").write_text(format_calibration([depth_camera], [color]))
        options = {"find_hands": False, "plausibility_check": False}
        return labeltool.import_recording(tmp_path / "project", tmp_path / "take", **options)[0]

    return write_and_import


@pytest.fixture
def project(import_take, tmp_path):
    import_take(COLOR_CAMERA, COLOR_CAMERA)
    return Project(tmp_path / "project")


def assert_same_projection(camera, expected_camera):
    points = [[-80, 30, 400], [90, -50, 700]]
    assert_allclose(camera.project(points), expected_camera.project(points), atol=1e-6)


@pytest.mark.parametrize(
    ("true_camera", "stated", "expected"),
    [
        (DEPTH_CAMERA, None, "aligned"),
        (make_aligned_color_camera(DEPTH_CAMERA, (240, 180)), None, "aligned"),
        (replace(DEPTH_CAMERA, cy=69.5), None, "unaligned"),
        (replace(DEPTH_CAMERA, translation=[25, 0, 0]), "aligned", "unaligned"),
        (replace(DEPTH_CAMERA, fx=240, fy=240), None, None),
        (replace(DEPTH_CAMERA, cx=5000), None, None),
        (COLOR_CAMERA, None, "unaligned"),
        (COLOR_CAMERA, replace(COLOR_CAMERA, translation=[20, 2, -3]), "unaligned"),
    ],
)
def test_import_accepts_only_registration_that_the_images_allow(import_take, true_camera, stated, expected):
    recording = import_take(true_camera, stated)
    assert get_color_alignment(recording, 0) == expected
    if expected == "aligned":
        assert_same_projection(recording.get_color_camera(0, 0), true_camera)


def test_color_camera_with_the_depth_pose_and_another_lens_is_not_aligned(import_take):
    camera = replace(DEPTH_CAMERA, fx=240, fy=240)
    recording = import_take(camera, camera)
    assert get_color_alignment(recording, 0) == "calibrated"
    assert_same_projection(recording.get_color_camera(0, 0), camera)


def test_aligned_color_follows_new_intrinsics_and_new_images(import_take):
    import_take(DEPTH_CAMERA)
    new_camera = replace(DEPTH_CAMERA, fx=210, translation=[5, 0, 0])
    assert_same_projection(import_take(DEPTH_CAMERA, None, new_camera).get_color_camera(0, 0), new_camera)
    assert import_take(replace(DEPTH_CAMERA, cx=5000), None, new_camera).get_color_camera(0, 0) is None


def test_reimport_keeps_user_setting_and_calibration_until_another_is_given(import_take, project):
    assert get_color_alignment(import_take(COLOR_CAMERA), 0) == "calibrated"
    labeltool.set_color_alignment(project, "unaligned")
    assert get_color_alignment(import_take(COLOR_CAMERA, COLOR_CAMERA), 0) == "unaligned"
    labeltool.set_color_alignment(project, "calibrated")
    assert_same_projection(project.recordings["take"].get_color_camera(0, 0), COLOR_CAMERA)
    with pytest.raises(InputError, match="aspect ratio"):
        labeltool.set_color_alignment(project, "aligned")
    refined_camera = replace(COLOR_CAMERA, fx=301)
    assert_same_projection(import_take(COLOR_CAMERA, refined_camera).get_color_camera(0, 0), refined_camera)


def test_exported_calibration_imports_with_the_color_camera(project, tmp_path):
    path = labeltool.export_calibration(project, tmp_path / "out.toml")
    (source,) = open_sources(tmp_path / "take", calibration=path)
    assert source.views[0].camera == DEPTH_CAMERA
    assert_same_projection(source.views[0].color_camera, COLOR_CAMERA)


def write_clicks(path, camera_name, pixel):
    path.write_text("frame,camera,joint,u,v\n1,{},index_tip,{},{}\n".format(camera_name, *pixel))
    return path


def get_joint(project, name="index_tip"):
    return project.labels.all()[0].joints[name]


def test_click_table_on_color_image_gives_the_clicked_point(project, tmp_path):
    pixel = COLOR_CAMERA.project([85, 30, DISK_Z])
    labeltool.import_labels(project, write_clicks(tmp_path / "a.csv", "cam0_color", pixel), "ann")
    position = get_joint(project).position
    assert_allclose(COLOR_CAMERA.project(position), pixel, atol=0.05)
    assert DISK_Z < position[2] < DISK_Z + 15
    labeltool.set_color_alignment(project, "unaligned")
    with pytest.raises(InputError, match=r"a.csv.*not aligned.*--calibration"):
        labeltool.import_labels(project, tmp_path / "a.csv", "bob")


@pytest.mark.parametrize(
    ("image", "is_color"),
    [
        ({"file_name": "cam0/color/1.png"}, True),
        ({"file_name": "1.png", "width": 256, "height": 144}, True),
        ({"file_name": "rgb_study/cam0/1.png"}, False),
        ({"file_name": "aligned_depth_to_color_1.png"}, False),
    ],
)
def test_coco_image_is_recognized_by_path_or_size(project, tmp_path, image, is_color):
    camera = COLOR_CAMERA if is_color else DEPTH_CAMERA
    pixel = camera.project([60, 30, DISK_Z]).tolist()
    document = {
        "images": [{"id": 1, **image}],
        "categories": [{"id": 1, "keypoints": ["index_tip"]}],
        "annotations": [{"image_id": 1, "category_id": 1, "keypoints": [*pixel, 2]}],
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    labeltool.import_labels(project, tmp_path / "a.json", "ann")
    assert_allclose(camera.project(get_joint(project).position), pixel, atol=0.05)


def test_color_export_has_color_pixels_and_images_and_imports_again(project, tmp_path):
    points = {"wrist": (50.0, 35.0, 508.0), "thumb_tip": (65.0, 20.0, 560.0)}
    project.labels.put([Label("take", 1, "ann", {name: JointLabel(point) for name, point in points.items()})])
    path = labeltool.export(project, tmp_path / "out/a.json", color=True, images=True, people_only=True)
    (image,), (annotation,) = map(json.loads(path.read_text()).get, ("images", "annotations"))
    keypoints = np.reshape(annotation["keypoints"], (-1, 3))[[0, 4]]
    assert_allclose(keypoints[:, :2], COLOR_CAMERA.project(list(points.values())), atol=1e-3)
    assert keypoints[:, 2].tolist() == [2, 1]
    with Image.open(path.parent / image["file_name"]) as picture:
        assert picture.size == (image["width"], image["height"]) == COLOR_CAMERA.size
        assert picture.getpixel(tuple(map(round, keypoints[0, :2]))) == pytest.approx((220, 160, 130), abs=5)
    labeltool.import_labels(project, path, "bob")
    position = project.labels.get("take", 1, "bob").joints["wrist"].position
    assert_allclose(COLOR_CAMERA.project(position), keypoints[0, :2], atol=0.05)
    with pytest.raises(InputError, match="--color needs a 2D format"):
        labeltool.export(project, tmp_path / "a.csv", color=True)


def test_color_sleap_export_opens_in_color(project, tmp_path):
    project.labels.put([Label("take", 1, "ann", {"wrist": JointLabel((50.0, 35.0, 508.0))})])
    path = labeltool.export(project, tmp_path / "a.slp", color=True, images=True, people_only=True)
    assert sleap_io.load_file(str(path))[0].image.shape == (*COLOR_CAMERA.size[::-1], 3)


def test_color_overlay_is_centered_on_the_joint(project, tmp_path):
    project.labels.put([Label("take", 1, "ann", {"wrist": JointLabel((60.0, 30.0, 500.0))})])
    with Image.open(labeltool.overlay(project, tmp_path / "a.png", frames=[1], color=True)) as sheet:
        is_disk = np.abs(np.asarray(sheet, int) - (220, 160, 130)).max(axis=-1) < 20
    assert_allclose(np.argwhere(is_disk).mean(axis=0), 99.5, atol=1.5)


@pytest.mark.parametrize(
    ("point", "button"),
    [((-70, -40, 560), MouseButton.RIGHT), ((-130, -40, 560), MouseButton.LEFT)],
    ids=["occluded", "over the background"],
)
def test_editor_click_without_own_surface_keeps_the_joint_distance(project, point, button):
    joints = {"wrist": JointLabel((-60.0, -10.0, 560.0))}
    project.labels.put([Label("take", 0, "ann", joints)])
    scene = Scene(Session(project, "ann"))
    try:
        controller, xy = MouseController(scene), scene.tiles[1].project(np.array(point, float))
        scene.session.label_editor.select_joint(0)
        controller.press(xy, button)
        controller.release(xy)
    finally:
        scene.session.background_thread.close()
        scene.close()
    (click,) = get_joint(project, "wrist").clicks
    assert_allclose((click.u, click.v), DEPTH_CAMERA.project(point), atol=0.1)
