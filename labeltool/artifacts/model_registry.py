"""A project's model versions, their metadata and the current version. Does not import torch."""

from typing import Any

from labeltool.artifacts.fingerprint import read_fingerprint
from labeltool.artifacts.kinds import EMBEDDINGS, POSES
from labeltool.store import Entry, Project, ProjectLike, as_project
from labeltool_datasets.errors import InputError

NETWORK_SERIES = "networks"
"""Model N is the entry "networks/N" of `Project.models`."""
_REGISTRY_ENTRY = "registry"
RETAINED_MODEL_COUNT = 10
"""Number of newest models to keep. Of the older ones, only the editor's automatic models are deleted."""
MIN_RELATIVE_GAIN = 0.03
"""Training has not converged while it reduces the error against the fitted poses by this fraction."""
_REPORTED_FIELDS = ("recipe", "labelled", "held_out", "held_out_mm", "accepted", "verdict")
_PRETRAINED_METADATA = {
    "recipe": "default",
    "labelled": 0,
    "accepted": True,
    "verdict": "The pretrained model.",
}


def models(project: ProjectLike) -> list[dict[str, Any]]:
    """List the available models, oldest first.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.

    Returns
    -------
    list of dict
        Per model: `version`, `current`, `recipe`, `labelled`, `held_out`, `held_out_mm`, `accepted` and
        `verdict`. See docs/retraining.md.
    """
    project = as_project(project)
    entries = {version: read_model(project, version) for version in list_model_versions(project)}
    metadata_by_version = {0: _PRETRAINED_METADATA} | {
        version: entry.meta for version, entry in entries.items() if entry
    }
    current_version = get_model_version(project)
    return [
        {
            "version": version,
            "current": version == current_version,
            **{name: meta.get(name) for name in _REPORTED_FIELDS},
        }
        for version, meta in metadata_by_version.items()
    ]


def use_model(project: ProjectLike, version: int) -> None:
    """Make a model the current one. Training continues from it.

    Parameters
    ----------
    project : ProjectLike
        A project or its directory.
    version : int
        A version that `models` lists. 0 is the pretrained model.
    """
    project = as_project(project)
    available = [row["version"] for row in models(project)]
    if version not in available:
        listed = ", ".join(map(str, available))
        raise InputError(f"{project.path} has no model {version}. Pass one of: {listed}.")
    others = [other for other in get_selected_versions(project) if other != version]
    # Selecting a model also accepts the loss of the unreadable ones.
    order = [
        version,
        *(other for other in get_model_order(project) if other in available and other != version),
    ]
    project.models.write(_REGISTRY_ENTRY, {}, {"order": order, "selected": [*others, version]})


def read_model(project: Project, version: int) -> Entry | None:
    return project.models.read(f"{NETWORK_SERIES}/{version}")


def list_model_versions(project: Project) -> list[int]:
    """Return the versions of the trained models, in ascending order."""
    return project.models.list_series_indices(NETWORK_SERIES)


def get_model_order(project: Project) -> list[int]:
    """Return the current model version, then the previously current ones, the most recent first.

    0 is the pretrained model. Models that were never accepted or selected are omitted.
    """
    versions = list_model_versions(project)
    entry = project.models.read(_REGISTRY_ENTRY)
    if not entry:
        return versions[::-1]
    return [version for version in entry.meta["order"] if version in (0, *versions)]


def get_model_version(project: Project) -> int:
    """Return the current model version, whether or not it is readable. 0 is the pretrained model."""
    return next(iter(get_model_order(project)), 0)


def require_model(project: Project, version: int) -> Entry:
    """Return the trained model `version`; raise InputError if it is missing or damaged."""
    if entry := read_model(project, version):
        return entry
    raise _make_unreadable_error(project, f"{NETWORK_SERIES}/{version}")


def check_current_model(project: Project) -> None:
    """Raise InputError if the current model, or the record of which one it is, cannot be read."""
    registry = project.models.read(_REGISTRY_ENTRY)
    if not registry and _REGISTRY_ENTRY in project.models.list_names(_REGISTRY_ENTRY):
        raise _make_unreadable_error(project, _REGISTRY_ENTRY)
    if version := next(iter(registry.meta["order"] if registry else get_model_order(project)), 0):
        require_model(project, version)


