"""OpenCV FileStorage, as YAML or XML: one camera, a stereo or RGB-D pair, or only a pair's pose."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from labeltool_datasets.calibration.camera_parameters import (
    CameraParameters,
    ImageSize,
    Intrinsics,
    make_pose,
    normalize_key,
    parse_boolean,
    parse_distortion_model,
    parse_image_size,
    parse_intrinsics,
)
from labeltool_datasets.camera import DistortionModel, FloatArray
from labeltool_datasets.structured_files import parse_float_array

# OpenCV prescribes no key names. These are the ones that its samples and common drivers write.
_MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "intrinsics", "k", "m", "mtx")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d")
_DISTORTION_KEY = re.compile(r"dist(?!ance)|coef|^kc")
_COEFFICIENT_NAMES = {
    "rational": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "fisheye": ("k1", "k2", "k3", "k4"),
}
_MODEL_KEY = re.compile(r"(dist(ortion)?|lens)(model|type)")
_FREE_MODEL_KEYS = ("model", "modeltype", "cameramodel", "cameratype")
_FISHEYE_KEY = re.compile(r"(is|use|calibrateuse)?fisheye(model)?")
_SIZE_KEY = re.compile(r"(image|img|frame|camera|depth)?(size|shape|resolution|dim(ensions)?)")
_SIZE_PREFIXES = ("image", "img", "frame", "camera", "")
_STEREO_SUFFIXES = (("1", "2"), ("left", "right"))
_RGBD_AFFIXES = tuple(product(("depth", "ir"), ("color", "colour", "rgb")))
_MAX_TYPICAL_TANGENTIAL = 0.005


def read(document: dict[str, Any]) -> list[CameraParameters]:
    values = {normalize_key(key): value for key, value in document.items()}
    rotation = _find_value(values, ("r", "rotation", "rvec"))
    translation = _find_value(values, ("t", "translation", "tvec"))
    pose = make_pose(rotation, translation) if rotation and translation else None
    for affixes in _RGBD_AFFIXES:
        depth, color = (_select_sensor(values, affix) for affix in affixes)
        if all(_is_array(_find_value(sensor, _MATRIX_KEYS)) for sensor in (depth, color)):
            shared = {key: value for key, value in values.items() if not _has_affix(key, *affixes)}
            return [replace(_parse_camera(shared | depth, None), color=_parse_camera(shared | color, pose))]
    for first, second in _STEREO_SUFFIXES:
        # The keys k1 and k2 are either a pair's matrices or one camera's coefficients.
        if all(_is_array(_find_value(values, _MATRIX_KEYS, suffix)) for suffix in (first, second)):
            return [
                _parse_camera(_select_camera(values, first, second), np.eye(4)),
                _parse_camera(_select_camera(values, second, first), pose),
            ]
    if _find_value(values, _MATRIX_KEYS):
        return [_parse_camera(values, pose)]
    return [] if pose is None else [CameraParameters({}, pose=pose, is_in_mm=False)]


def _find_value(values: dict[str, Any], keys: tuple[str, ...], suffix: str = "") -> Any:
    return next((values[key + suffix] for key in keys if key + suffix in values), None)


def _select_camera(values: dict[str, Any], affix: str, other_affix: str) -> dict[str, Any]:
    """Return the shared `values` of a stereo pair, and those whose key has `affix`, with `affix` removed."""
    shared = {key: value for key, value in values.items() if affix not in key and other_affix not in key}
    return shared | {key.replace(affix, ""): value for key, value in values.items() if affix in key}


def _has_affix(key: str, *affixes: str) -> bool:
    return key.startswith(affixes) or key.endswith(affixes)


def _select_sensor(values: dict[str, Any], affix: str) -> dict[str, Any]:
    """Return the `values` whose key starts or ends with `affix`, with `affix` removed."""
    return {
        key.removeprefix(affix).removesuffix(affix): value
        for key, value in values.items()
        if _has_affix(key, affix)
    }


def _parse_camera(values: dict[str, Any], pose: FloatArray | None) -> CameraParameters:
    intrinsics = parse_intrinsics(_find_value(values, _MATRIX_KEYS))
    model = _find_distortion_model(values)
    distortion = _find_distortion(values, model or "rational")
    fx, _, cx, _ = intrinsics
    # cv2.fisheye returns 4 coefficients and cv2.calibrateCamera at least 5, but 4 are valid for both.
    if not model and len(distortion) == 4 and (cx > fx or max(abs(distortion[2:])) > _MAX_TYPICAL_TANGENTIAL):
        raise ValueError(
            "its 4 distortion coefficients may be a fisheye's k1 to k4, or k1, k2, p1, p2; "
            "add the key fisheye_model with the value 1 or 0"
        )
    return CameraParameters(
        dict.fromkeys(_find_image_sizes(values, intrinsics), intrinsics),
        distortion,
        pose,
        is_in_mm=False,
        distortion_model=model or "rational",
    )


def _find_distortion_model(values: dict[str, Any]) -> DistortionModel | None:
    """Return the distortion model that `values` states, or None."""
    if "xi" in values:
        return parse_distortion_model("omnidirectional")
    for key, value in values.items():
        if _FISHEYE_KEY.fullmatch(key):
            return "fisheye" if parse_boolean(value) else "rational"
        if _MODEL_KEY.fullmatch(key):
            return parse_distortion_model(value)
    for key in _FREE_MODEL_KEYS:
        with suppress(ValueError):  # the value may be a product name
            if values.get(key):
                return parse_distortion_model(values[key])
    return None


def _find_distortion(values: dict[str, Any], model: DistortionModel) -> FloatArray:
    """Return the coefficients in `values`, which are a list or have one key each, in `model`'s order."""
    keys = [key for key in _DISTORTION_KEYS if key in values][:1] or [
        key for key, value in values.items() if _DISTORTION_KEY.search(key) and _is_array(value)
    ]
    split_keys = [key for prefix in ("radial", "tangential") for key in keys if key.startswith(prefix)]
    if len(keys) == len(split_keys) == 2:
        radial, tangential = (parse_float_array(values[key]) for key in split_keys)
        return np.concatenate([radial[:2], tangential, radial[2:]])
    if len(keys) > 1:
        raise ValueError(
            f"it has several lists of distortion coefficients ({', '.join(keys)}); "
            "rename the depth camera's to distortion_coefficients"
        )
    coefficients: Any = (values[keys[0]] or []) if keys else values
    if keys and (not isinstance(coefficients, dict) or "data" in coefficients):
        return parse_float_array(coefficients)
    if keys and "k1" not in coefficients:
        raise ValueError(f"{keys[0]} is neither a list of coefficients nor a mapping of k1, k2, p1, p2")
    return parse_float_array([coefficients.get(name, 0) for name in _COEFFICIENT_NAMES[model]])


def _is_array(value: Any) -> bool:
    """Return whether `value` is a list, a mapping, or XML text with several numbers."""
    return isinstance(value, list | dict) or bool(
        re.fullmatch(r"[-+.\deE]+(,?\s+[-+.\deE]+)+", str(value).strip())
    )


def _find_image_sizes(values: dict[str, Any], intrinsics: Intrinsics) -> list[ImageSize | None]:
    """Return the (width, height) that `values` declares, in both orders if that is unknown, or [None]."""
    sizes = [
        parse_image_size(values[prefix + "width"], values[prefix + "height"])
        for prefix in _SIZE_PREFIXES
        if prefix + "width" in values and prefix + "height" in values
    ]
    for key, value in values.items():
        if _SIZE_KEY.fullmatch(key):
            numbers = value.get("data", list(value.values())) if isinstance(value, dict) else value
            if len(sides := re.findall(r"\d[\d.]*(?:e\+?\d+)?", str(numbers))[:2]) == 2:
                sizes += [parse_image_size(*sides), parse_image_size(*sides[::-1])]
    # A size that does not contain the principal point is that of something else, such as the board.
    _, _, cx, cy = intrinsics
    return [size for size in sizes if size[0] > cx and size[1] > cy] or [None]
