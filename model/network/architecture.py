"""The default network: a U-Net with a dense joint head, and the PreView embedding with its view decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from labeltool_model.hand.anatomy import JOINT_COUNT
from labeltool_model.network.projection import CHANNEL_COUNT, DEPTH_UNIT, HALF_WIDTH, IMAGE_SIZE
from labeltool_model.network.training import Network

EMBEDDING_SIZE = 50
VIEW_SIZE = IMAGE_SIZE // 2
"""Pixels along each side of a predicted view."""
_CELL_SIZE = 4
_GRID_SIZE = IMAGE_SIZE // _CELL_SIZE


class NetworkSize(NamedTuple):
    """Channel and block counts at 12x12 (fine), 6x6 (middle), 3x3 (coarse) and 1x1 (pooled) resolution."""

    fine: int = 80
    middle: int = 128
    coarse: int = 160
    pooled: int = 512
    middle_blocks: int = 2
    pooled_blocks: int = 2


class Output(NamedTuple):
    """The outputs for N projections. Positions are mm in each projection's frame."""

    joints: Tensor
    """(N, 21, 3) from the dense head."""
    log_error: Tensor
    """(N, 21) the logarithm of each joint's expected error in mm."""
    presence: Tensor
    """(N,) log odds that the projection shows a hand of either side."""
    handedness: Tensor
    """(N,) log odds that it is a right hand."""
    embedding: Tensor
    """(N, EMBEDDING_SIZE)."""
    embedding_joints: Tensor
    """(N, 21, 3) a linear map of the embedding, which ties the embedding to the pose."""
    segmentation: Tensor
    """(N, 2 * IMAGE_SIZE²) log odds of hand or forearm, indexed by `Projection.slots`."""


class _ResidualBlock(nn.Module):
    def __init__(self, width: int, is_convolution: bool = True) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Conv2d(width, width, 3, padding=1) if is_convolution else nn.Linear(width, width)
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu_(self.second(functional.relu_(self.first(x))).add_(x))


def _make_downsampling(input_width: int, output_width: int, kernel_size: int = 3) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(input_width, output_width, kernel_size, 2, 1), nn.ReLU(inplace=True))