def get_selected_versions(project: Project) -> list[int]:
    """Return the versions passed to `use_model`, the most recent last."""
    entry = project.models.read(_REGISTRY_ENTRY)
    return list(entry.meta["selected"]) if entry else []


def add_model(project: Project, arrays: dict[str, Any], meta: dict[str, Any]) -> int:
    """Store a model and return its version. It becomes current if `meta["accepted"]` is true."""
    # A version is never reused, even after its model is deleted, because artifacts refer to it.
    entry = project.models.read(_REGISTRY_ENTRY)
    used_versions = [*(entry.meta["order"] if entry else []), *_list_cached_versions(project)]
    if not meta["accepted"]:
        # Without a stored order, the newest model would count as current.
        order = get_model_order(project)
        project.models.write(
            _REGISTRY_ENTRY, {}, {"order": order, "selected": get_selected_versions(project)}
        )
    if obsolete_versions := _list_obsolete_versions(project):
        note = f"Deleted the old automatic model {', '.join(map(str, obsolete_versions))}."
        meta = meta | {"verdict": f"{meta.get('verdict', '')} {note}".strip()}
    version = project.models.append(NETWORK_SERIES, arrays, meta, max(used_versions, default=0))
    if meta["accepted"]:
        order = [version, *(other for other in get_model_order(project) if other != version)]
        project.models.write(
            _REGISTRY_ENTRY, {}, {"order": order, "selected": get_selected_versions(project)}
        )
    for old_version in obsolete_versions:
        project.models.remove(f"{NETWORK_SERIES}/{old_version}")
    return version


def copy_models(project: Project, destination: Project) -> None:
    """Copy the current model and the latest model of each other recipe to `destination`."""
    order = _get_latest_version_per_recipe(project)
    for version in order:
        if entry := read_model(project, version):
            destination.models.write(f"{NETWORK_SERIES}/{version}", entry.arrays, entry.meta)
    destination.models.write(_REGISTRY_ENTRY, {}, {"order": order, "selected": []})


def get_current_recipe(project: Project) -> str:
    version = get_model_version(project)
    return str(require_model(project, version).meta["recipe"]) if version else "default"


def get_newest_metadata(project: Project) -> dict[str, Any]:
    """Return the metadata of the newest model, accepted or not, or {} if none was trained."""
    entry = read_model(project, max(list_model_versions(project), default=0))
    return entry.meta if entry else {}


def is_still_improving(project: Project) -> bool:
    """Return whether the newest model was accepted with a gain that is unknown or above the minimum."""
    metadata = get_newest_metadata(project)
    return bool(
        metadata.get("accepted") and (metadata["gain"] is None or metadata["gain"] > MIN_RELATIVE_GAIN)
    )


def _list_cached_versions(project: Project) -> list[int]:
    """Return the model versions in the fingerprints of cached artifacts, which outlive a deleted models/."""
    entries = (
        project.derived.read(name, array_names=())
        for kind in (EMBEDDINGS, POSES)
        for name in project.derived.list_names(f"{kind.name}/")
    )
    return [version for entry in entries if isinstance(version := read_fingerprint(entry).get("model"), int)]


def _get_latest_version_per_recipe(project: Project) -> list[int]:
    """Return each recipe's most recently current version, the most recent first."""
    version_by_recipe: dict[str, int] = {}
    for version in get_model_order(project):
        entry = read_model(project, version)
        if entry or not version:
            version_by_recipe.setdefault(entry.meta["recipe"] if entry else "default", version)
    return list(version_by_recipe.values())


def _list_obsolete_versions(project: Project) -> list[int]:
    """Return the automatic models that one more model displaces, unless selected or a recipe's latest."""
    old_versions = set(list_model_versions(project)[::-1][RETAINED_MODEL_COUNT - 1 :])
    old_versions -= {*_get_latest_version_per_recipe(project), *get_selected_versions(project)}
    return [
        version
        for version in sorted(old_versions)
        if (entry := read_model(project, version)) and entry.meta.get("automatic")
    ]


def _make_unreadable_error(project: Project, entry_name: str) -> InputError:
    return InputError(
        f"{project.path / 'models' / entry_name} is missing, damaged or from an unsupported version of "
        "labeltool. Restore it from another copy, or select another model with `labeltool models "
        f"{project.path} --use N`; 0 is the pretrained model."
    )
