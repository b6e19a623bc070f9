"""Adding, renaming and removing joints in a project that has labels. The log keeps all labels."""

import json
from collections.abc import Sequence

import numpy as np

from labeltool.store import skeleton_history
from labeltool.store.database import append_edit
from labeltool.store.limits import check_joints
from labeltool.store.project import Project, ProjectLike, as_project
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import FINGERS, HAND21, normalize_name


def add_joint(project: ProjectLike, name: str, links: Sequence[str] = ()) -> None:
    """Add a joint to the skeleton. Adding a removed joint restores its labels.

    Parameters
    ----------
    project
        The project or its directory.
    name
        The joint's name. Unless it names a default joint, its position on the hand is learned from labels.
    links
        The joints to connect it to with bones.
    """
    project = _open_with_current_skeleton(project)
    skeleton = project.skeleton
    _check_name_unused(project, name)
    check_joints([*skeleton.joints, name])
    linked = [skeleton.match_joint(link, project.path) for link in links]
    with project.database.connect() as connection:
        last_names = skeleton_history.get_latest_names(
            project.first_skeleton, skeleton_history.read_changes(connection)
        )
    removed_ids = [
        joint for joint, last_name in last_names.items() if normalize_name(last_name) == normalize_name(name)
    ]
    fingers = [finger for finger in FINGERS if finger in name.casefold()]
    fingers += [skeleton.fingers[skeleton.joints.index(link)] for link in linked]
    anchor = np.equal(HAND21.joints, normalize_name(name)).astype(float)
    change = {
        "do": "add",
        "id": removed_ids[-1] if removed_ids else skeleton_history.make_unique_name(name, last_names),
        "name": name,
        "finger": fingers[0] if fingers else "palm",
        "anchor": anchor.tolist() if anchor.any() else None,
        "links": [project.joint_ids[link] for link in linked],
    }
    _apply_change(project, change)


def rename_joint(project: ProjectLike, old: str, new: str) -> None:
    """Rename a joint in all existing and future labels.

    Parameters
    ----------
    project
        The project or its directory.
    old
        The joint's current name.
    new
        The joint's new name.
    """
    project = _open_with_current_skeleton(project)
    old = project.skeleton.match_joint(old, project.path)
    check_joints([new])
    if normalize_name(new) != normalize_name(old):
        _check_name_unused(project, new)
    _apply_change(project, {"do": "rename", "id": project.joint_ids[old], "name": new})


def remove_joint(project: ProjectLike, name: str) -> None:
    """Remove a joint from the skeleton. Its labels stay in the log.

    Parameters
    ----------
    project
        The project or its directory.
    name
        The joint's name.
    """
    project = _open_with_current_skeleton(project)
    name = project.skeleton.match_joint(name, project.path)
    check_joints([joint for joint in project.skeleton.joints if joint != name])
    _apply_change(project, {"do": "remove", "id": project.joint_ids[name]})


def _open_with_current_skeleton(project: ProjectLike) -> Project:
    project = as_project(project)
    project.reload_skeleton()
    return project


def _check_name_unused(project: Project, name: str) -> None:
    if skeleton_history.make_unique_name(name, project.skeleton.joints) != name:
        raise InputError(f"{project.path} already has a keypoint {name!r}. Choose another name.")


def _apply_change(project: Project, change: skeleton_history.SkeletonChange) -> None:
    with project.database.open_transaction() as connection:
        append_edit(connection, "", "skeleton", detail=json.dumps(change))
    project.backups.record_edit()
    project.reload_skeleton()
