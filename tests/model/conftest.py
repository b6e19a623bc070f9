import numpy as np
import pytest

from labeltool_model.detection.foreground import View, crop_clouds
from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.synthetic.recording import generate_sequence


@pytest.fixture(scope="session")
def render_frames():
    """Return a function that gives a sequence's depth images by frame and view, and its unmasked views."""

    def render(sequence, frame_indices):
        views = range(len(sequence.cameras))
        frames = [[sequence.render_depth(view, index) for view in views] for index in frame_indices]
        return frames, [View.without_mask(camera, 1.0) for camera in sequence.cameras]

    return render


@pytest.fixture(scope="session")
def sampled_sequence(render_frames):
    """Return a synthetic sequence, 24 evenly spaced frame indices, and those frames' point clouds."""
    sequence, frame_indices = generate_sequence(336, seed=11), np.arange(0, 336, 14)
    frames, views = render_frames(sequence, frame_indices)
    return (
        sequence,
        frame_indices,
        crop_clouds(views, frames, CENTER_WEIGHTS @ sequence.joints[frame_indices]),
    )
