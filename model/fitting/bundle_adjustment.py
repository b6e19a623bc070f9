"""Joint estimation of each subject's shape, the project's keypoint definition and each annotator's offset.

Each frame's pose is eliminated from the normal equations, and then each subject's shape and depth bias. The
remaining system couples only the markers and the offsets. These are separately identifiable, because markers
rotate with the hand and offsets do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil

import numpy as np

from labeltool_model.fitting import gauss_newton
from labeltool_model.fitting.annotator_prior import build_bias_covariances, estimate_bias_posterior
from labeltool_model.fitting.energy import evaluate_energy, linearize_energy
from labeltool_model.fitting.energy_terms import unpack_scan
from labeltool_model.fitting.frame_batch import FrameBatch
from labeltool_model.fitting.label_model import KeypointDefinition, LabelArrays
from labeltool_model.fitting.schur import back_substitute, eliminate_pose, eliminate_variables
from labeltool_model.fitting.types import SURFACE_DISTANCE, FitResults, HandArrays, Subject, Targets
from labeltool_model.fitting.view_residuals import MISCALIBRATION_THRESHOLD_MM, compute_median_shifts
from labeltool_model.hand.anatomy import POSE_DIM, SPHERE_COUNT
from labeltool_model.hand.keypoint_markers import Markers, find_marker
from labeltool_model.hand.kinematics import compute_bone_transforms
from labeltool_model.hand.shape import SHAPE_DIM, Shape, compute_shape_precision
from labeltool_model.jit import kernel
from labeltool_model.parallel import map_parallel
from labeltool_model.point_cloud import PointClouds

INDEPENDENT_FRAMES = 60
"""The maximum effective frame count for a shape, because model errors are correlated across frames."""
NETWORK_WEIGHT = 0.2
"""The weight of the predictions. They are biased toward the mean hand, so they only regularize the poses."""
_SINGLE_VIEW_BIAS_STD_MM = 10.0
_SUBJECT_DIM = SHAPE_DIM + 3
"""The number of variables per subject: its shape and its depth bias."""
_FRAMES_PER_TASK = 24
_REFIT_SCHEDULE = np.array([[2, *gauss_newton.FINAL_STAGE]], float)


@dataclass
class SubjectBatch:
    """Frames of one subject. `run_bundle_adjustment` replaces `subject` and `fits`."""

    subject: Subject
    clouds: PointClouds
    prediction_targets: Targets
    """The network's predictions of the model joints."""
    labels: LabelArrays
    fits: FitResults
    color_targets: Sequence[Targets] = ()

    def make_frame_batch(self, definition: KeypointDefinition) -> FrameBatch:
        """Return the frames with the predictions and the labels, under `definition`, as targets."""
        prediction_targets = self.prediction_targets.scale_information(NETWORK_WEIGHT)
        label_targets = definition.make_targets(definition.remove_offsets(self.labels, self.subject))
        targets = Targets.concatenate(prediction_targets, *self.color_targets, label_targets)
        return FrameBatch(self.subject, self.clouds, targets)


def make_initial_definition(default_markers: Markers) -> KeypointDefinition:
    """Return the keypoint definition of a project without labels: `default_markers` and prior variances."""
    covariance = np.sum(build_bias_covariances(default_markers, 0), 0)
    return KeypointDefinition(default_markers, np.diag(covariance).reshape(-1, 3).sum(1))


def run_bundle_adjustment(
    batches: Sequence[SubjectBatch],
    definition: KeypointDefinition,
    prior: KeypointDefinition,
    iteration_count: int,
) -> KeypointDefinition:
    """Optimize `batches` in place, starting from `definition`, and return the optimized definition.

    `prior` is the keypoint definition that would apply without the labels in `batches`.
    """
    definition = _initialize_unknown_markers(batches, definition)
    annotators = sorted({name for batch in batches for name in batch.labels.annotators if name})
    # A definition that was inherited from other labels has a smaller variance than the default one.
    marker_scales = np.sqrt(prior.variance / make_initial_definition(prior.markers).variance)
    scales = np.r_[np.repeat(marker_scales, 3), np.ones(3 * len(annotators))]
    components = [
        component * np.outer(scales, scales)
        for component in build_bias_covariances(prior.markers, len(annotators))
    ]
    for _ in range(iteration_count):
        displacements = np.nan_to_num(definition.markers.local_positions - prior.markers.local_positions)
        offsets = np.reshape([definition.offsets.get(name, np.zeros(3)) for name in annotators], -1)
        parameters = np.r_[displacements.ravel(), offsets]
        system = np.zeros((len(parameters), len(parameters) + 1))
        couplings = []
        for batch in batches:
            # Raise ValueError on NaN, which would otherwise propagate to the stored parameters.
            subject_system = np.asarray_chkfinite(_build_subject_system(batch, definition, annotators))
            reduced_system, coupling = eliminate_variables(subject_system, _SUBJECT_DIM)
            system += reduced_system
            couplings.append(coupling)
        hessian, gradient = system[:, :-1], system[:, -1]
        mean, covariance = estimate_bias_posterior(components, hessian, hessian @ parameters - gradient)
        step = mean - parameters
        definition = _update_definition(definition, annotators, step, covariance)
        for batch, coupling in zip(batches, couplings, strict=True):
            batch.subject = _update_subject(batch, back_substitute(coupling, step))
            batch.fits = batch.make_frame_batch(definition).fit(batch.fits.pose_parameters, _REFIT_SCHEDULE)
        definition = replace(definition, noise=_estimate_label_noise(batches, definition))
    return definition