class HandNet(Network):
    """It has no normalization layers, so real and procedural projections can share a batch."""

    betas = (0.9, 0.98)

    def __init__(self, size: NetworkSize | None = None) -> None:
        super().__init__()
        self.size = size = size or NetworkSize()
        self.has_learned_keypoints = nn.Buffer(torch.zeros(()))
        """1 once the joints follow a project's keypoint definition, and no longer the hand model's."""
        self.fine = nn.Sequential(
            _make_downsampling(CHANNEL_COUNT, 32, 4),
            _make_downsampling(32, size.fine),
            _ResidualBlock(size.fine),
        )
        self.middle = nn.Sequential(
            _make_downsampling(size.fine, size.middle),
            *(_ResidualBlock(size.middle) for _ in range(size.middle_blocks)),
        )
        self.coarse = nn.Sequential(
            _make_downsampling(size.middle, size.coarse),
            nn.Flatten(),
            nn.Linear(9 * size.coarse, size.pooled),
            nn.ReLU(inplace=True),
            *(_ResidualBlock(size.pooled, is_convolution=False) for _ in range(size.pooled_blocks)),
        )
        self.unpool = nn.Linear(size.pooled, 9 * size.middle)
        self.middle_decoder = nn.Sequential(*(_ResidualBlock(size.middle) for _ in range(size.middle_blocks)))
        self.narrow = nn.Conv2d(size.middle, size.fine, 1)
        self.fine_decoder = _ResidualBlock(size.fine)
        self.widen = nn.Conv2d(size.fine, 128, 1)
        self.votes = nn.Conv2d(128, 4 * JOINT_COUNT, 1)
        self.segmentation = nn.Conv2d(128, 2 * _CELL_SIZE**2, 1)
        self.uncertainty = nn.Sequential(
            nn.Linear(size.pooled + size.middle + 2 * JOINT_COUNT, 128),
            nn.ReLU(),
            nn.Linear(128, JOINT_COUNT + 1),
        )
        self.handedness = nn.Linear(128, 1)
        self.embedding = nn.Linear(size.pooled, EMBEDDING_SIZE)
        self.embedding_joints = nn.Linear(EMBEDDING_SIZE, 3 * JOINT_COUNT)
        self.view_decoder = nn.Sequential(
            nn.Linear(EMBEDDING_SIZE + 3, 192),
            nn.LeakyReLU(0.1),
            nn.Linear(192, 192),
            nn.LeakyReLU(0.1),
            nn.Linear(192, VIEW_SIZE**2),
            nn.Tanh(),
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
        blocks = (module for module in self.modules() if isinstance(module, _ResidualBlock))
        for layer in (self.votes, self.segmentation, *(block.second for block in blocks)):
            layer.weight.data *= 0.1
        self.to(memory_format=torch.channels_last)

    def forward(self, projections: Tensor) -> Output:
        """Process `projections` (N, IMAGE_SIZE, IMAGE_SIZE, CHANNEL_COUNT)."""
        images = projections.permute(0, 3, 1, 2)
        fine = self.fine(images)
        middle = self.middle(fine)
        pooled = self.coarse(middle)
        context = self.unpool(pooled).view(-1, 3, 3, self.size.middle).permute(0, 3, 1, 2)
        middle = self.middle_decoder(middle + _upsample(context))
        features = functional.relu_(self.widen(self.fine_decoder(fine + _upsample(self.narrow(middle)))))
        votes = self.votes(features).permute(0, 2, 3, 1).float().reshape(-1, _GRID_SIZE**2, 4, JOINT_COUNT)

        # Each cell votes for an offset from the surface that it shows, so depth shifts pass straight through.
        weights = votes[:, :, 3].softmax(1)
        positions = votes[:, :, :3] + _compute_cell_centers(images)[..., None]
        joints = (positions * weights[:, :, None]).sum(1)
        with torch.no_grad():
            variance = ((positions - joints[:, None]).square().sum(2) * weights).sum(1)
            vote_statistics = torch.cat([(variance + 1e-4).log() / 3, weights.amax(1)], 1)
        hidden = self.uncertainty[:2](
            torch.cat([pooled, middle.mean((2, 3)), vote_statistics.to(pooled.dtype)], 1)
        )
        uncertainty, embedding = self.uncertainty[2](hidden).float(), self.embedding(pooled)
        segmentation = self.segmentation(features).permute(0, 2, 3, 1)
        segmentation = segmentation.reshape(-1, _GRID_SIZE, _GRID_SIZE, _CELL_SIZE, 2 * _CELL_SIZE)
        return Output(
            joints.transpose(1, 2) * DEPTH_UNIT,
            uncertainty[:, 1:] + 2,
            uncertainty[:, 0],
            self.handedness(hidden).float()[:, 0],
            embedding.float(),
            self.embedding_joints(embedding).float().view(-1, JOINT_COUNT, 3) * DEPTH_UNIT,
            segmentation.transpose(2, 3).flatten(1).float(),
        )

    def embed(self, projections: Tensor) -> Tensor:
        """Return only the embeddings (N, EMBEDDING_SIZE), which takes half the time of `forward`."""
        return self.embedding(self.coarse(self.middle(self.fine(projections.permute(0, 3, 1, 2))))).float()

    def get_hidden_weights(self) -> list[Tensor]:
        outputs = self.get_output_layers()
        layers = (module for module in self.modules() if isinstance(module, nn.Conv2d | nn.Linear))
        return [layer.weight for layer in layers if layer not in outputs]

    def get_output_layers(self) -> list[nn.Module]:
        """Return the layers that Adam trains because their outputs are not interchangeable features."""
        heads = self.votes, self.segmentation, self.handedness, self.embedding_joints
        return [*heads, self.uncertainty[-1], self.view_decoder[-2]]

    def predict_view(self, embedding: Tensor, direction: Tensor) -> Tensor:
        """Return the depth (N, VIEW_SIZE, VIEW_SIZE) along `direction` (N, 3), in the input's frame.

        Depth runs from -1 to 1 over the projection's extent, and 1 is empty.
        """
        return self.view_decoder(torch.cat([embedding, direction], 1)).float().view(-1, VIEW_SIZE, VIEW_SIZE)


def _upsample(features: Tensor) -> Tensor:
    """Repeat each pixel of `features` (N, C, H, W) twice along both axes, in the same dtype."""
    count, channels, height, width = features.shape
    repeated = features.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    return repeated.reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def _compute_cell_centers(images: Tensor) -> Tensor:
    """Return (N, cells, 3) the center of the surface in each cell of the voting grid, in depth units."""
    pooled = functional.avg_pool2d(images, _CELL_SIZE)
    depth = (pooled[:, 1] + pooled[:, 2]) / (2 * pooled[:, 0] + 1e-3)
    line = (torch.arange(_GRID_SIZE, device=images.device) + 0.5) * 2 / _GRID_SIZE - 1
    line = line * HALF_WIDTH / DEPTH_UNIT
    return torch.stack([line.expand_as(depth), line[:, None].expand_as(depth), depth], -1).flatten(1, 2)
