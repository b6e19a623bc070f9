"""Inter-annotator agreement: distances between labels of the same track in the same frame."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import permutations

from labeltool.store import Label, Project
from labeltool.store.label import InstanceId
from labeltool.store.label_log import LabelSummary

MAX_INSTANCES = 500
"""The size of the evenly spaced sample of shared instances. More barely change the means."""


def compute_joint_distances(first: Label, second: Label) -> dict[str, float]:
    """Return the distance in mm for each joint that has a position in both `first` and `second`."""
    return {
        name: math.dist(joint.position, other.position)
        for name, joint in first.joints.items()
        if joint.position and (other := second.joints.get(name)) and other.position
    }


def find_shared_instances(summaries: Iterable[LabelSummary]) -> list[InstanceId]:
    """Return the instances that have more than one label in `summaries`."""
    counts = Counter(row.instance_id for row in summaries)
    return [instance for instance, count in counts.items() if count > 1]


def compute_agreement(project: Project, summaries: Iterable[LabelSummary]) -> dict[str, float]:
    """Return each annotator's mean distance in mm to the others who confirmed the same instances.

    Joints for which both accepted the prediction are excluded, since they measure neither annotator.
    """
    confirmed = [row for row in summaries if row.state == "confirmed"]
    shared_instances, instances_by_annotator = set(find_shared_instances(confirmed)), defaultdict(list)
    for row in confirmed:
        if row.instance_id in shared_instances:
            instances_by_annotator[row.annotator].append(row.instance_id)
    # Sample per annotator, since a common sample could miss an annotator with few labels.
    annotators_by_instance = defaultdict(set)
    for name, instances in instances_by_annotator.items():
        for instance in instances[:: math.ceil(len(instances) * len(instances_by_annotator) / MAX_INSTANCES)]:
            annotators_by_instance[instance].add(name)
    distances: defaultdict[str, list[float]] = defaultdict(list)
    for names, labels in zip(
        annotators_by_instance.values(),
        project.labels.iterate_frame_labels(annotators_by_instance),
        strict=True,
    ):
        for first, second in permutations([label for label in labels if label.state == "confirmed"], 2):
            if first.annotator in names:
                distances[first.annotator] += [
                    distance
                    for joint, distance in compute_joint_distances(first, second).items()
                    if "placed" in (first.joints[joint].source, second.joints[joint].source)
                ]
    return {name: math.fsum(values) / len(values) for name, values in distances.items() if values}
