"""The small DINOv2 (Oquab et al., 2023), a vision transformer, as a frozen source of features."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError

PATCH, WIDTH, NUM_BLOCKS = 14, 384, 12
_HEADS = 6
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dinov2(nn.Module):
    """From images (B, size, size, 3) in 0 to 255 to features (B, size / 14, size / 14, 384).

    Args:
        size: The images' side, a multiple of 14.
        blocks: How many of its 12 blocks are run.
    """

    def __init__(self, size: int, blocks: int) -> None:
        super().__init__()
        self.grid = size // PATCH
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.first_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.places = nn.Parameter(torch.zeros(1, self.grid**2, WIDTH))
        self.blocks = nn.Sequential(*(_Block() for _ in range(blocks)))

    def forward(self, images: Tensor) -> Tensor:
        mean, std = 255 * self.places.new_tensor([_MEAN, _STD])
        patches = self.patches(((images - mean) / std).movedim(-1, 1)).flatten(2).mT + self.places
        tokens = torch.cat([self.first_token.expand(len(images), 1, -1), patches], dim=1)
        features = self.blocks(tokens)[:, 1:].unflatten(1, (self.grid, self.grid))
        return functional.layer_norm(features, [WIDTH])

    def load_published(self, path: Path) -> None:
        """Take the weights from `model.safetensors` of `facebook/dinov2-small`."""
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
                state |= {f"blocks.{at}.{name}.{kind}": each for name, each in block.items()}
        return state


class Dense(nn.Linear):
    """`nn.Linear` over tokens (B, N, C). With AMD's AVX-512, a convolution takes half the time."""

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.backends.cpu.get_cpu_capability() != "AVX512":
            return super().forward(tokens)
        maps = tokens[:, :, None].movedim(-1, 1)
        return functional.conv2d(maps, self.weight[..., None, None], self.bias)[..., 0].mT


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.qkv, self.merge = Dense(WIDTH, 3 * WIDTH), Dense(WIDTH, WIDTH)
        self.widen, self.narrow = Dense(WIDTH, 4 * WIDTH), Dense(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2)
        tokens = tokens + self.merge(attended)
        return tokens + self.narrow(functional.gelu(self.widen(self.norm2(tokens))))


def _converted_block(published: Mapping[str, Tensor], block: str, kind: str) -> dict[str, Tensor]:
    """Its weights or its biases. A layer's learnt scales are folded into the layer."""

    def of(layer: str) -> Tensor:
        return published[f"{block}.{layer}.{kind}"]

    def scaled(layer: str, number: int) -> Tensor:
        scales = published[f"{block}.layer_scale{number}.lambda1"]
        return (of(layer).t() * scales).t()

    return {
        "norm1": of("norm1"),
        "qkv": torch.cat([of(f"attention.attention.{each}") for each in ("query", "key", "value")]),
        "merge": scaled("attention.output.dense", 1),
        "norm2": of("norm2"),
        "widen": of("mlp.fc1"),
        "narrow": scaled("mlp.fc2", 2),
    }