def _update_subject(batch: SubjectBatch, step: np.ndarray) -> Subject:
    """Return the subject of `batch` after `step` (_SUBJECT_DIM,), with its noise reestimated."""
    subject = batch.subject
    shape = Shape(subject.shape.is_left, subject.shape.deformation + step[:SHAPE_DIM])
    noise = max(1.48 * float(np.median(batch.fits.depth_statistics[:, SURFACE_DISTANCE])), 1.0)
    return replace(subject, shape=shape, noise=noise, bias=subject.bias + step[SHAPE_DIM:])


def _update_definition(
    definition: KeypointDefinition, annotators: Sequence[str], step: np.ndarray, covariance: np.ndarray
) -> KeypointDefinition:
    """Return `definition` after `step`, with the posterior `covariance`, both over markers and offsets."""
    marker_dim = 3 * len(definition.markers.bones)
    local_positions = definition.markers.local_positions + step[:marker_dim].reshape(-1, 3)
    slices = {name: slice(marker_dim + 3 * k, marker_dim + 3 * k + 3) for k, name in enumerate(annotators)}
    return KeypointDefinition(
        definition.markers._replace(local_positions=local_positions),
        np.diag(covariance)[:marker_dim].reshape(-1, 3).sum(1),
        definition.noise,
        {name: definition.offsets.get(name, 0) + step[indices] for name, indices in slices.items()},
        {name: covariance[indices, indices] for name, indices in slices.items()},
    )


def _compute_depth_bias_covariance(batch: SubjectBatch) -> np.ndarray:
    """Return the prior covariance (3, 3) of `batch.subject.bias` in mm².

    It grows with the depth noise. A miscalibrated camera also displaces the fitted hand, by up to the
    disagreement between the views. A single view cannot be checked against another, so its prior is wide and
    the labels determine the bias.
    """
    shifts = compute_median_shifts(batch.subject, batch.clouds, batch.fits.pose_parameters).values()
    disagreement = max((a - b for a, b in combinations(shifts, 2)), key=np.linalg.norm, default=np.zeros(3))
    is_miscalibrated = disagreement @ disagreement > MISCALIBRATION_THRESHOLD_MM**2
    std = batch.subject.bias_std + _SINGLE_VIEW_BIAS_STD_MM * (len(shifts) < 2)
    return np.asarray(std**2 * np.eye(3) + np.outer(disagreement, disagreement) * is_miscalibrated)


def _initialize_unknown_markers(
    batches: Sequence[SubjectBatch], definition: KeypointDefinition
) -> KeypointDefinition:
    """Return `definition` with each NaN marker estimated from the batch that has the most labels of it."""
    bones, local_positions = definition.markers.bones.copy(), definition.markers.local_positions.copy()
    for joint in np.flatnonzero(np.isnan(local_positions[:, 0])):
        positions = [batch.labels.constrained_positions[:, joint] for batch in batches]
        index = int(np.argmax([np.isfinite(batch_positions).sum() for batch_positions in positions]))
        batch, is_labeled = batches[index], np.isfinite(positions[index][:, 0])
        if is_labeled.any():
            bones[joint], local_positions[joint] = find_marker(
                batch.fits.pose_parameters[is_labeled], batch.subject.shape, positions[index][is_labeled]
            )
    return replace(definition, markers=Markers(bones, local_positions))


