"""How a view's color images relate to its depth, and which import or user setting takes precedence."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

from numpy.typing import NDArray

from labeltool_datasets.camera import Camera
from labeltool_datasets.color_camera import is_aligned, make_aligned_color_camera
from labeltool_datasets.source import ColorOrigin, ViewSource

_OPTIONAL_KEYS = ("is_color_unaligned", "color_origin", "imported_color_camera")


@dataclass(frozen=True)
class ColorRegistration:
    """`camera` is the color camera in use, or None if the images are unaligned or of unknown registration.

    `imported_camera` is the color camera's own calibration, which is kept while another setting overrides it.
    Both have extrinsics relative to the depth camera.
    """

    camera: Camera | None = None
    is_unaligned: bool = False
    origin: ColorOrigin = "source"
    imported_camera: Camera | None = None

    @classmethod
    def from_source(cls, view: ViewSource) -> ColorRegistration:
        return cls(
            None if view.is_color_unaligned else view.color_camera,
            view.is_color_unaligned,
            view.color_origin,
            None if is_aligned(view.color_camera, view.camera) else view.color_camera,
        )

    @classmethod
    def from_manifest(cls, view: Mapping[str, Any], depth_cameras: Iterable[Camera]) -> ColorRegistration:
        """Parse the manifest's `view`, whose depth camera was each of `depth_cameras`, oldest first."""
        camera, imported = (
            None if view.get(key) is None else Camera.from_dict(view[key])
            for key in ("color_camera", "imported_color_camera")
        )
        is_unaligned, history = bool(view.get("is_color_unaligned")), list(depth_cameras)
        origin = view.get("color_origin", "user" if is_unaligned else "source")
        if origin not in get_args(ColorOrigin):
            raise ValueError(f"color_origin is {origin!r}")
        registration = cls(camera, is_unaligned, origin, imported)
        if camera != imported and (old := next((each for each in history if is_aligned(camera, each)), None)):
            return registration.follow_lens(old, history[-1])
        return replace(registration, imported_camera=imported or camera)

    @property
    def is_known(self) -> bool:
        return self.camera is not None or self.is_unaligned

    def write_to_manifest(self, view: dict[str, Any]) -> None:
        """Store the registration in the manifest's `view`."""
        for key in _OPTIONAL_KEYS:
            view.pop(key, None)
        view["color_camera"] = self.camera.to_dict() if self.camera else None
        if self.is_known:
            view |= {"is_color_unaligned": self.is_unaligned, "color_origin": self.origin}
        if self.imported_camera:
            view["imported_color_camera"] = self.imported_camera.to_dict()

    def follow_lens(self, old_depth_camera: Camera, new_depth_camera: Camera) -> ColorRegistration:
        """Return the registration after a change of the depth camera, whose lens aligned images share."""
        if self.camera is None or not is_aligned(self.camera, old_depth_camera):
            return self
        return replace(self, camera=make_aligned_color_camera(new_depth_camera, self.camera.size))

    def apply_import(self, new: ColorRegistration) -> ColorRegistration:
        """Return the registration after another import of images of the same size has found `new`."""
        if new.imported_camera and new.imported_camera != self.imported_camera:
            return new
        # A calibration stays valid if a later import omits it, and a test of the images cannot replace it.
        omits_calibration = self.imported_camera and not new.imported_camera and new.origin == "images"
        if self.origin == "user" or omits_calibration or not (new.is_known or self.origin == "images"):
            return self
        return new if new.is_known or not self.imported_camera else self


def find_image_size(
    read_image: Callable[[int], NDArray[Any] | None], frame_count: int
) -> tuple[int, int] | None:
    """Return the width and height of the first image that `read_image(frame)` returns, or None."""
    images = map(read_image, range(frame_count))
    return next(((image.shape[1], image.shape[0]) for image in images if image is not None), None)
