from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from labeltool_datasets.skeleton import HAND21, SKELETONS
from labeltool_model.fitting.gauss_newton import apply_step
from labeltool_model.fitting.jacobians import fill_pose_jacobian, fill_shape_jacobian
from labeltool_model.hand import anatomy
from labeltool_model.hand.anatomy import POSE_ANGLES
from labeltool_model.hand.collision import compute_max_penetration
from labeltool_model.hand.keypoint_markers import compute_surface_offsets, find_marker, make_default_markers
from labeltool_model.hand.kinematics import compute_bone_transforms, compute_joints, compute_spheres
from labeltool_model.hand.kinematics_torch import (
    GAUSSIAN_BLEND_WEIGHTS,
    PoseTensors,
    compute_forward_kinematics,
)
from labeltool_model.hand.pose_prior import sample_angles
from labeltool_model.hand.render import rasterize_capsules
from labeltool_model.hand.shape import SHAPE_DIM, Shape, sample_shape

SEEDS = st.integers(0, 2**32 - 1)


def sample_pose(rng):
    return np.r_[rng.normal(0, 200, 3), Rotation.random(rng=rng).as_rotvec(), sample_angles(rng, 1)[0]]


@given(SEEDS, st.booleans())
def test_compute_joints_any_pose_preserves_bone_lengths(seed, is_left):
    rng = np.random.default_rng(seed)
    shape = sample_shape(rng, is_left)
    joints = compute_joints(sample_pose(rng), shape)
    lengths = np.linalg.norm(joints[1:] - joints[anatomy.PARENT[1:21]], axis=1)
    np.testing.assert_allclose(lengths, np.linalg.norm(shape.geometry.origins[1:21], axis=1))


def test_hand_frame_right_hand_has_thumb_at_negative_x_and_flexes_toward_negative_z():
    pose = np.zeros(anatomy.POSE_DIM)
    assert compute_joints(pose, Shape())[4, 0] < 0 < compute_joints(pose, Shape(is_left=True))[4, 0]
    pose[POSE_ANGLES][list(anatomy.ANGLE_BONE).index(anatomy.INDEX)] = np.pi / 2
    assert compute_joints(pose, Shape())[8, 2] == pytest.approx(-88, abs=1)


@given(SEEDS, st.booleans())
def test_torch_kinematics_any_pose_equals_numba_kinematics(seed, is_left):
    rng = np.random.default_rng(seed)
    shape, poses = sample_shape(rng, is_left), sample_pose(rng)[None]
    hand = compute_forward_kinematics(PoseTensors.from_parameters(poses, shape), shape)
    np.testing.assert_allclose(hand.origins[:, :21], compute_joints(poses, shape), atol=0.01)
    np.testing.assert_allclose(
        hand.gaussians, GAUSSIAN_BLEND_WEIGHTS @ compute_spheres(poses, shape), atol=0.01
    )


@given(SEEDS, st.booleans())
def test_jacobian_small_pose_and_shape_step_equals_finite_differences(seed, is_left):
    rng = np.random.default_rng(seed)
    shape, pose = Shape(is_left), sample_pose(rng)
    step = rng.normal(0, 1e-6, anatomy.POSE_DIM + SHAPE_DIM)
    step[anatomy.POSE_DIM : anatomy.POSE_DIM + 6] = 0
    origins, rotations, axes = compute_bone_transforms(pose, shape.geometry)
    spheres, jacobian = compute_spheres(pose, shape), np.zeros((4 * anatomy.SPHERE_COUNT, len(step)))
    fill_pose_jacobian(spheres, anatomy.SPHERE_BONE, origins, axes, jacobian)
    fill_shape_jacobian(
        spheres, anatomy.SPHERE_BONE, origins, rotations, shape.geometry.mirror, jacobian, anatomy.POSE_DIM
    )
    apply_step(pose, step[: anatomy.POSE_DIM])
    stepped_spheres = compute_spheres(pose, Shape(is_left, step[anatomy.POSE_DIM :]))
    np.testing.assert_allclose((stepped_spheres - spheres).ravel(), jacobian @ step, atol=1e-7)


def compute_mean_hand_spheres(angles):
    """Return the mean hand's spheres for `angles` (N, ANGLE_COUNT), without translation or rotation."""
    poses = np.zeros((len(angles), anatomy.POSE_DIM))
    poses[:, POSE_ANGLES] = angles
    return compute_spheres(poses, Shape())


