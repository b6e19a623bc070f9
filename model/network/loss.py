"""The default network's semi-supervised loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labeltool_model.hand.anatomy import CENTER_WEIGHTS
from labeltool_model.network.architecture import HandNet
from labeltool_model.network.augmentation import Batch
from labeltool_model.network.device import use_mixed_precision
from labeltool_model.network.projection import DEPTH_UNIT, HALF_WIDTH, project_clouds
from labeltool_model.network.training import compute_masked_mean


def compute_losses(network: HandNet, batch: Batch, view_weight: float = 1.0) -> dict[str, Tensor]:
    """Return the weighted loss terms by name. `joints` is the mean joint distance in mm."""

    def upload(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(array, dtype=dtype).to(network.device, non_blocking=True)

    projection = project_clouds(batch.clouds, batch.cameras, network.device)
    with use_mixed_precision(network.device):
        output = network(projection.images)
    is_labeled = np.isfinite(batch.joints[:, 0, 0])
    joints, has_hand, is_right = map(upload, (np.nan_to_num(batch.joints), batch.has_hand, batch.is_right))
    has_joints = upload(is_labeled & batch.is_right)
    distances = (output.joints - joints).norm(dim=-1)
    error_likelihood = distances.detach() * (-output.log_error).exp() + output.log_error
    # Errors are learned on procedural scenes alone, because the network memorizes recorded frames.
    # The joints of a left hand are not learned, but its center is, so that tracking needs no handedness.
    center_distances = (upload(CENTER_WEIGHTS) @ (output.joints - joints)).norm(dim=-1)
    cross_entropy = functional.binary_cross_entropy_with_logits
    segmentation = cross_entropy(
        output.segmentation.gather(1, projection.slots), (~projection.is_occluder).float(), reduction="none"
    )
    is_segmented = projection.is_inside * upload(is_labeled & batch.is_procedural)[:, None]
    # Embeddings and handedness are read only from projections along a camera ray.
    is_camera_view = ~batch.cameras.is_palm_aligned
    handedness = cross_entropy(output.handedness, is_right, reduction="none")
    embedding_distances = (output.embedding_joints - joints).norm(dim=-1).mean(1)
    return {
        "joints": compute_masked_mean(distances.mean(1), has_joints),
        "center": 0.08 * compute_masked_mean(center_distances, upload(is_labeled & ~batch.is_right)),
        "errors": 2 * compute_masked_mean(error_likelihood.mean(1), upload(is_labeled & batch.is_procedural)),
        "presence": 8 * cross_entropy(output.presence, has_hand),
        "handedness": 3
        * compute_masked_mean(handedness, upload(is_labeled & is_camera_view & batch.is_procedural)),
        "segmentation": 6 * compute_masked_mean(segmentation, is_segmented),
        "view": 15
        * view_weight
        * _compute_view_loss(network, batch, output.embedding[upload(batch.view_rows, torch.int64)]),
        "embedding": 0.15
        * compute_masked_mean(embedding_distances, upload(is_labeled & batch.is_right & is_camera_view)),
    }


def _compute_view_loss(network: HandNet, batch: Batch, embeddings: Tensor) -> Tensor:
    """Return PreView's loss: the mean absolute error of the second views predicted from `embeddings`."""
    if not len(embeddings):
        return embeddings.sum()
    images = project_clouds(batch.clouds, batch.view_cameras, network.device).images
    depth = torch.where(images[..., 0] > 0, images[..., 1] * DEPTH_UNIT / HALF_WIDTH, 1)
    directions = torch.as_tensor(batch.view_directions, dtype=torch.float32).to(
        network.device, non_blocking=True
    )
    with use_mixed_precision(network.device):
        predicted = network.predict_view(embeddings, directions)
    return (predicted + functional.max_pool2d(-depth, 2)).abs().mean()
