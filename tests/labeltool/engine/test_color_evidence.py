"""Landmarks from the artifact to the poses, the audit and the rig check, with a simulated landmark model."""

import pickle
import shutil
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

import labeltool
from benchmarks.peers import mediapipe_hands
from labeltool.artifacts.kinds import LANDMARKS
from labeltool.artifacts.landmarks import load_landmarks
from labeltool.artifacts.poses import load_poses
from labeltool.artifacts.staleness import are_poses_stale
from labeltool.auditing.run import _audit_project
from labeltool.calibration import color_agreement
from labeltool.calibration.diagnosis import diagnose_color
from labeltool.calibration.extrinsics import Alignment
from labeltool.demo import simulate_labels
from labeltool.engine import invalidation, pipeline
from labeltool.engine.fitting.color_calibration import choose_color_weight
from labeltool.engine.fitting.refiner_calibration import TrainingHistory, make_refiner
from labeltool.engine.pipeline import landmarks as landmark_step
from labeltool.engine.pipeline.detections import load_track_inputs
from labeltool.store import Label, Project
from labeltool.store.recording_edits import add_track
from labeltool_datasets.rig import Rig
from labeltool_model.color.crops import Crop
from labeltool_model.color.fusion import LANDMARK_MARKERS
from labeltool_model.color.landmarker import HandLandmarks
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.synthetic.recording import generate_sequence

FRAME_COUNT = 10
SEQUENCE = generate_sequence(FRAME_COUNT, seed=31)
FRAMES = np.arange(FRAME_COUNT)


def render_color(frame, view):
    """Return an image whose red and green encode `frame` and `view`, and whose left half is blue."""
    image = np.full((300, 400, 3), (20 * frame, 100 * view, 0), np.uint8)
    image[:, :200, 2] = 200
    return image


@dataclass
class SimulatedLandmarker:
    """Returns the true landmarks, displaced by `error_mm` in the world and by `shift` pixels."""

    shift: tuple = (0, 0)
    error_mm: np.ndarray = field(default_factory=lambda: np.zeros((FRAME_COUNT, 21, 3)))
    presence: float = 1.0
    crop_count: int = 0

    def detect_palms(self, image, region=None):
        return [Crop(200, 150, 200)]

    def predict_landmarks(self, image, crops):
        self.crop_count += len(crops)
        frame, view, is_unmirrored = np.rint(image[0, 0] / (20, 100, 200)).astype(int)
        points = LANDMARK_MARKERS.compute_positions(SEQUENCE.pose_parameters[frame], SEQUENCE.shape)
        pixels = SEQUENCE.cameras[view].project(points + self.error_mm[frame]) + self.shift
        pixels = pixels if is_unmirrored else (399, 0) + pixels * (-1, 1)
        fields = pixels, self.presence, is_unmirrored, np.zeros(21)
        return HandLandmarks(*(np.repeat([each], len(crops), 0) for each in fields))


def create_project(path):
    source = SEQUENCE.make_source("take")
    views = tuple(
        replace(view, read_image=lambda frame, index=index: render_color(frame, index))
        for index, view in enumerate(source.views)
    )
    project = Project.create(path)
    project.add_recording(replace(source, views=views, hand="right"))
    labeltool.set_color_alignment(project, "aligned")
    return project


@pytest.fixture(scope="module")
def depth_only_path(tmp_path_factory):
    """A project with color images, propagated while the models were unavailable."""
    project = create_project(tmp_path_factory.mktemp("color") / "project")
    labeltool.propagate(project)
    return project.path


@pytest.fixture
def project(depth_only_path, tmp_path):
    return Project.open(shutil.copytree(depth_only_path, tmp_path / "project"))


@pytest.fixture
def landmarker(monkeypatch):
    simulated = SimulatedLandmarker()
    for module in (landmark_step, color_agreement):
        monkeypatch.setattr(module, "load_hand_landmarker", lambda: simulated)
    return simulated


def make_estimator(project):
    context = pipeline.Context(project)
    all_inputs = pipeline.update_detections(context)
    pipeline.update_landmarks(context, all_inputs)
    return pipeline.make_estimators(context, all_inputs)[0]


def measure_error(joints):
    return np.linalg.norm(joints - SEQUENCE.joints, axis=-1).mean()


def test_landmarks_are_cached_and_follow_the_color_alignment(project, landmarker):
    track, depth_only = project.recordings["take"].tracks[0], np.array(load_poses(project, "take").joints)
    assert load_landmarks(project, track) is None
    labeltool.propagate(project)
    version, joints = LANDMARKS.get_version(project, track), load_poses(project, track).joints
    assert load_landmarks(project, track).arrays.is_found.all() and not np.array_equal(joints, depth_only)
    assert measure_error(joints) < measure_error(depth_only) + 0.1
    assert not list(project.labels.list_summaries())

    landmarker.crop_count = 0
    estimator = pickle.loads(pickle.dumps(make_estimator(project)))
    assert estimator.landmarks and not landmarker.crop_count
    assert LANDMARKS.get_version(project, track) == version

    labeltool.set_color_alignment(project, "unaligned")
    assert are_poses_stale(project, track) and make_estimator(project).landmarks is None


