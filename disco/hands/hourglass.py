"""An hourglass network, for the locator and the voting network, and its residual blocks."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from disco.devices import for_convolutions

STRIDE = 4


class Residual(nn.Sequential):
    """Adds its layers' output to its input. It starts as the identity, so it needs no norm."""

    def __init__(self, before: nn.Module, first: nn.Module, second: nn.Module) -> None:
        super().__init__(before, first, nn.ReLU(), second)
        for parameter in second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def convolution_block(width: int) -> Residual:
    return Residual(nn.ReLU(), *(nn.Conv2d(width, width, 3, padding=1) for _ in range(2)))


def dense_block(width: int) -> Residual:
    return Residual(nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, width))


class Hourglass(nn.Module):
    """Maps images to feature maps of a quarter of their resolution, as a small U-Net does.

    Args:
        inputs: The channels of the images.
        widths: The channels at each resolution, finest first. Each halves the one before.
        blocks: The residual blocks at each resolution, on the way down.
        outputs: The channels of the result.
    """

    def __init__(self, inputs: int, widths: Sequence[int], blocks: int, outputs: int) -> None:
        super().__init__()
        first = max(1, widths[0] // 2)
        stem = [nn.Conv2d(inputs, first, 4, 2, 1), nn.ReLU(), nn.Conv2d(first, widths[0], 4, 2, 1)]
        halvings = [[nn.ReLU(), nn.Conv2d(a, b, 3, 2, 1)] for a, b in pairwise(widths)]
        self.down = nn.ModuleList(
            nn.Sequential(*entry, *(convolution_block(width) for _ in range(blocks)))
            for entry, width in zip([stem, *halvings], widths, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(map(convolution_block, widths[:-1]))
        self.output = nn.Sequential(nn.ReLU(), nn.Conv2d(widths[0], outputs, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns maps (B, outputs, H / 4, W / 4), and the mean of the coarsest map."""
        maps, skips = for_convolutions(images), []
        for stage in self.down:
            maps = stage(maps)
            skips.append(maps)
        summary = maps.mean((2, 3))
        for skip, narrow, block in reversed([*zip(skips, self.narrow, self.up, strict=False)]):
            maps = block(skip + functional.interpolate(narrow(maps), skip.shape[2:]))
        return self.output(maps).float().contiguous(), summary.float()
