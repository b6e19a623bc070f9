"""COCO keypoints, with one image per view and frame, and an annotation for each hand in it."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from labeltool_datasets.annotations.joint_matching import JointMatcher
from labeltool_datasets.annotations.keypoint_record import KeypointRecord, parse_image_size, parse_source
from labeltool_datasets.annotations.pose_sequence import (
    SOURCE_NAMES,
    PoseSequence,
    ProjectedPose,
    group_by_recording,
    iterate_images,
)
from labeltool_datasets.annotations.track_names import has_handedness

SUFFIX = ".json"

_UNLABELED, _OCCLUDED, _VISIBLE = range(3)
_BOX_MARGIN = 0.1


def read(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord] | None:
    return _read_records(path, matcher) if path.suffix.lower() == SUFFIX else None


def _read_records(path: Path, matcher: JointMatcher) -> Iterator[KeypointRecord]:
    document = json.loads(path.read_bytes())
    images = {image["id"]: image for image in document["images"]}
    names_by_category = {
        category["id"]: list(map(str, category.get("keypoints", []))) for category in document["categories"]
    }
    track_by_category = {
        category["id"]: name
        for category in document["categories"]
        if has_handedness(name := str(category.get("name")))
    }
    annotations = [annotation for annotation in document["annotations"] if annotation.get("keypoints")]
    joints_by_category = {
        category: matcher.match_joints(dict.fromkeys(names_by_category[category], path))
        for category in {annotation["category_id"] for annotation in annotations}
    }
    for index, annotation in enumerate(annotations):
        image, category = images[annotation["image_id"]], annotation["category_id"]
        names, source_frame, timestamp = (
            names_by_category[category],
            *map(image.get, ("source_frame", "timestamp_s")),
        )
        points = np.array(annotation["keypoints"], float).reshape(len(names), 3).tolist()
        sources = annotation.get(
            "keypoint_sources", ["machine" if "score" in annotation else ""] * len(names)
        )
        track = annotation.get("track") or track_by_category.get(category)
        for name, (u, v, visibility), source in zip(names, points, sources, strict=True):
            if visibility != _UNLABELED:
                yield KeypointRecord(
                    f"{path}, annotation {annotation.get('id')}",
                    joints_by_category[category][name],
                    "uv",
                    (u, v),
                    image=str(image["file_name"]),
                    occluded=visibility == _OCCLUDED,
                    source=parse_source(source),
                    source_frame=None if source_frame is None else int(source_frame),
                    timestamp=None if timestamp is None else float(timestamp),
                    image_size=parse_image_size(image.get("width"), image.get("height")),
                    individual=track and str(track),
                    instance=index,
                )


def write(path: Path, sequences: Iterable[PoseSequence]) -> None:
    images: list[str] = []
    annotation_ids = count(1)
    with path.open("w", encoding="utf-8") as file:
        file.write('{"info": {"description": "Exported by labeltool"}, "annotations": [\n')
        for tracks in group_by_recording(sequences):
            for poses in iterate_images(tracks):
                images.append(json.dumps(_build_image_entry(len(images) + 1, poses[0])))
                for projected, annotation_id in zip(poses, annotation_ids, strict=False):
                    annotation = _build_annotation(annotation_id, len(images), projected)
                    file.write(",\n" * (annotation_id > 1) + json.dumps(annotation))
        skeleton = tracks[0].skeleton
        edges = [[a + 1, b + 1] for a, b in skeleton.edges]
        category = {"id": 1, "name": "hand", "keypoints": skeleton.joints, "skeleton": edges}
        file.write(
            '\n], "images": [\n' + ",\n".join(images) + f'\n], "categories": [{json.dumps(category)}]}}\n'
        )


def _build_image_entry(image_id: int, projected: ProjectedPose) -> dict[str, Any]:
    sequence = projected.sequence
    camera = sequence.cameras[projected.view]
    return {
        "id": image_id,
        "file_name": sequence.export_image(projected.frame, projected.view),
        "width": camera.width,
        "height": camera.height,
        "recording": sequence.recording,
        "camera": camera.name,
        "frame": projected.frame,
        **sequence.get_provenance(projected.frame, projected.view),
    }


def _build_annotation(annotation_id: int, image_id: int, projected: ProjectedPose) -> dict[str, Any]:
    sequence = projected.sequence
    camera, is_labeled = sequence.cameras[projected.view], projected.sources > 0
    visibilities = np.where(
        is_labeled, np.where(projected.is_hidden, _OCCLUDED, _VISIBLE), _UNLABELED
    ).tolist()
    box_min, box_max = np.nanmin(projected.pixels, axis=0), np.nanmax(projected.pixels, axis=0)
    margin = max(_BOX_MARGIN * (box_max - box_min).max(), 1)
    box_min, box_max = np.clip([box_min - margin, box_max + margin], 0, [camera.width, camera.height])
    pixels = np.nan_to_num(projected.pixels).round(3).tolist()
    return {
        "id": annotation_id,
        "image_id": image_id,
        "category_id": 1,
        "iscrowd": 0,
        "bbox": np.concatenate([box_min, box_max - box_min]).round(3).tolist(),
        "area": round(float(np.prod(box_max - box_min)), 3),
        "keypoints": [
            value
            for pixel, visibility in zip(pixels, visibilities, strict=True)
            for value in (*pixel, visibility)
        ],
        "num_keypoints": int(is_labeled.sum()),
        "keypoint_sources": SOURCE_NAMES[projected.sources].tolist(),
        "track": sequence.track,
        "annotator": sequence.annotators.get(projected.frame),
    }
