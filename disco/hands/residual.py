"""A residual network that regresses the pose directly: the modern recipe without voting."""

from dataclasses import dataclass

from torch import Tensor, nn

from disco.devices import for_convolutions
from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.hands.hourglass import convolution_block, dense_block
from disco.hands.skeleton import POSE_SCALE


@dataclass(frozen=True)
class ResidualArchitecture:
    """The sizes of a residual encoder, and of the head that is given the noise.

    Attributes:
        widths: The channels at each resolution, finest first. Each halves the one before.
        blocks: The residual blocks at each resolution.
        hidden_size: The width of the head.
    """

    widths: tuple[int, ...]
    blocks: int
    hidden_size: int
    noise_size: int

    def __post_init__(self) -> None:
        if min(*self.widths, self.blocks, self.hidden_size, self.noise_size) < 1 or not self.widths:
            raise InputError("it needs at least one width, and every size must be positive")


def residual_network(architecture: ResidualArchitecture, image_size: int, joints: int) -> DiscoNet:
    """Builds a network from crops (B, 1, size, size) to poses (B, K, 3 J) in crop space.

    Each block starts as the identity, which lets the encoder do without normalisation.
    """
    widths, hidden = architecture.widths, architecture.hidden_size
    encoder, side = nn.Sequential(_Heights(), nn.Conv2d(1, widths[0], 6, 4, 1)), image_size // 4
    for stage, width in enumerate(widths):
        if stage:
            encoder.extend([nn.ReLU(), nn.Conv2d(widths[stage - 1], width, 3, 2, 1)])
            side = (side + 1) // 2
        encoder.extend(convolution_block(width) for _ in range(architecture.blocks))
    encoder.extend([nn.ReLU(), nn.Flatten(), nn.Linear(widths[-1] * side**2, hidden)])
    head = nn.Sequential(
        _AddNoise(hidden, architecture.noise_size),
        dense_block(hidden),
        dense_block(hidden),
        _PoseLayer(hidden, 3 * joints),
    )
    return DiscoNet(encoder, head, noise_size=architecture.noise_size)


class _Heights(nn.Module):
    """Converts depths to heights above the cube's back, so that background and padding are zero."""

    def forward(self, crop: Tensor) -> Tensor:
        return for_convolutions(1 - crop)


class _AddNoise(nn.Module):
    def __init__(self, hidden_size: int, noise_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(noise_size, hidden_size, bias=False)

    def forward(self, joined: Tensor) -> Tensor:
        features, noise = joined.tensor_split([self.project.out_features], dim=1)
        return features + self.project(noise)


class _PoseLayer(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return POSE_SCALE * super().forward(x)
