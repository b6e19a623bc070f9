"""Minimal versions of the public data sets, built from their documentation."""

import pickle
import struct

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.io import savemat

from labeltool.io import open_sources
from labeltool_datasets.errors import InputError

ROTATION_90_DEGREES = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])


def make_joints(joint_count, *leading_shape):
    return np.random.default_rng(0).normal([10, 20, 600], 30, (*leading_shape, joint_count, 3)).round(2)


def format_label_line(name, values):
    return " ".join([name, *map(str, values.ravel())]).strip() + " \r\r\n"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def test_dexycb_from_root_subject_or_sequence_reads_rig_and_labels(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    joints, sequence = make_joints(21), tmp_path / "subject/take"
    poses = {
        "007": np.column_stack([ROTATION_90_DEGREES, [0.1, 0, 0]]),
        "8": np.eye(4)[:3],
        "apriltag": np.zeros(12),
    }
    extrinsics = {serial: tuple(pose.ravel().tolist()) for serial, pose in poses.items()}
    write_file(tmp_path / "calibration/extrinsics_1/extrinsics.yml", yaml.dump({"extrinsics": extrinsics}))
    write_file(sequence / "meta.yml", "serials: ['007', '8']\nextrinsics: '1'\nmano_sides: [left]")
    for serial in ("007", "8"):
        intrinsics = "color: {fx: 200, fy: 201, ppx: 31, ppy: 23}\ndepth: {fx: 9, fy: 9, ppx: 9, ppy: 9}"
        write_file(tmp_path / f"calibration/intrinsics/{serial}_640x480.yml", intrinsics)
    for frame, stored in enumerate([np.full((21, 3), -1.0), joints / 1000]):
        save_image(sequence / f"007/aligned_depth_to_color_{frame:06d}.png", 500 + frame)
        save_image(sequence / f"8/aligned_depth_to_color_{frame:06d}.npy", np.full((48, 64), 700, np.float32))
        save_image(sequence / f"007/color_{frame:06d}.jpg", np.zeros((48, 64, 3), np.uint8))
        save_image(sequence / f"8/color_{frame:06d}.jpg", np.zeros((18, 32, 3), np.uint8))
        np.savez(sequence / f"007/labels_{frame:06d}.npz", joint_3d=stored[None])
    assert [bool(view.color_camera) for view in open_single_source(sequence).views] == [True, False]
    for path in (tmp_path, sequence.parent, sequence):
        source = open_single_source(path)
        assert (source.name, source.hand, read_sample_depths(source)) == (
            "subject/take",
            "left",
            [[500, 501], [700, 700]],
        )
    assert source.views[0].camera.fy == 201
    assert np.isnan(source.labels[0]).all()
    assert_allclose(source.labels[1], joints @ ROTATION_90_DEGREES.T + [100, 0, 0])

    write_file(sequence / "meta.yml", "serials: ['007', '8']\nextrinsics: '1'\nmano_sides: [right, left]")
    with pytest.raises(InputError, match=r"labels_000001.npz has 1 hands.*mano_sides"):
        open_single_source(sequence)
    np.savez(sequence / "007/labels_000001.npz", joint_3d=[np.full((21, 3), -1.0), joints / 1000])
    two_hands = open_single_source(sequence)
    assert (two_hands.hand, two_hands.labels, two_hands.further_tracks[0].hand) == ("right", None, "left")
    assert_allclose(two_hands.further_tracks[0].labels, source.labels)


def test_nyu_with_moved_camera_estimates_poses_per_segment(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    first = make_joints(36, 4)
    views = np.array(
        [first, first @ ROTATION_90_DEGREES.T + [5, 6, 7], first + np.array([0, 0, 40, 40])[:, None, None]]
    )
    for view in (1, 2, 3):
        for frame in (1, 2, 3, 4):
            save_image(
                tmp_path / f"test/depth_{view}_{frame:07d}.png",
                np.full((480, 640, 3), (0, 3, frame), np.uint8),
            )
    savemat(tmp_path / "test/joint_data.mat", {"joint_xyz": views * [1, -1, 1]})
    source = open_single_source(tmp_path)
    assert (source.name, source.skeleton.name, read_sample_depths(source)) == (
        "test",
        "nyu",
        [[769, 770, 771, 772]] * 3,
    )
    assert_allclose(source.labels[:, [0, 1, 13]], first[:, [0, 3, 32]])
    assert_allclose(source.views[1].camera.to_camera(first), views[1])
    for frame in range(4):
        assert_allclose(source.rig.get_cameras(frame)[2].to_camera(first[frame]), views[2, frame])
    assert source.rig.segment_starts == (0, 2) and "moved at frame 2" in source.notes[0]


def test_icvl_masks_background_and_unprojects_labels(tmp_path, save_image, read_sample_depths):
    image, uvd = np.full((240, 320), 400, np.uint16), np.tile([160 + 24.099, 120, 400], (16, 1))
    image[0, 0] = 32001
    for sequence in ("test_seq_1", "test_seq_2"):
        save_image(tmp_path / f"Testing/Depth/{sequence}/image_0000.png", image)
        write_file(tmp_path / f"Testing/{sequence}.txt", format_label_line(f"{sequence}/image_0000.png", uvd))
    first, second = open_sources(tmp_path)
    assert (second.name, first.skeleton.name) == ("Testing/Depth/test_seq_2", "icvl")
    assert (read_sample_depths(first), first.views[0].read(0)[0, 0]) == ([[400]], 0)
    assert_allclose(first.labels[0, 3], [40, 0, 400])


def test_msra_restores_crop_and_flips_axes(tmp_path, open_single_source):
    joints = make_joints(21)
    crop = np.array([[300.5, 0, 302], [303, 304, 305]], "<f4")
    write_file(
        tmp_path / "P0/5/000000_depth.bin", struct.pack("<6i", 320, 240, 10, 20, 13, 22) + crop.tobytes()
    )
    write_file(tmp_path / "P0/5/joint.txt", "1\n" + format_label_line("", joints * [1, -1, -1]))
    source = open_single_source(tmp_path)
    depth = source.views[0].read(0) * source.views[0].depth_scale
    assert (source.name, source.skeleton.joints[-1], depth.sum()) == ("P0/5", "thumb_tip", crop.sum())
    assert_allclose(depth[20:22, 10:13], crop)
    assert_allclose(source.labels[0], joints)


def test_hands17_matches_labels_by_filename(tmp_path, save_image, open_single_source):
    joints = make_joints(21)
    for number in (1, 2):
        save_image(tmp_path / f"training/images/image_D{number:08d}.png", np.full((480, 640), 600, np.uint16))
    write_file(
        tmp_path / "training/Training_Annotation.txt",
        format_label_line("image_D00000002.png", joints).replace(" ", "\t"),
    )
    source = open_single_source(tmp_path)
    assert (source.skeleton.joints[2], source.views[0].camera.cx) == ("index_mcp", 315.944855)
    assert_allclose(source.labels, [joints * np.nan, joints])


@pytest.fixture
def ho3d_root(tmp_path, save_image):
    camera_matrix = np.array([[200.0, 0, 31], [0, 200, 23], [0, 0, 1]])
    for camera, protocol in (("ABF10", 2), ("ABF11", 5)):
        for frame, stored in enumerate([None, make_joints(21), make_joints(21)[0]]):
            save_image(
                tmp_path / f"train/{camera}/depth/{frame:04d}.png",
                np.full((48, 64, 3), (160, 15, 0), np.uint8),
            )
            meta = {
                "camMat": np.asfortranarray(camera_matrix),
                "handJoints3D": None,
                "id": np.int64(3),
                "empty": np.zeros(0),
            }
            meta |= {"camMat": None} if stored is None else {"handJoints3D": stored * [0.001, -0.001, -0.001]}
            write_file(tmp_path / f"train/{camera}/meta/{frame:04d}.pkl", pickle.dumps(meta, protocol))
    calibration = tmp_path / "calibration/ABF1/calibration"
    write_file(calibration / "cam_orders.txt", "1.0\n0.0\n")
    np.savetxt(calibration / "trans_0.txt", np.eye(4) + np.eye(4, k=3) * 0.3)
    np.savetxt(calibration / "trans_1.txt", np.eye(4))
    return tmp_path


def test_ho3d_groups_calibrated_cameras_and_reorders_joints(
    ho3d_root, open_single_source, read_sample_depths
):
    source = open_single_source(ho3d_root)
    assert (source.name, read_sample_depths(source)) == ("train/ABF1", [[499.95] * 3] * 2)
    assert [(*view.camera.center, view.camera.cx) for view in source.views] == [
        (0, 0, 0, 31),
        (300, 0, 0, 31),
    ]
    assert_allclose(source.labels[1, [0, 1, 5, 8, 20]], make_joints(21)[[0, 13, 1, 17, 20]])
    assert np.isfinite(source.labels[..., 0]).sum(axis=1).tolist() == [0, 21, 1]


def test_h2o3d_imports_both_hands_without_invalid_joints(ho3d_root, open_single_source):
    expected = open_single_source(ho3d_root).labels
    for path in ho3d_root.rglob("*.pkl"):
        fields = pickle.loads(path.read_bytes())
        joints = fields.pop("handJoints3D", None)
        fields |= {"rightHandJoints3D": joints, "leftHandJoints3D": None if joints is None else 2 * joints}
        path.write_bytes(pickle.dumps(fields | {"jointValidLeft": np.arange(21) != 13}, 2))
    source = open_single_source(ho3d_root)
    assert_allclose(source.labels, expected)
    ((hand, labels),) = source.further_tracks
    expected[:, 1] = np.nan
    assert (source.hand, hand) == ("right", "left")
    assert_allclose(labels, 2 * expected)


def test_ho3d_with_code_in_pickle_does_not_execute_it(ho3d_root, open_single_source):
    write_file(ho3d_root / "train/ABF10/meta/0001.pkl", f"cos\nmkdir\n(V{ho3d_root / 'made'}\ntR.")
    with pytest.raises(InputError, match=r"would run os\.mkdir"):
        open_single_source(ho3d_root)
    assert not (ho3d_root / "made").exists()


def test_mvhands_masks_invalid_depth_and_uses_builtin_calibration(
    tmp_path, save_image, open_single_source, read_sample_depths
):
    def get_filename(camera, kind, frame):
        return f"Gener8_20161003/A03/Cam_0005-1207-0034-{camera}/{kind}ImagesDistorted/{frame}.png"

    for camera in ("1221", "1819"):
        for frame, (depth, infrared) in enumerate([(500, 60), (500, 49), (901, 60)]):
            save_image(tmp_path / get_filename(camera, "Depth", frame), np.full((171, 224), depth, np.uint16))
            save_image(
                tmp_path / get_filename(camera, "Gray", frame), np.full((171, 224), infrared, np.uint16)
            )
    paths = [f"/media/disk/HandPose/IGT/{get_filename('1221', 'Depth', frame)}" for frame in range(3)]
    line_suffix = " Cam_0005-1207-0034-1221 0 0 500 Cam_0005-1207-0034-1819 0 0 500\n"
    write_file(
        tmp_path / "Gener8_20161003/all_valid_files.txt", paths[0] + line_suffix + paths[2] + line_suffix
    )
    write_file(
        tmp_path / "Annotation/Selection01/a.txt",
        format_label_line(paths[1], np.tile([109.897, 85.4924, 470], (24, 1))),
    )
    source = open_single_source(tmp_path)
    assert (source.name, read_sample_depths(source)) == ("Gener8_20161003/A03", [[500, 0, 0]] * 2)
    assert_allclose(source.labels[1, 0], [0, 0, 470], atol=1e-6)
    # The cameras are at the top corners of a screen, and point at the same position.
    second = source.views[1].camera
    assert np.linalg.norm(second.center) == pytest.approx(730, abs=10)
    assert np.abs(second.project(source.labels[1, 0]) - [111, 84]).max() < 20