def measure_finger_penetration(spheres):
    """Return (N,) the maximum penetration in mm between different digits' two distal segments.

    It compares densely sampled spheres, independently of `collision` and of COLLISION_PAIRS.
    """
    t = np.linspace(0, 1, 25)[:, None]
    digits = []
    for first_capsule in range(0, anatomy.DIGIT_CAPSULE_COUNT, 3):
        endpoints = spheres[:, anatomy.CAPSULES[first_capsule + 1 : first_capsule + 3]]
        samples = (1 - t) * endpoints[:, :, :1] + t * endpoints[:, :, 1:]
        digits.append(samples.reshape(len(spheres), -1, 4))
    depths = []
    for first, second in combinations(digits, 2):
        distances = np.linalg.norm(first[:, :, None, :3] - second[:, None, :, :3], axis=-1)
        depths.append((first[:, :, None, 3] + second[:, None, :, 3] - distances).max((1, 2)))
    return np.max(depths, 0)


def test_sample_angles_covers_the_range_within_joint_limits():
    angles = sample_angles(np.random.default_rng(0), 200)
    assert ((angles >= anatomy.MIN_ANGLES) & (angles <= anatomy.MAX_ANGLES)).all()
    assert (np.ptp(angles, 0) > 0.4 * (anatomy.MAX_ANGLES - anatomy.MIN_ANGLES)).all()


def test_sample_angles_fingers_do_not_intersect():
    spheres = compute_mean_hand_spheres(sample_angles(np.random.default_rng(0), 200))
    assert max(map(compute_max_penetration, spheres)) < 6
    # `collision` ignores the capsules' taper when it finds the closest points, so it is slightly lower.
    assert measure_finger_penetration(spheres).max() < 6.5


def test_max_penetration_uniform_angles_detects_intersecting_fingers():
    angles = np.random.default_rng(0).uniform(
        anatomy.MIN_ANGLES, anatomy.MAX_ANGLES, (100, anatomy.ANGLE_COUNT)
    )
    spheres = compute_mean_hand_spheres(angles)
    expected = measure_finger_penetration(spheres)
    assert (expected > 10).any()
    assert (np.array([compute_max_penetration(hand) for hand in spheres]) > expected - 0.5).all()


def test_rasterize_capsules_single_capsule_has_expected_depth_and_width():
    depth = np.full((41, 81), np.inf, np.float32)
    rasterize_capsules(
        depth,
        (500.0, 500.0, 40.0, 20.0),
        np.array([[-20, 0, 500, 10.0], [20, 0, 500, 10]]),
        np.array([[0, 1]]),
    )
    np.testing.assert_allclose(depth[20, 22:59], 490, atol=0.2)
    assert np.isfinite(depth[:, 40]).sum() in (19, 20, 21)


@pytest.mark.parametrize("skeleton", SKELETONS.values(), ids=SKELETONS)
def test_default_markers_any_skeleton_lie_at_its_anchors(skeleton):
    rest_pose = np.zeros(anatomy.POSE_DIM)
    expected = skeleton.anchors @ compute_joints(rest_pose, Shape())
    np.testing.assert_allclose(
        make_default_markers(skeleton).compute_positions(rest_pose, Shape()), expected, atol=1e-9
    )


@pytest.mark.parametrize("skeleton", SKELETONS.values(), ids=SKELETONS)
def test_surface_offsets_any_skeleton_are_within_the_hand_thickness(skeleton):
    offsets = compute_surface_offsets(skeleton)
    assert ((offsets > 2) & (offsets < 22)).all()


def test_find_marker_exact_positions_recovers_the_marker():
    rng = np.random.default_rng(1)
    poses = np.array([sample_pose(rng) for _ in range(8)])
    nail = make_default_markers(HAND21)._replace(
        bones=np.array([11]), local_positions=np.array([[0, 14, 7.0]])
    )
    bone, local_position = find_marker(poses, Shape(), nail.compute_positions(poses, Shape())[:, 0])
    assert bone in (11, 12)  # The tip has no angle of its own, so both bones are equivalent.
    estimated = nail._replace(bones=np.array([bone]), local_positions=local_position[None])
    np.testing.assert_allclose(
        estimated.compute_positions(poses, Shape()), nail.compute_positions(poses, Shape()), atol=1e-6
    )
