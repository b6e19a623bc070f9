"""The analytic gradients of the energy terms, against central finite differences.

The terms treat the closest point's parameter along a capsule as constant. That is exact only if the capsule's
two radii are equal, so the tests of single terms give all spheres the same radius.
"""

import numpy as np
import pytest

from labeltool_model.fitting import energy_terms
from labeltool_model.fitting.energy import FitStage, evaluate_energy, linearize_energy
from labeltool_model.fitting.gauss_newton import apply_step
from labeltool_model.fitting.jacobians import assemble_normal_equations
from labeltool_model.fitting.types import Subject, Targets
from labeltool_model.hand import anatomy
from labeltool_model.hand.anatomy import CAPSULES, POSE_ANGLES, POSE_DIM, POSE_ROTATION, POSE_TRANSLATION
from labeltool_model.hand.keypoint_markers import MODEL_JOINTS
from labeltool_model.hand.kinematics import compute_joints, compute_spheres
from labeltool_model.hand.shape import Shape
from labeltool_model.point_cloud import PointClouds

RADIUS_MM = 8.0
HAND = Subject().arrays


def compute_numerical_gradient(function, values, step_size):
    steps = step_size * np.eye(values.size).reshape(-1, *values.shape)
    differences = [function(values + step) - function(values - step) for step in steps]
    return np.reshape(differences, values.shape) / (2 * step_size)


def compute_sphere_gradients(add_term, spheres, step_size):
    """Return the analytic and the numerical gradient (S, 4) of `add_term(spheres, blocks)`."""
    blocks = np.zeros((len(CAPSULES), 8, 9))
    assert add_term(spheres, blocks) > 0
    _, half_gradient = assemble_normal_equations(blocks, np.eye(spheres.size))
    numerical = compute_numerical_gradient(lambda x: add_term(x, np.zeros_like(blocks)), spheres, step_size)
    return 2 * half_gradient.reshape(spheres.shape), numerical


def assert_gradients_close(analytic, numerical, tolerance):
    assert np.abs(analytic - numerical).max() < tolerance * np.abs(numerical).max()


def make_spheres(angles=0.0):
    """Return the spheres of a hand in front of a camera at the origin, all with radius RADIUS_MM."""
    pose = np.zeros(POSE_DIM)
    pose[POSE_TRANSLATION] = 0, -80, 600
    pose[POSE_ANGLES] = angles
    spheres = compute_spheres(pose, Shape())
    spheres[:, 3] = RADIUS_MM
    return spheres


def make_scan(points):
    clouds = PointClouds.empty(1, 1)
    clouds.put(0, points.mean(0), [points], np.random.default_rng(0))
    return energy_terms.unpack_scan(clouds, 0)


def sample_front_points(spheres, rng):
    """Return noisy points on the camera-facing surface of the digits' capsules."""
    endpoints = spheres[CAPSULES[: anatomy.DIGIT_CAPSULE_COUNT], :3]
    t = rng.uniform(0.2, 0.8, (20, len(endpoints), 1))
    centers = ((1 - t) * endpoints[:, 0] + t * endpoints[:, 1]).reshape(-1, 3)
    return centers - [0, 0, RADIUS_MM + 1] + rng.normal(0, 1.5, centers.shape)


def sample_back_points(spheres, rng):
    """Return points behind the tips of the four fingers, which the depth term matches to the silhouette."""
    tips = spheres[CAPSULES[5 : anatomy.DIGIT_CAPSULE_COUNT : 3, 1], :3]
    return (tips + rng.uniform([-3, 4, 6], [3, 8, 10], (20, *tips.shape))).reshape(-1, 3)


@pytest.mark.parametrize("sample_points", [sample_front_points, sample_back_points])
def test_depth_term_gradient_equals_finite_differences(sample_points):
    spheres = make_spheres()
    points = sample_points(spheres, np.random.default_rng(0))
    scan = make_scan(points)

    def add_term(spheres, blocks):
        return energy_terms.add_depth_term(scan, len(points), spheres, HAND, 3.5, blocks)[0]

    assert_gradients_close(*compute_sphere_gradients(add_term, spheres, 1e-3), tolerance=1e-4)


def test_free_space_term_gradient_approximates_finite_differences():
    spheres = make_spheres()
    points = sample_front_points(spheres, np.random.default_rng(0)) + np.array([9, 0, 15])
    scan = make_scan(points)

    def add_term(spheres, blocks):
        return energy_terms.add_free_space_term(scan, len(points), spheres, HAND, blocks)

    # The analytic gradient uses a small-angle approximation, and the energy is computed in float32.
    assert_gradients_close(*compute_sphere_gradients(add_term, spheres, 1e-2), tolerance=0.03)


def test_collision_term_position_gradient_equals_finite_differences():
    angles = np.random.default_rng(0).normal(0, 0.05, anatomy.ANGLE_COUNT)
    is_abduction = anatomy.ANGLE_AXIS[:, 2] != 0
    angles[is_abduction & (anatomy.ANGLE_BONE == anatomy.INDEX)] = -0.3
    angles[is_abduction & (anatomy.ANGLE_BONE == anatomy.MIDDLE)] = 0.3
    analytic, numerical = compute_sphere_gradients(
        energy_terms.add_collision_term, make_spheres(angles), 1e-4
    )
    assert_gradients_close(analytic[:, :3], numerical[:, :3], tolerance=1e-4)
    assert not analytic[:, 3].any()  # Collisions must not shrink the fingers.


@pytest.mark.parametrize("is_left", [False, True])
def test_linearize_energy_targets_prior_and_limits_equals_finite_differences(is_left):
    rng = np.random.default_rng(0)
    subject = Subject(Shape(is_left))
    pose = np.zeros(POSE_DIM)
    pose[POSE_ROTATION] = 0.4, -1.1, 0.7
    pose[POSE_ANGLES][-2:] = anatomy.MAX_ANGLES[-2] + 0.1, anatomy.MIN_ANGLES[-1] - 0.1
    joints = compute_joints(pose[None], subject.shape)
    factors = rng.normal(0, 0.2, (*joints.shape, 2))  # Rank two: each target is a ray.
    targets = Targets(
        MODEL_JOINTS, joints + rng.normal(0, 10, joints.shape), factors @ factors.swapaxes(-1, -2)
    )
    hand, scan = subject.arrays, energy_terms.unpack_scan(PointClouds.empty(1, 1), 0)

    def evaluate_step(step):
        stepped_pose = pose.copy()
        apply_step(stepped_pose, step)
        return evaluate_energy(hand, scan, targets, 0, stepped_pose, FitStage(0, 1.0), np.zeros(4))

    _, blocks, sites = evaluate_step(np.zeros(POSE_DIM))
    _, half_gradient = linearize_energy(hand, targets, pose, blocks, sites, np.zeros((sites.size, POSE_DIM)))
    numerical = compute_numerical_gradient(lambda step: evaluate_step(step)[0], np.zeros(POSE_DIM), 1e-5)
    np.testing.assert_allclose(2 * half_gradient, numerical, rtol=1e-4, atol=1e-5)
