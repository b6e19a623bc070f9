import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import labeltool
from labeltool.artifacts.detections import load_detections
from labeltool_datasets.camera import Camera
from labeltool_model.detection.background import mask_background
from labeltool_model.detection.detector import Detector
from labeltool_model.detection.foreground import View
from labeltool_model.detection.initialization import initialize_detector
from labeltool_model.detection.linking import Linker
from labeltool_model.detection.tracking import MIN_SCORE, Anchor, Candidates, Detections
from labeltool_model.hand.anatomy import (
    ANGLE_AXIS,
    ANGLE_BONE,
    CENTER_WEIGHTS,
    FLEXION,
    FOREARM,
    MAX_ANGLES,
    POSE_ANGLES,
)
from labeltool_model.hand.shape import Shape
from labeltool_model.network.inference import Prediction
from labeltool_model.network.serialization import load_network
from labeltool_model.synthetic.recording import CAMERA_DISTANCE_MM, generate_sequence
from labeltool_model.synthetic.sensor import Sensor, simulate_depth
from labeltool_model.synthetic.solids import SolidKind, render_solid

MESHBENCH = Path(__file__).parents[4] / "shared" / "meshbench"


def make_detection(center, score):
    return Detections(np.array([center], float), np.array([score], float), np.array([True]))


def test_find_best_path_briefly_higher_score_elsewhere_stays_on_the_hand():
    candidates = Candidates(9)
    for row in range(9):
        candidates.add(row, make_detection([10 * row, 0, 0], 1 if row in (4, 5) else 6))
    for row in (4, 5):
        candidates.add(row, make_detection([0, 400, 0], 7))
    assert not candidates.find_best_path().centers[:, 1].any()


def test_find_best_path_no_confident_frame_gives_no_hand():
    candidates = Candidates(5)
    for row in range(5):
        candidates.add(row, make_detection([0, 0, 0], 1))
    assert np.isnan(candidates.find_best_path().centers).all()


@pytest.mark.parametrize(("is_left", "view_count"), [(False, 1), (True, 2), (False, 8)])
def test_detect_rendered_hand_finds_its_center_and_handedness(render_frames, is_left, view_count):
    sequence = generate_sequence(160, view_count, seed=view_count, is_left=is_left)
    samples, unmasked = render_frames(sequence, range(0, 160, 16))
    detector = initialize_detector(load_network(), unmasked, samples, None)
    assert (detector.mirror < 0) == is_left
    frames, _ = render_frames(sequence, range(10))
    frames[6] = [np.zeros_like(image) for image in frames[6]]
    distances = np.linalg.norm(
        detector.detect(frames).centers - CENTER_WEIGHTS @ sequence.joints[:10], axis=1
    )
    assert np.isnan(distances[6])
    assert np.delete(distances, 6).max() < 25


def test_detect_static_hand_is_not_masked(render_frames):
    sequence = generate_sequence(20, seed=5)
    frames, unmasked = render_frames(sequence, [0] * 6)
    detector = initialize_detector(load_network(), unmasked, frames, 1.0)
    assert (
        np.linalg.norm(detector.detect(frames).centers - CENTER_WEIGHTS @ sequence.joints[0], axis=1).max()
        < 20
    )


def test_link_anchors_offset_hint_takes_the_center_from_the_depth(render_frames):
    sequence = generate_sequence(160, seed=6)
    samples, unmasked = render_frames(sequence, range(0, 160, 20))
    frames, expected = render_frames(sequence, range(5))[0], CENTER_WEIGHTS @ sequence.joints[:5]
    hint = Anchor(2, tuple(expected[2] + [25, -25, 25]), True)
    detector, track = initialize_detector(load_network(), unmasked, samples, 1.0), Detections.empty(5)
    Linker(track, lambda _: detector, frames.__getitem__).link_anchors([hint])
    assert np.linalg.norm(track.centers - expected, axis=1).max() < 15


@pytest.mark.skipif(not MESHBENCH.exists(), reason="needs the meshbench renderer")
def test_import_resting_hand_with_moving_forearm_tracks_the_hand(tmp_path):
    np.savez(tmp_path / "rest.npz", **{k: v[435:580:6] for k, v in np.load(MESHBENCH / "motion.npz").items()})
    render = [sys.executable, MESHBENCH / "render.py", tmp_path, "--motion", tmp_path / "rest.npz"]
    subprocess.run(render, check=True)
    project = tmp_path / "project"
    labeltool.import_recording(
        project, sorted(tmp_path.glob("cam*")), calibration=tmp_path / "calibration.toml"
    )
    expected = np.loadtxt(tmp_path / "truth.csv", delimiter=",", skiprows=1)[:, 1:].reshape(-1, 21, 3)
    detections = load_detections(labeltool.Project.open(project), tmp_path.name)
    assert np.linalg.norm(detections.centers - CENTER_WEIGHTS @ expected, axis=1).max() < 30


