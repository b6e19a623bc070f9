"""The network's input: an orthographic projection of a point cloud, computed on the network's device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from labeltool_datasets.limits import MAX_VIEWS
from labeltool_model.point_cloud import FOREIGN, OCCLUDER, PACKED_UNIT, PointClouds

IMAGE_SIZE = 48
"""Pixels along each side."""
HALF_WIDTH = 135.0
"""Half the side of a projection, in mm of a hand of scale 1. Points beyond this radius are left out."""
CHANNEL_COUNT = 8
"""Occupancy; nearest and farthest depth; the camera ray of the nearest point; the forward component of the
farthest point's ray; and a constant that is 1 if the projection is aligned with the palm."""
DEPTH_UNIT = 50.0
"""Millimeters per unit, in the depth channels and in the network's raw outputs."""
ALL_VIEWS = 255


class VirtualCameras(NamedTuple):
    """The parameters of N projections."""

    rows: np.ndarray
    """(N,) indices of the clouds."""
    centers: np.ndarray
    """(N, 3) world mm."""
    transforms: np.ndarray
    """(N, 3, 3) view rotations divided by the hand's scale: from world offsets to projection mm."""
    view_masks: np.ndarray
    """(N,) one bit for each view to include."""
    is_palm_aligned: np.ndarray
    """(N,) bool."""

    @classmethod
    def for_each_cloud(
        cls, centers: np.ndarray, transforms: np.ndarray, is_palm_aligned: bool = False
    ) -> "VirtualCameras":
        """Return one projection of all views for each cloud, in order."""
        count = len(centers)
        return cls(
            np.arange(count), centers, transforms, np.full(count, ALL_VIEWS), np.full(count, is_palm_aligned)
        )

    def take(self, indices: np.ndarray) -> "VirtualCameras":
        return VirtualCameras(*(field[indices] for field in self))


class Projection(NamedTuple):
    """N projected clouds of up to P points."""

    images: Tensor
    """(N, IMAGE_SIZE, IMAGE_SIZE, CHANNEL_COUNT)."""
    slots: Tensor
    """(N, P) twice each point's flat pixel index, plus 1 if it is closer to the pixel's farthest point."""
    is_inside: Tensor
    """(N, P) whether the point was projected."""
    is_occluder: Tensor
    """(N, P) the point's mark in the cloud."""


def project_clouds(clouds: PointClouds, cameras: VirtualCameras, device: torch.device) -> Projection:
    """Return the orthographic projections of `clouds` by `cameras`, on `device`."""
    count, pixel_count = len(cameras.rows), IMAGE_SIZE**2
    point_count = int(clouds.counts[cameras.rows].max(initial=1))
    rays = np.zeros((count, MAX_VIEWS, 3))
    rays[:, : clouds.camera_centers.shape[1]] = cameras.centers[:, None] - clouds.camera_centers[cameras.rows]
    rays = rays @ cameras.transforms.transpose(0, 2, 1)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True) + 1e-6
    offsets = cameras.transforms @ (clouds.centers[cameras.rows] - cameras.centers)[..., None]

    def upload(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(array, dtype=dtype).to(device, non_blocking=True)

    packed = upload(clouds.packed, torch.int16)[upload(cameras.rows, torch.int64), :point_count]
    packed = packed.transpose(1, 2).contiguous()
    indices, views = (
        torch.arange(point_count, device=device, dtype=torch.int32),
        packed[:, 3] & (OCCLUDER - 1),
    )
    x, y, z = torch.baddbmm(
        upload(offsets), upload(cameras.transforms * PACKED_UNIT), packed[:, :3].float()
    ).unbind(1)
    is_inside = (
        (x * x + y * y + z * z < (HALF_WIDTH - 0.01) ** 2)
        & (packed[:, 3] < FOREIGN)
        & (indices < upload(clouds.counts[cameras.rows], torch.int32)[:, None])
        & (upload(cameras.view_masks, torch.int16)[:, None] >> views & 1).bool()
    )
    pixels_per_mm = IMAGE_SIZE / (2 * HALF_WIDTH)
    pixels = ((y + HALF_WIDTH) * pixels_per_mm).int() * IMAGE_SIZE + ((x + HALF_WIDTH) * pixels_per_mm).int()
    pixels = torch.where(is_inside, pixels, pixel_count).long()

    # A key holds the depth in its high bits and the view in its low bits, so one reduction finds both.
    keys = ((z + HALF_WIDTH) * 256 + 1).int() * MAX_VIEWS + views
    empty = torch.zeros((count, pixel_count + 1), dtype=torch.int32, device=device)
    nearest = empty.scatter_reduce(1, pixels, keys, "amin", include_self=False)
    farthest = empty.scatter_reduce(1, pixels, keys, "amax")
    is_far = 2 * keys > (nearest + farthest).gather(1, pixels)
    slots = torch.where(is_inside, 2 * pixels + is_far, 0)

    nearest, farthest = nearest[:, :-1], farthest[:, :-1]
    is_occupied = farthest > 0
    # One row of constant channels for each view, and a last one for empty pixels.
    table = np.zeros((count, MAX_VIEWS + 1, CHANNEL_COUNT), np.float32)
    table[:, :-1, 0], table[:, :-1, 3:6], table[..., 7] = 1, rays, cameras.is_palm_aligned[:, None]
    flat_table = upload(table).view(-1, CHANNEL_COUNT)
    first_rows = torch.arange(count, device=device, dtype=torch.int32)[:, None] * (MAX_VIEWS + 1)
    near_rows, far_rows = (
        (torch.where(is_occupied, key & (MAX_VIEWS - 1), MAX_VIEWS) + first_rows).view(-1)
        for key in (nearest, farthest)
    )
    images = flat_table.index_select(0, near_rows).view(count, pixel_count, CHANNEL_COUNT)
    for channel, key in ((1, nearest), (2, farthest)):
        images[..., channel] = (key / (256 * MAX_VIEWS * DEPTH_UNIT) - HALF_WIDTH / DEPTH_UNIT) * is_occupied
    images[..., 6] = flat_table[:, 5].contiguous().index_select(0, far_rows).view(count, pixel_count)
    return Projection(
        images.view(count, IMAGE_SIZE, IMAGE_SIZE, CHANNEL_COUNT), slots, is_inside, packed[:, 3] >= OCCLUDER
    )
