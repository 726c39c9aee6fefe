"""The frozen part of a keypoint model, from a view's pixels to a grid of features."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError
from disco.keypoints import dinov2

_PIXEL_PATCH = 8


@dataclass(frozen=True)
class Backbone:
    """Which frozen network describes a view.

    Attributes:
        name: `dinov2`, which is pre-trained, or `pixels`, which only cuts the view into patches.
        grid: The patches along each side of a view.
        blocks: How many of DINOv2's blocks are run.
    """

    name: Literal["dinov2", "pixels"]
    grid: int
    blocks: int

    def __post_init__(self) -> None:
        for key, most in {"grid": 37, "blocks": dinov2.NUM_BLOCKS}.items():
            if not 2 <= getattr(self, key) <= most:
                raise InputError(f"{key} must be from 2 to {most}, not {getattr(self, key)}")

    @property
    def image_size(self) -> int:
        return self.grid * (dinov2.PATCH if self.name == "dinov2" else _PIXEL_PATCH)

    @property
    def channels(self) -> int:
        return dinov2.WIDTH if self.name == "dinov2" else 3 * _PIXEL_PATCH**2

    def build(self) -> nn.Module:
        """Maps views (B, size, size, 3) to (B, grid, grid, channels), once it has its weights."""
        return dinov2.Dinov2(self.image_size, self.blocks) if self.name == "dinov2" else _Patches()


class _Patches(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        centred = images.movedim(-1, 1) / 64 - 2
        return functional.pixel_unshuffle(centred, _PIXEL_PATCH).movedim(1, -1)
