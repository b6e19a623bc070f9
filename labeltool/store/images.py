"""Color and infrared frames, one zip archive per block. They are only displayed, so color is lossy JPEG."""

import io
import zlib
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from labeltool_datasets.errors import translate_read_errors


def get_archive_path(recording: Path, view: int, block: int) -> Path:
    return recording / f"images-{view}" / f"{block}.zip"


def write_archive(path: Path, frames: range, read_image: Callable[[int], NDArray[Any] | None]) -> None:
    images = ((frame, image) for frame in frames if (image := read_image(frame)) is not None)
    first = next(images, None)
    if first is None:
        return
    path.parent.mkdir(exist_ok=True)
    with ZipFile(path, "w") as archive:
        for frame, image in chain([first], images):
            with archive.open(f"{frame}.{'jpg' if image.ndim == 3 else 'png'}", "w") as file:
                file.write(_encode_image(image))


def has_new_images(
    path: Path, frames: range, read_image: Callable[[int], NDArray[Any] | None], compare_all_frames: bool
) -> bool:
    """Return whether `read_image` fills a gap of the archive, or with `compare_all_frames` differs."""
    try:
        with ZipFile(path) as archive:
            checksums = {Path(member.filename).stem: member.CRC for member in archive.infolist()}
    except FileNotFoundError, BadZipFile:
        checksums = {}
    return any(
        (image := read_image(frame)) is not None
        and zlib.crc32(_encode_image(image)) != checksums.get(str(frame))
        for frame in frames
        if compare_all_frames or str(frame) not in checksums
    )


def read_image(path: Path, frame: int) -> NDArray[Any] | None:
    from PIL import Image

    if not path.exists():
        return None
    with translate_read_errors(path, "images"), ZipFile(path) as archive:
        for name in {f"{frame}.jpg", f"{frame}.png"} & set(archive.namelist()):
            with archive.open(name) as file:
                return np.array(Image.open(file, formats=("JPEG", "PNG")))
    return None


def _encode_image(image: NDArray[Any]) -> bytes:
    from PIL import Image

    buffer = io.BytesIO()
    if image.ndim == 3:
        Image.fromarray(image[..., :3]).save(buffer, "JPEG", quality=90)
    else:
        Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
