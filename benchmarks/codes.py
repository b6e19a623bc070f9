"""Nearest-neighbor error of the PreView embeddings, compared with cheaper frame descriptors."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from benchmarks.context import RECORDING_NAME, BenchmarkContext, BenchmarkTable
from labeltool.artifacts.detections import load_detections
from labeltool.engine.selection.coreset import select_coreset
from labeltool_model.network.architecture import EMBEDDING_SIZE, HandNet
from labeltool_model.network.inference import predict_single_view
from labeltool_model.network.orientation import look_along
from labeltool_model.network.projection import VirtualCameras, project_clouds
from labeltool_model.network.serialization import load_network

MAX_LABEL_COUNT = 100


def compute_nearest_neighbor_errors(
    embeddings: np.ndarray, offsets: np.ndarray, selected_indices: np.ndarray
) -> np.ndarray:
    """Return each unselected frame's mean error in mm if it copies the nearest selected frame's joints.

    `embeddings` (N, D) defines the distance, and `selected_indices` lists the selected rows.
    `offsets` (N, J, 3) holds the true joints in mm from each hand's center, in world axes.
    """
    nearest = selected_indices[cdist(embeddings, embeddings[selected_indices]).argmin(1)]
    return np.delete(np.linalg.norm(offsets[nearest] - offsets, axis=-1).mean(1), selected_indices)


def run(context: BenchmarkContext) -> Iterator[BenchmarkTable]:
    detections = load_detections(context.make_project(), RECORDING_NAME)
    assert detections
    clouds = detections.clouds.take(detections.detected_frames)
    frame_count = len(detections.detected_frames)
    offsets = context.true_joints[detections.detected_frames] - clouds.centers[:, None]
    view_directions = clouds.centers - clouds.camera_centers[:, 0]
    view_rotations = (
        look_along(view_directions, detections.down_direction, detections.mirror) / detections.scale
    )
    cameras = VirtualCameras.for_each_cloud(clouds.centers, view_rotations)
    pixels = project_clouds(clouds, cameras, torch.device("cpu")).images.numpy()
    depth = np.where(pixels[..., 0], pixels[..., 1], 3)

    def encode_clouds(network: HandNet) -> np.ndarray:
        return predict_single_view(network, clouds, detections.normalization).embeddings

    def compute_pca(images: np.ndarray) -> np.ndarray:
        return PCA(min(EMBEDDING_SIZE, frame_count), random_state=0).fit_transform(
            images.reshape(frame_count, -1)
        )

    torch.manual_seed(0)
    embeddings_by_name = {
        "PreView embeddings, pretrained model": encode_clouds(load_network()),
        "The same encoder, untrained": encode_clouds(HandNet()),
        "PCA of the encoder's input": compute_pca(pixels),
        "PCA of its depth channel": compute_pca(depth),
        "The true joints": offsets.reshape(frame_count, -1),
    }
    label_count = min(MAX_LABEL_COUNT, frame_count // 2)
    samples = [
        np.random.default_rng(seed).choice(frame_count, label_count, replace=False) for seed in range(5)
    ]
    rows = []
    for name, embeddings in embeddings_by_name.items():
        coreset = select_coreset(embeddings, np.ones(frame_count), embeddings[:0], label_count)
        coreset_errors = compute_nearest_neighbor_errors(embeddings, offsets, coreset)
        random_errors = [compute_nearest_neighbor_errors(embeddings, offsets, sample) for sample in samples]
        rows.append([name, coreset_errors.mean(), np.mean(random_errors)])
    yield BenchmarkTable(
        f"Mean error of copying the nearest of {label_count} exact labels, in mm: {context.description}",
        ["Embedding", "Coverage selection", "Random selection"],
        rows,
    )
