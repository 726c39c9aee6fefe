"""Image networks as a row of stages, so that the first ones can be frozen and run only once."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Literal, Self

import torch
from torch import Tensor, nn

from disco.errors import InputError
from disco.training.noise import Noise

Backbone = Literal["small", "resnet18", "alexnet"]
NUM_STAGES = {"small": 2, "resnet18": 5, "alexnet": 4}
NUM_FEATURES = {"small": 64, "resnet18": 512, "alexnet": 4096}


class Stages(nn.Sequential):
    """Batch norms keep their statistics, and dropout draws from a `Noise`.

    So an example's output depends neither on its batch nor on its worker.
    """

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.training = mode
        return self

    def forward(self, x: Tensor, noise: Noise | None = None) -> Tensor:
        for layer in (layer for stage in self for layer in stage.children()):
            x = layer(x)
            if isinstance(layer, nn.Dropout) and self.training and noise:
                x = x * (noise.uniform(*x.shape[1:]) > 2 * layer.p - 1) / (1 - layer.p)
        return x


def backbone(name: Backbone, weights: Path | None = None, part: slice = slice(None)) -> Stages:
    """From images (B, 3, H, W) in 0 to 255 to features (B, F); or a `part` of those stages."""
    first, *others = {"small": _small, "resnet18": _resnet18, "alexnet": _alexnet}[name](weights)
    stages = [nn.Sequential(*layers) for layers in ([_Normalise(), *first], *others)]
    return Stages(*stages[part]).eval()


class _Normalise(nn.Module):
    """By ImageNet's channel statistics."""

    def forward(self, images: Tensor) -> Tensor:
        statistics = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
        mean, std = 255 * torch.tensor(statistics, device=images.device)[..., None, None]
        return (images - mean) / std


def _small(_: Path | None) -> list[list[nn.Module]]:
    return [
        [nn.Conv2d(3, 32, 5, 2, 2), nn.ReLU()],
        [nn.Conv2d(32, 64, 3, 1, 1), nn.AdaptiveMaxPool2d(1), nn.ReLU(), nn.Flatten()],
    ]


def _resnet18(weights: Path | None) -> list[list[nn.Module]]:
    import timm

    parts = dict(_loaded(timm.create_model("resnet18"), weights).named_children())
    stages = ["conv1 bn1 act1 maxpool", "layer1", "layer2", "layer3", "layer4 global_pool"]
    return [[parts[name] for name in stage.split()] for stage in stages]


def _alexnet(weights: Path | None) -> list[list[nn.Module]]:
    import torchvision

    net = torchvision.models.alexnet()
    _loaded(net, weights)
    features, dense = list(net.features), list(net.classifier)
    return [features[:6], [*features[6:], net.avgpool, nn.Flatten()], dense[:3], dense[3:6]]


def _loaded(network: nn.Module, weights: Path | None) -> nn.Module:
    from safetensors import SafetensorError

    if weights:
        try:  # torch reads safetensors too.
            network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
        except (OSError, EOFError, RuntimeError, UnpicklingError, SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{weights} does not hold this backbone's weights: {cause}") from error
    return network
