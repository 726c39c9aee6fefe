"""The frozen part of a keypoint model: the small DINOv2 (Oquab et al., 2023), or raw pixels."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError

_PIXEL_PATCH = 8

_PATCH, _WIDTH, _NUM_BLOCKS = 14, 384, 12
_HEADS = 6
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Backbone:
    """The choice of the frozen network that turns a view into a grid of features.

    Attributes:
        name: `dinov2`, which is pre-trained, or `pixels`, which only cuts the view into patches.
        grid: The patches along each side of a view.
        blocks: How many of DINOv2's blocks are run.
    """

    name: Literal["dinov2", "pixels"]
    grid: int
    blocks: int

    def __post_init__(self) -> None:
        for key, most in {"grid": 37, "blocks": _NUM_BLOCKS}.items():
            if not 2 <= getattr(self, key) <= most:
                raise InputError(f"{key} must be from 2 to {most}, not {getattr(self, key)}")

    @property
    def image_size(self) -> int:
        return self.grid * (_PATCH if self.name == "dinov2" else _PIXEL_PATCH)

    @property
    def channels(self) -> int:
        return _WIDTH if self.name == "dinov2" else 3 * _PIXEL_PATCH**2

    def build(self) -> nn.Module:
        """Builds a module from views (B, size, size, 3) to features (B, grid, grid, channels)."""
        return Dinov2(self.image_size, self.blocks) if self.name == "dinov2" else _Patches()


class _Patches(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        centred = images.movedim(-1, 1) / 64 - 2
        return functional.pixel_unshuffle(centred, _PIXEL_PATCH).movedim(1, -1)


class Dinov2(nn.Module):
    """Maps images (B, size, size, 3) in 0 to 255 to features (B, size / 14, size / 14, 384).

    Args:
        size: The images' side, a multiple of 14.
        blocks: How many of its 12 blocks are run.
    """

    def __init__(self, size: int, blocks: int) -> None:
        super().__init__()
        self.grid = size // _PATCH
        self.patches = nn.Conv2d(3, _WIDTH, _PATCH, _PATCH)
        self.first_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.places = nn.Parameter(torch.zeros(1, self.grid**2, _WIDTH))
        self.blocks = nn.Sequential(*(_Block() for _ in range(blocks)))

    def forward(self, images: Tensor) -> Tensor:
        mean, std = 255 * self.places.new_tensor([_MEAN, _STD])
        patches = self.patches(((images - mean) / std).movedim(-1, 1)).flatten(2).mT + self.places
        tokens = torch.cat([self.first_token.expand(len(images), 1, -1), patches], dim=1)
        features = self.blocks(tokens)[:, 1:].unflatten(1, (self.grid, self.grid))
        return functional.layer_norm(features, [_WIDTH])

    def load_published(self, path: Path) -> None:
        """Loads the weights from `model.safetensors` of `facebook/dinov2-small`."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            self.load_state_dict(self._converted(load_file(path)))
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{path} does not hold DINOv2's weights: {cause}") from error

    def _converted(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        places = published["embeddings.position_embeddings"]
        square = places[:, 1:].mT.unflatten(-1, (-1, round((places.shape[1] - 1) ** 0.5)))
        resized = functional.interpolate(square, self.grid, mode="bicubic", antialias=True)
        state = {
            "first_token": published["embeddings.cls_token"] + places[:, :1],
            "places": resized.flatten(2).mT,
        }
        for kind in ("weight", "bias"):
            state[f"patches.{kind}"] = published[f"embeddings.patch_embeddings.projection.{kind}"]
            for at in range(len(self.blocks)):
                block = _converted_block(published, f"encoder.layer.{at}", kind)
                state |= {f"blocks.{at}.{name}.{kind}": value for name, value in block.items()}
        return state


class _Linear(nn.Linear):
    """`nn.Linear` over tokens (B, N, C). With AMD's AVX-512, a convolution takes half the time."""

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.backends.cpu.get_cpu_capability() != "AVX512":
            return super().forward(tokens)
        maps = tokens[:, :, None].movedim(-1, 1)
        return functional.conv2d(maps, self.weight[..., None, None], self.bias)[..., 0].mT


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH, 1e-6), nn.LayerNorm(_WIDTH, 1e-6)
        self.qkv, self.merge = _Linear(_WIDTH, 3 * _WIDTH), _Linear(_WIDTH, _WIDTH)
        self.widen, self.narrow = _Linear(_WIDTH, 4 * _WIDTH), _Linear(4 * _WIDTH, _WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2)
        tokens = tokens + self.merge(attended)
        return tokens + self.narrow(functional.gelu(self.widen(self.norm2(tokens))))


def _converted_block(published: Mapping[str, Tensor], block: str, kind: str) -> dict[str, Tensor]:
    """Converts a block's weights or biases, with each LayerScale folded into its layer."""

    def of(layer: str) -> Tensor:
        return published[f"{block}.{layer}.{kind}"]

    def scaled(layer: str, number: int) -> Tensor:
        scales = published[f"{block}.layer_scale{number}.lambda1"]
        return (of(layer).t() * scales).t()

    return {
        "norm1": of("norm1"),
        "qkv": torch.cat([of(f"attention.attention.{part}") for part in ("query", "key", "value")]),
        "merge": scaled("attention.output.dense", 1),
        "norm2": of("norm2"),
        "widen": of("mlp.fc1"),
        "narrow": scaled("mlp.fc2", 2),
    }