def test_mask_background_resting_hand_keeps_the_hand_and_masks_the_wall(render_frames):
    sequence = generate_sequence(12, 1, seed=5)
    sequence = replace(sequence, pose_parameters=sequence.pose_parameters[[0] * 12])
    frames, (view,) = render_frames(sequence, range(12))
    samples, joints = [frame[0] for frame in frames], sequence.joints
    is_wall = samples[0] > CAMERA_DISTANCE_MM + 400
    rays = view.camera.pixel_rays
    points = np.dstack([rays, np.ones(rays.shape[:2])]) * samples[0][..., None]
    is_hand = np.linalg.norm(points[:, :, None] - joints[0], axis=-1).min(-1) < 25
    is_kept = samples[0] < mask_background(view, samples, joints).background
    assert is_kept[is_hand].mean() > 0.97
    assert is_kept[is_wall].mean() < 0.02
    # Without `joints`, a resting hand is indistinguishable from the background.
    assert (samples[0] < mask_background(view, samples).background)[is_hand].mean() < 0.2


@pytest.mark.parametrize("scale", [0.7, 1.25])
def test_initialize_detector_small_or_large_hand_estimates_its_scale(render_frames, scale):
    sequence = replace(generate_sequence(160, seed=4), shape=Shape.from_scale(False, scale))
    samples, views = render_frames(sequence, range(0, 160, 16))
    detector = initialize_detector(load_network(), views, samples)
    assert detector.scale == pytest.approx(scale, rel=0.08)
    assert detector.mirror == 1


def test_detect_forearm_cut_by_the_image_border_finds_no_hand():
    rng, frames = np.random.default_rng(0), []
    for index in range(8):
        depth = np.full((320, 320), 1100, np.float32)
        axes = Rotation.from_euler("zy", [0.1 * index, 90], degrees=True).as_matrix()
        to_unit = axes / np.array([[22], [36], [900]])
        render_solid(
            depth, 350.0, int(SolidKind.CYLINDER), np.array([0, 25.0 * index - 90, 600]), to_unit, 550.0
        )
        sensor = Sensor(blur=6, dilation=3, smooth_noise=3)
        frames.append(
            [np.rint(simulate_depth(depth, sensor, CAMERA_DISTANCE_MM / 350, rng)).astype(np.uint16)]
        )
    assert (frames[0][0][:, [0, -1]] < 700).any(0).all()
    view = View.without_mask(Camera("cam0", 320, 320, 350, 350, 159.5, 159.5), 1.0)
    assert np.isnan(initialize_detector(load_network(), [view], frames).detect(frames).centers).all()


def test_refine_fingers_pointing_at_the_image_border_lowers_the_score(render_frames):
    sequence = generate_sequence(20, 1, seed=5)
    frames, (view,) = render_frames(sequence, [0])
    joints, camera = sequence.joints[0], view.camera
    pixels = camera.project(joints)
    assert pixels[9, 1] < pixels[0, 1]
    top = int(pixels[:, 1].min()) - 4
    cropped = View.without_mask(replace(camera, height=camera.height - top, cy=camera.cy - top), 1.0)
    start = (CENTER_WEIGHTS @ joints)[None]
    whole_score = Detector(load_network(), [view]).refine(frames, start).scores[0]
    cropped_score = Detector(load_network(), [cropped]).refine([[frames[0][0][top:]]], start).scores[0]
    assert MIN_SCORE < cropped_score < whole_score - 4


@pytest.mark.parametrize(("gap_pixels", "is_penalized"), [(25, False), (0, True)])
def test_compute_limb_penalties_fist_is_penalized_only_if_it_touches_the_border(
    render_frames, gap_pixels, is_penalized
):
    sequence = generate_sequence(20, 1, seed=5)
    is_flexion = (ANGLE_AXIS == FLEXION).all(1) & (ANGLE_BONE != FOREARM)
    sequence.pose_parameters[0, POSE_ANGLES] = 0.9 * MAX_ANGLES * is_flexion
    ((depth,),), (view,) = render_frames(sequence, [0])
    top = np.flatnonzero(((depth > 0) & (depth < CAMERA_DISTANCE_MM + 200)).any(1))[0] - gap_pixels
    camera = replace(view.camera, height=view.camera.height - top, cy=view.camera.cy - top)
    detector = Detector(load_network(), [View.without_mask(camera, 1.0)])
    prediction = Prediction(sequence.joints[:1], None, None, None, None, None)
    clouds = detector.crop([[depth[top:]]], prediction.centers)
    assert (detector._compute_limb_penalties(clouds, prediction)[0] > 0) == is_penalized


@pytest.mark.parametrize("speed_mm", [0, 25])
def test_detect_wall_and_boxes_finds_no_hand(speed_mm):
    rng, frames = np.random.default_rng(0), []
    boxes = [([-150, 40, 620], [45, 70, 20]), ([20, -90, 700], [80, 30, 50]), ([60, 110, 560], [30, 30, 60])]
    rotations = Rotation.from_rotvec(rng.normal(0, 0.6, (len(boxes), 3))).as_matrix()
    for index in range(8):
        depth = np.full((320, 320), 1100, np.float32)
        for (center, half_extents), axes in zip(boxes, rotations, strict=True):
            position = np.add(center, [float(speed_mm * index), 0, 0])
            to_unit = axes / np.array(half_extents)[:, None]
            render_solid(depth, 350.0, int(SolidKind.BOX), position, to_unit, np.linalg.norm(half_extents))
        frames.append(
            [np.rint(simulate_depth(depth, Sensor(), CAMERA_DISTANCE_MM / 350, rng)).astype(np.uint16)]
        )
    view = View.without_mask(Camera("cam0", 320, 320, 350, 350, 159.5, 159.5), 1.0)
    detections = initialize_detector(load_network(), [view], frames).detect(frames)
    assert np.isneginf(detections.scores).all() and np.isnan(detections.centers).all()
