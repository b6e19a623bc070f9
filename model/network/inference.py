"""Running the network on point clouds: the hand's position, pose, size and embedding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from labeltool_model.hand.anatomy import CENTER_WEIGHTS, JOINT_COUNT
from labeltool_model.network.architecture import EMBEDDING_SIZE, HandNet
from labeltool_model.network.device import use_mixed_precision
from labeltool_model.network.orientation import PALM_TILTS, Normalization, face_palm, look_along
from labeltool_model.network.projection import Projection, VirtualCameras, project_clouds
from labeltool_model.point_cloud import MAX_POINTS, PointClouds

_BATCH_SIZE = 64


class Prediction(NamedTuple):
    """The network's output for N clouds."""

    joints: np.ndarray
    """(N, 21, 3) world mm."""
    error: np.ndarray
    """(N, 21) expected distance from the true joints, mm."""
    presence: np.ndarray
    """(N,) log odds that there is a hand."""
    handedness: np.ndarray
    """(N,) log odds that it is of the side that the normalization assumes."""
    embeddings: np.ndarray
    """(N, EMBEDDING_SIZE)."""
    segmentation: np.ndarray
    """(N, MAX_POINTS) int8 log odds that each point lies on the hand or its forearm; 0 if not projected."""

    @property
    def centers(self) -> np.ndarray:
        """(N, 3) world mm."""
        return np.asarray(CENTER_WEIGHTS @ self.joints)

    def take(self, rows: np.ndarray | slice) -> "Prediction":
        return Prediction(*(field[rows] for field in self))

    def mark_occluders(self, clouds: PointClouds) -> PointClouds:
        """Return the N `clouds` with the points marked that are clearly not on the hand."""
        return clouds.mark_occluders(self.segmentation < -1)


def _project_in_batches(
    clouds: PointClouds, cameras: VirtualCameras, device: torch.device
) -> Iterator[tuple[np.ndarray, Projection]]:
    """Yield row indices with their projections, padded because each new batch size costs a kernel plan."""
    for start in range(0, len(cameras.rows), _BATCH_SIZE):
        rows = np.arange(start, min(start + _BATCH_SIZE, len(cameras.rows)))
        padded = np.resize(rows, len(rows) if len(rows) < 8 else -(-len(rows) // 4) * 4)
        batch = cameras.take(padded)._replace(rows=np.arange(len(padded)))
        yield rows, project_clouds(clouds.take(padded), batch, device)


def _run_network(network: HandNet, clouds: PointClouds, cameras: VirtualCameras, scale: float) -> Prediction:
    count = len(cameras.rows)
    result = Prediction(
        np.empty((count, JOINT_COUNT, 3)),
        np.empty((count, JOINT_COUNT)),
        np.empty(count),
        np.empty(count),
        np.empty((count, EMBEDDING_SIZE), np.float32),
        np.zeros((count, MAX_POINTS), np.int8),
    )
    for rows, projection in _project_in_batches(clouds, cameras, network.device):
        with torch.inference_mode(), use_mixed_precision(network.device):
            output = network(projection.images)
            logits = (
                output.segmentation.gather(1, projection.slots).clamp(-9, 9).round() * projection.is_inside
            )
        joints, log_error, presence, handedness, embeddings, segmentation = (
            tensor[: len(rows)].cpu().numpy() for tensor in (*output[:5], logits.to(torch.int8))
        )
        result.joints[rows] = joints @ cameras.transforms[rows] * scale**2 + cameras.centers[rows, None]
        result.error[rows], result.embeddings[rows] = np.exp(log_error) * scale, embeddings
        result.presence[rows], result.handedness[rows] = presence, handedness
        result.segmentation[rows, : segmentation.shape[1]] = segmentation
    return result


def _aim_along_ray(
    clouds: PointClouds, normalization: Normalization, centers: np.ndarray, is_alternate: bool = False
) -> VirtualCameras:
    down, mirror, scale = normalization
    camera_centers = clouds.camera_centers[:, clouds.camera_centers.shape[1] // 2 if is_alternate else 0]
    rotations = look_along(centers - camera_centers, -down if is_alternate else down, mirror)
    return VirtualCameras.for_each_cloud(np.array(centers, float), rotations / scale)


def compute_embeddings(network: HandNet, clouds: PointClouds, normalization: Normalization) -> np.ndarray:
    """Return the embeddings (N, EMBEDDING_SIZE) of `predict_single_view`, without its other outputs."""
    batches = _project_in_batches(
        clouds, _aim_along_ray(clouds, normalization, clouds.centers), network.device
    )
    with torch.inference_mode(), use_mixed_precision(network.device):
        return torch.cat([network.embed(each.images)[: len(rows)] for rows, each in batches]).cpu().numpy()


def predict_single_view(
    network: HandNet,
    clouds: PointClouds,
    normalization: Normalization,
    is_alternate: bool = False,
    centers: np.ndarray | None = None,
) -> Prediction:
    """Run the network once, on a projection along the first camera's ray.

    An alternate projection is upside down, and along another camera's ray if there is one. Projections are
    centered on `centers` (N, 3) in world mm, by default those of the clouds.
    """
    cameras = _aim_along_ray(
        clouds, normalization, clouds.centers if centers is None else centers, is_alternate
    )
    return _run_network(network, clouds, cameras, normalization.scale)


def predict_poses(network: HandNet, clouds: PointClouds, normalization: Normalization) -> Prediction:
    """Combine two projections along camera rays, which locate the palm, with three that face the palm.

    The embeddings and the handedness come from the projections along camera rays.
    """
    # The network is biased toward the image center, so each projection is centered on the latest estimate.
    first = predict_single_view(network, clouds, normalization)
    predictions = [first, predict_single_view(network, clouds, normalization, True, first.centers)]
    for tilt in PALM_TILTS:
        estimate = _combine(predictions)
        rotations = tilt @ face_palm(estimate.joints, normalization.mirror)
        cameras = VirtualCameras.for_each_cloud(estimate.centers, rotations / normalization.scale, True)
        predictions.append(_run_network(network, clouds, cameras, normalization.scale))
    return _combine(predictions)


def _combine(predictions: list[Prediction]) -> Prediction:
    """Return the weighted geometric median of the joints. Disagreement adds to the expected error."""
    joints, error, presence, handedness, embeddings, segmentation = map(
        np.array, zip(*predictions, strict=True)
    )
    confidence = weights = error**-3
    for _ in range(4):
        median = (joints * weights[..., None]).sum(0) / weights.sum(0)[..., None]
        distances = np.linalg.norm(joints - median, axis=-1)
        weights = confidence / (distances + 3)
    expected = np.sqrt(((0.7 * error**2 + distances**2) * confidence).sum(0) / confidence.sum(0))
    # Projections that face the palm are only ever trained on hands, so they say nothing about presence.
    return Prediction(
        median,
        expected,
        presence[:2].mean(0),
        handedness[:2].mean(0),
        embeddings[0],
        (segmentation.sum(0, dtype=np.int8) / len(predictions)).round().astype(np.int8),
    )