def test_detections_follow_the_color_alignment_and_new_models(project, monkeypatch):
    track = project.recordings["take"].tracks[0]
    assert invalidation.has_current_detections(project, track) and not are_poses_stale(project, track)
    with monkeypatch.context() as patch:
        patch.setattr(invalidation, "are_models_installed", lambda: True)
        assert not invalidation.has_current_detections(project, track)
    labeltool.set_color_alignment(project, "unaligned")
    assert not invalidation.has_current_detections(project, track) and are_poses_stale(project, track)


def test_wrong_registration_is_removed(project, landmarker):
    landmarker.shift = (25, -10)
    estimator = make_estimator(project)
    np.testing.assert_allclose(estimator.landmarks.corrections.offsets, [landmarker.shift] * 2, atol=4)


@pytest.mark.parametrize("fault", ["no hand", "wrong fingers"])
def test_unusable_landmarks_give_no_evidence(project, landmarker, fault):
    landmarker.presence = float(fault != "no hand")
    landmarker.error_mm = np.random.default_rng(0).normal(0, 25, landmarker.error_mm.shape)
    assert make_estimator(project).landmarks is None
    assert load_landmarks(project, project.recordings["take"].tracks[0]) is not None


def test_labels_give_the_landmarks_their_definition_and_weight(project, landmarker):
    """The depth's estimates are made poor, so that only the landmarks can give an accurate pose."""
    landmarker.error_mm[:, 8] = (
        9 * LANDMARK_MARKERS.compute_axes(SEQUENCE.pose_parameters, SEQUENCE.shape)[:, 8, :, 1]
    )
    simulate_labels(project, "take", SEQUENCE.joints, FRAMES[::2].tolist())
    estimator = make_estimator(project)
    estimate = estimator.release_labels(estimator.fit_initial(FRAMES))
    refiner = make_refiner(estimator, FRAMES, TrainingHistory(), existing_estimate=estimate)
    assert refiner.color.local_offsets[8, 1] == pytest.approx(-7.5, abs=2.5)

    estimate.fits.pose_parameters[:, :3] += 15
    estimate.prediction.joints[:] += 15
    estimate.prediction.error[:] = 30
    labeled = FRAMES[::2]
    before, refiner = (
        refiner,
        choose_color_weight(refiner, estimate.take(labeled), estimator.get_unbiased_labels(labeled)),
    )
    assert refiner.color.crossover_error < before.color.crossover_error
    unlabeled = replace(
        refiner, residuals=None, keyframes=None, calibration=refiner.calibration._replace(error_factor=1)
    )
    with_color = unlabeled.refine(estimate)
    without_color = replace(unlabeled, estimator=replace(estimator, landmarks=None)).refine(estimate)
    assert measure_error(with_color.joints) < 5 < 20 < measure_error(without_color.joints)
    assert (
        measure_error(with_color.joints)
        < with_color.frame_error.mean()
        < without_color.frame_error.mean() - 5
    )


def test_color_confirms_a_wrong_calibration_but_not_noisy_depth(project, landmarker):
    (first, second), recording = SEQUENCE.cameras, project.recordings["take"]
    centers = np.array([camera.to_camera(CENTER_WEIGHTS @ SEQUENCE.joints) for camera in SEQUENCE.cameras])
    for error, expected_cameras in ((0, []), (14, ["cam1"])):
        cameras = first, replace(second, translation=np.add(second.translation, (0, error, 0)))
        analysis = SimpleNamespace(
            recording=recording.copy_with_rig(Rig.from_cameras(cameras)),
            alignment=Alignment(list(cameras), centers),
            stored_cameras=cameras,
            frame_indices=FRAMES,
            handedness="right",
        )
        distances = color_agreement.measure_color_distances(analysis, 0)
        assert distances[1] == pytest.approx(error, abs=1)
        findings = diagnose_color(recording, np.array([0, 17]), distances)
        assert [finding.camera_name for finding in findings] == expected_cameras


def test_audit_repeats_the_rig_check_and_covers_every_track(project):
    recording, context = project.recordings["take"], pipeline.Context(project)
    rows = [
        {"offset_mm": [0, 0, 0], "miscalibrated": False},
        {"offset_mm": [0, 17, 0], "miscalibrated": False},
    ]
    pipeline.save_rig_report(context, recording, {"cameras": rows})
    simulate_labels(project, "take", SEQUENCE.joints, [3, 6])
    track, joints = add_track(recording, "left"), project.labels.get("take", 3, "simulated").joints
    project.labels.put([Label("take", 3, "bob", joints, track=track.id)])
    estimators = pipeline.make_estimators(context, load_track_inputs(context, recording.tracks))
    result, _ = _audit_project(project, estimators)
    assert sorted(np.linalg.norm(row["offset_mm"]) for row in result["cameras"]) == [0, 17]
    assert not any(row["miscalibrated"] for row in result["cameras"])
    assert {(row["annotator"], row["track"], row["track_id"]) for row in result["frames"]} == {
        ("simulated", "right", 0),
        ("bob", "left", track.id),
    }


def test_mediapipe_peer_triangulates_or_looks_up_the_depth(project, landmarker):
    assert measure_error(mediapipe_hands.estimate_poses(landmarker, project.recordings["take"])) < 4
    labeltool.set_color_alignment(project, "unaligned", camera="cam1")
    assert 4 < measure_error(mediapipe_hands.estimate_poses(landmarker, project.recordings["take"])) < 15
