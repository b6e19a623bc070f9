import numpy as np
import pytest
from PIL import Image

from labeltool.io import open_sources


@pytest.fixture(scope="session")
def save_image():
    """Return a function that writes an array, or a 64x48 image of constant depth, in the path's format."""

    def write_image(path, image):
        image = np.full((48, 64), image, np.uint16) if np.isscalar(image) else image
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, image)
        else:
            Image.fromarray(image).save(path, compress_level=1)
        return path

    return write_image


@pytest.fixture(scope="session")
def open_single_source():
    def open_source(*sources, **options):
        (source,) = open_sources(sources, **options)
        return source

    return open_source


@pytest.fixture(scope="session")
def read_sample_depths():
    """Return a function that lists one pixel's depth in mm by view and frame; None for a missing frame."""

    def read_depths(source):
        images = [[view.read(frame) for frame in range(source.frame_count)] for view in source.views]
        return [
            [None if image is None else round(image[5, 7] * view.depth_scale, 2) for image in frames]
            for view, frames in zip(source.views, images, strict=True)
        ]

    return read_depths
