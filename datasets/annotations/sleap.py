"""SLEAP's .slp, through sleap-io, with one video per view."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord, RecordSource, parse_image_size
from labeltool_datasets.annotations.pose_sequence import (
    JointSource,
    PoseSequence,
    ProjectedPose,
    group_by_recording,
    iterate_images,
)
from labeltool_datasets.errors import import_optional_dependency
from labeltool_datasets.limits import check_chunk_size

SUFFIX = ".slp"

_PROVENANCE_KEY = "labeltool_images"


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    return _read_records(path, matcher) if path.suffix.lower() == SUFFIX else None


def _read_records(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    sleap = import_optional_dependency("sleap_io", "sleap")
    with import_optional_dependency("h5py", "sleap").File(path) as file:
        # Embedded images are in HDF5 groups, which are not read.
        check_chunk_size(sum(getattr(table, "nbytes", 0) for table in file.values()), "its tables")
    labels = sleap.load_slp(str(path.absolute()), open_videos=False)
    skeletons = {id(instance.skeleton): instance.skeleton for frame in labels for instance in frame.instances}
    joints = matcher.match_joints(
        {name: path for skeleton in skeletons.values() for name in skeleton.node_names}
    )
    provenance_by_image = labels.provenance.get(_PROVENANCE_KEY, {})
    for labeled_frame in labels:
        # A package's video refers to the video that it was made from, which may be a crop of another.
        videos = [labeled_frame.video]
        while videos[-1].source_video is not None:
            videos.append(videos[-1].source_video)
        # sleap-io composes nested crops, so the first one is relative to the original.
        left, top, *_ = next((video.crop_rect for video in videos if video.is_cropped), (0, 0))
        metadata = videos[-1].backend_metadata
        _, height, width, *_ = metadata.get("source_shape") or metadata.get("shape") or (0, 0, 0)
        files, index = videos[-1].filename, int(labeled_frame.frame_idx)
        image, frame = (files[index], None) if isinstance(files, list) else (files, index)
        provenance = provenance_by_image.get(_get_image_key(image), {})
        for instance_index, instance in enumerate(_select_instances(labeled_frame)):
            # numpy() returns NaN for points that are not visible, whose stored positions are arbitrary.
            points = zip(
                instance.skeleton.node_names,
                instance.numpy().tolist(),
                _get_sources(sleap, instance),
                strict=True,
            )
            for name, (u, v), source in points:
                if not np.isnan(u):
                    yield KeypointRecord(
                        f"{path}, frame {index} of {Path(image).name}",
                        joints[name],
                        "uv",
                        (u + left, v + top),
                        frame,
                        image=image,
                        source=source,
                        source_frame=provenance.get("source_frame"),
                        timestamp=provenance.get("timestamp_s"),
                        image_size=parse_image_size(width, height),
                        individual=None if instance.track is None else instance.track.name or None,
                        instance=instance_index,
                    )


def _select_instances(labeled_frame: Any) -> list[Any]:
    """Return the user instances of `labeled_frame`, and the predictions that are of other hands."""

    def may_replace(user_instance: Any, predicted: Any) -> bool:
        if user_instance.track is not None and predicted.track is not None:
            return bool(user_instance.track.name == predicted.track.name)
        return user_instance.from_predicted is None or user_instance.from_predicted is predicted

    user_instances = labeled_frame.user_instances
    return [
        *user_instances,
        *(
            predicted
            for predicted in labeled_frame.predicted_instances
            if not any(may_replace(user_instance, predicted) for user_instance in user_instances)
        ),
    ]


def _get_sources(sleap: Any, instance: Any) -> list[RecordSource]:
    """Return each point's source. SLEAP corrects a prediction in a full copy, as a user instance."""
    if isinstance(instance, sleap.PredictedInstance):
        return ["machine"] * len(instance.skeleton)
    predicted = np.nan if instance.from_predicted is None else instance.from_predicted.numpy()
    is_unchanged = np.isclose(instance.numpy(), predicted).all(axis=1)
    return ["accepted" if unchanged else "human" for unchanged in is_unchanged]


def _get_image_key(image: str) -> str:
    """Return the directory and name of the path `image`, which do not change when the export is moved."""
    return "/".join(image.replace("\\", "/").split("/")[-2:])


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    sleap = import_optional_dependency("sleap_io", "sleap")
    videos: list[Any] = []
    provenance: dict[str, dict[str, float]] = {}
    frames, skeleton = [], None
    sleap_tracks: dict[str, Any] = {}
    for tracks in group_by_recording(sequences):
        sequence = tracks[0]
        sleap_tracks = sleap_tracks or {name: sleap.Track(name) for name in sequence.track_names}
        exported_frames = np.unique(np.concatenate([track.frame_indices for track in tracks])).tolist()
        skeleton = skeleton or sleap.Skeleton(list(sequence.skeleton.joints), list(sequence.skeleton.edges))
        video_by_view = {}
        for view in sequence.views:
            files = [
                str(path.absolute().parent / sequence.export_image(frame, view))
                for frame in range(len(sequence.joints))
            ]
            provenance |= {
                _get_image_key(files[frame]): fields
                for frame in exported_frames
                if (fields := sequence.get_provenance(frame, view))
            }
            camera, is_color = sequence.cameras[view], sequence.read_color_image is not None
            shape = (len(files), camera.height, camera.width, 3 if is_color else 1)
            metadata = {"shape": shape, "filename": files[0], "filenames": files, "grayscale": not is_color}
            video_by_view[view] = sleap.Video(files, backend_metadata=metadata, open_backend=False)
        videos += video_by_view.values()
        frames += [
            sleap.LabeledFrame(
                video_by_view[poses[0].view],
                poses[0].frame,
                [
                    instance
                    for projected in poses
                    for instance in _build_instances(
                        sleap, skeleton, sleap_tracks.get(projected.sequence.track), projected
                    )
                ],
            )
            for poses in iterate_images(tracks)
        ]
    labels = sleap.Labels(
        frames, videos, [skeleton], list(sleap_tracks.values()), provenance={_PROVENANCE_KEY: provenance}
    )
    sleap.save_slp(labels, str(path), verbose=False)


def _build_instances(sleap: Any, skeleton: Any, track: Any, projected: ProjectedPose) -> Iterator[Any]:
    """Yield the user labels as a user instance, and the whole pose as a prediction if any joint is one."""
    is_user_label = projected.sources >= JointSource.ACCEPTED
    if is_user_label.any():
        yield sleap.Instance.from_numpy(
            np.where(is_user_label[:, None], projected.pixels, np.nan), skeleton, track=track
        )
    if (projected.sources[~is_user_label] > 0).any():
        scores = np.nan_to_num(projected.sequence.compute_scores(projected.frame))
        yield sleap.PredictedInstance.from_numpy(
            projected.pixels, skeleton, point_scores=scores, score=float(scores.mean()), track=track
        )
