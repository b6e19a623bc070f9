"""PreView's networks: DCGAN's discriminator as the encoder and its generator as the decoder."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from labeltool_model.baselines.preview.crops import BACKGROUND_VALUE, CROP_RADIUS_MM, CROP_SIZE, Crops
from labeltool_model.network.device import use_mixed_precision
from labeltool_model.network.training import Network

_RELU = partial(nn.ReLU, inplace=True)
_LEAKY_RELU = partial(nn.LeakyReLU, 0.2, inplace=True)
_INFERENCE_BATCH_SIZE = 256
_MM_PER_METER = 1000.0


def _build_encoder(
    channel_count: int, width: int, output_size: int, activation: Callable[[], nn.Module]
) -> nn.Sequential:
    """Return layers from images (N, `channel_count`, CROP_SIZE, CROP_SIZE) to (N, `output_size`)."""
    layers = [nn.Conv2d(channel_count, width, 4, 2, 1, bias=False), activation()]
    for in_channels, out_channels in pairwise(width * k for k in (1, 2, 4, 8)):
        layers += [
            nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False),
            nn.BatchNorm2d(out_channels),
            activation(),
        ]
    return nn.Sequential(*layers, nn.Conv2d(8 * width, output_size, 4, bias=False), nn.Flatten())


def _build_decoder(input_size: int, width: int) -> nn.Sequential:
    """Return layers from (N, `input_size`) to images (N, 1, CROP_SIZE, CROP_SIZE) in [-1, 1]."""
    layers = [nn.Unflatten(1, (input_size, 1, 1)), nn.ConvTranspose2d(input_size, 8 * width, 4, bias=False)]
    for in_channels, out_channels in pairwise([8 * width, 4 * width, 2 * width, width, 1]):
        layers += [
            nn.BatchNorm2d(in_channels),
            _LEAKY_RELU(),
            nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False),
        ]
    return nn.Sequential(*layers, nn.Tanh())


class Discriminator(nn.Module):
    """Scores how realistic a view is, optionally conditioned on the input view and on the pose."""

    def __init__(self, width: int, condition_on_input: bool, pose_size: int) -> None:
        super().__init__()
        self.condition_on_input = condition_on_input
        self.layers = _build_encoder(1 + condition_on_input + bool(pose_size), width, 1, _LEAKY_RELU)
        self.pose_image = nn.Linear(pose_size, CROP_SIZE**2) if pose_size else None

    def forward(self, views: Tensor, inputs: Tensor, joints: Tensor) -> Tensor:
        """Return scores (N,) for `views` and `inputs` (N, CROP_SIZE, CROP_SIZE) and `joints` (N, J, 3)."""
        channels = [views, inputs] if self.condition_on_input else [views]
        if self.pose_image:
            channels.append(self.pose_image(joints.flatten(1)).view_as(views))
        return self.layers(torch.stack(channels, -1).permute(0, 3, 1, 2))[:, 0].float()


class PreView(Network):
    """The encoder, view decoder and joint head. Depths and joints are normalized to [-1, 1] over the cube.

    The paper swaps DCGAN's activations: the encoder has the plain ReLUs and the decoder the leaky ones.
    """

    def __init__(self, joints: Sequence[str], width: int, code_size: int) -> None:
        super().__init__()
        self.joints, self.width, self.code_size = list(joints), width, code_size
        self.encoder = _build_encoder(1, width, code_size, _RELU)
        self.decoder = _build_decoder(code_size + 3, width)
        self.head = nn.Linear(code_size, 3 * len(joints))
        self.discriminator: Discriminator | None = None
        _initialize_weights(self)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def add_discriminator(self, condition_on_input: bool, condition_on_pose: bool) -> None:
        self.discriminator = Discriminator(
            self.width, condition_on_input, condition_on_pose * self.head.out_features
        )
        _initialize_weights(self.discriminator.to(self.device))
        self.betas = (0.5, 0.999)

    def encode(self, images: Tensor) -> Tensor:
        """Return the embeddings (N, code_size) of `images` (N, CROP_SIZE, CROP_SIZE)."""
        return self.encoder(images[..., None].permute(0, 3, 1, 2)).float()

    def decode(self, embeddings: Tensor, centers: Tensor) -> Tensor:
        """Return images (N, CROP_SIZE, CROP_SIZE) from `embeddings` and crop `centers` (N, 3), camera mm."""
        return self.decoder(torch.cat([embeddings, centers / _MM_PER_METER], 1))[:, 0].float()

    def regress_joints(self, embeddings: Tensor) -> Tensor:
        """Return normalized joints (N, J, 3) for `embeddings` (N, code_size)."""
        with torch.autocast(embeddings.device.type, enabled=False):
            return self.head(embeddings).unflatten(1, (-1, 3))

    def predict(self, crops: Crops) -> tuple[np.ndarray, np.ndarray]:
        """Return the embeddings (N, code_size) of `crops`, and the joints (N, J, 3) in their camera mm."""
        with torch.inference_mode(), use_mixed_precision(self.device):
            batches = torch.tensor(crops.images, device=self.device).split(_INFERENCE_BATCH_SIZE)
            embeddings = torch.cat([self.encode(batch / BACKGROUND_VALUE) for batch in batches])
            normalized_joints = self.regress_joints(embeddings).cpu().numpy()
            return embeddings.cpu().numpy(), normalized_joints * CROP_RADIUS_MM + crops.centers[:, None]

    def predict_views(self, crops: Crops) -> np.ndarray:
        """Return the decoded images (N, CROP_SIZE, CROP_SIZE) of `crops`, in the units of `Crops.images`."""
        with torch.inference_mode():
            embeddings = torch.tensor(self.predict(crops)[0], device=self.device)
            centers = torch.tensor(crops.centers, device=self.device)
            return self.decode(embeddings, centers).cpu().numpy() * BACKGROUND_VALUE


def _initialize_weights(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(module.weight, 0, 0.02)
    network.to(memory_format=torch.channels_last)