def _estimate_label_noise(batches: Sequence[SubjectBatch], definition: KeypointDefinition) -> float:
    """Return the labels' standard deviation per axis in mm, or `definition.noise` if none is usable."""
    batch_residuals = []
    for batch in batches:
        keypoints = definition.markers.compute_positions(batch.fits.pose_parameters, batch.subject.shape)
        residuals = definition.remove_offsets(batch.labels, batch.subject).compute_residuals(keypoints)
        weights = np.trace(batch.labels.information, axis1=-2, axis2=-1) / 3
        batch_residuals.append(residuals[np.isfinite(residuals) & (weights > 0.5)])
    residuals = np.concatenate(batch_residuals)
    if not len(residuals):
        return definition.noise
    # Up to half of the labels may be outliers, so the inlier threshold is based on the lower quartile.
    inliers = residuals[residuals <= 4 * np.quantile(residuals, 0.25)]
    # The median norm of a 3D Gaussian is 1.54 standard deviations; the fit absorbs part of that.
    noise = (len(inliers) * np.median(inliers) / 1.45 + 20 * KeypointDefinition.noise) / (len(inliers) + 20)
    return max(float(noise), 1.0)


def _build_subject_system(
    batch: SubjectBatch, definition: KeypointDefinition, annotators: Sequence[str]
) -> np.ndarray:
    """Return the system of `batch` over shape, depth bias, markers and offsets, with the poses eliminated."""
    frames = batch.make_frame_batch(definition)
    hand, poses = frames.subject.arrays, batch.fits.pose_parameters
    shared_dim = _SUBJECT_DIM + 3 * len(definition.markers.bones)
    total_dim = shared_dim + 3 * len(annotators)

    def sum_frame_systems(rows: np.ndarray) -> np.ndarray:
        total = np.zeros((total_dim, total_dim + 1))
        for row in rows:
            hessian, gradient = _linearize_frame(
                hand, frames.clouds, frames.targets, row, poses[row], batch.labels.is_accepted[row]
            )
            frame_system = eliminate_pose(np.c_[hessian, gradient])
            total[:shared_dim, :shared_dim] += frame_system[:shared_dim, :shared_dim]
            total[:shared_dim, -1] += frame_system[:shared_dim, -1]
            # The last three variables of a frame's system are the offset of that frame's annotator.
            if annotator := batch.labels.annotators[row]:
                start = shared_dim + 3 * annotators.index(annotator)
                offset = slice(start, start + 3)
                total[offset, :shared_dim] += frame_system[shared_dim:, :shared_dim]
                total[:shared_dim, offset] += frame_system[:shared_dim, shared_dim:-1]
                total[offset, offset] += frame_system[shared_dim:, shared_dim:-1]
                total[offset, -1] += frame_system[shared_dim:, -1]
        return total

    chunks = np.array_split(np.arange(len(poses)), ceil(len(poses) / _FRAMES_PER_TASK))
    system = np.sum(list(map_parallel(sum_frame_systems, chunks)), 0)
    prior_weight = max(len(poses) / (INDEPENDENT_FRAMES * batch.subject.depth_weight), 1)
    shape_precision = compute_shape_precision() * prior_weight
    system[:SHAPE_DIM, :SHAPE_DIM] += shape_precision
    system[:SHAPE_DIM, -1] += shape_precision @ batch.subject.shape.deformation
    bias_precision = np.linalg.inv(_compute_depth_bias_covariance(batch))
    system[SHAPE_DIM:_SUBJECT_DIM, SHAPE_DIM:_SUBJECT_DIM] += bias_precision
    system[SHAPE_DIM:_SUBJECT_DIM, -1] += bias_precision @ batch.subject.bias
    return np.asarray(system)


@kernel
def _linearize_frame(
    hand: HandArrays,
    clouds: PointClouds,
    targets: Targets,
    row: int,
    pose: np.ndarray,
    is_accepted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Hessian and gradient of `row` over pose, shape, depth bias, markers and annotator offset."""
    _, blocks, sites = evaluate_energy(
        hand, unpack_scan(clouds, row), targets, row, pose, gauss_newton.FINAL_STAGE, np.zeros(4)
    )
    rotations = compute_bone_transforms(pose, hand.geometry)[1]
    keypoint_count = len(is_accepted)
    bias_column = POSE_DIM + SHAPE_DIM
    marker_column = POSE_DIM + _SUBJECT_DIM
    offset_column = marker_column + 3 * keypoint_count
    jacobian = np.zeros((4 * len(sites), offset_column + 3))
    for keypoint in range(keypoint_count):
        site = len(sites) - keypoint_count + keypoint  # The labels are the last targets.
        bone = targets.markers.bones[site - SPHERE_COUNT]
        for i in range(3):
            jacobian[4 * site + i, bias_column + i] = 1
            jacobian[4 * site + i, offset_column + i] = 0 if is_accepted[keypoint] else 1
            for k in range(3):
                jacobian[4 * site + i, marker_column + 3 * keypoint + k] = rotations[bone, i, k]
    return linearize_energy(hand, targets, pose, blocks, sites, jacobian)
