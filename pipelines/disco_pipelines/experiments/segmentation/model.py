"""A backbone's coarse scores, upsampled, under a fully connected CRF."""

from collections.abc import Sequence

import torch
from pydantic import Field, FiniteFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrize import register_parametrization

from disco.channels import for_convolutions
from disco.datasets.segments import IGNORED
from disco.structured.backbones import MAP_CHANNELS, MapBackbone, map_backbone
from disco.structured.dense import DenseCRF
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Settings
from disco_pipelines.experiments.structured.speeds import GroupedTrial


class Network(Settings):
    """`scale` resizes the network's input. The CRF and the metrics see the whole canvas."""

    frozen_stages: int = Field(ge=0)
    head_gain: PositiveFloat
    scale: float = Field(gt=0, le=4)


class Gains(Settings):
    """How many times as fast as the backbone each of the CRF's parameters learns."""

    weights: float = Field(ge=0)
    compatibility: float = Field(ge=0)
    log_widths: float = Field(ge=0)


class Crf(Settings):
    iterations: int = Field(ge=1, le=100)
    spatial_weight: FiniteFloat
    bilateral_weight: FiniteFloat
    spatial_width: float = Field(ge=0.5)
    bilateral_width: float = Field(ge=0.5)
    colour_width: float = Field(ge=1)
    gains: Gains


class SegmentationTrial(GroupedTrial):
    num_labels: int
    backbone: MapBackbone
    network: Network
    crf: Crf | None = None
    piecewise: bool = False

    def build(self) -> "Segmenter":
        return self.with_speeds(Segmenter(self))

    def speed(self, name: str) -> float:
        gains = self.crf.gains if self.crf else ()
        of_crf = {f"crf.parametrizations.{key}.original": gain for key, gain in gains if gain}
        return self.network.head_gain if name.startswith("unary.heads.") else of_crf.get(name, 1)


class Segmenter(nn.Module):
    def __init__(self, trial: SegmentationTrial) -> None:
        super().__init__()
        self.unary = _Scores(trial)
        self.crf = trial.crf and _crf(trial.num_labels, trial.crf)
        if trial.piecewise:
            self.unary.requires_grad_(False)
        self.piecewise = trial.piecewise

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        """The log loss of a labelled pixel. Half of the pictures are mirrored."""
        mirrored = noise.uniform() > 0
        batch = {name: _mirror(batch[name], mirrored) for name in ("image", "labels", "mask")}
        known = batch["labels"] != IGNORED
        log_marginals = self.log_marginals(batch, None if self.piecewise else noise)
        of_truth = log_marginals.gather(1, (batch["labels"].long() * known)[:, None])[:, 0]
        return -of_truth.where(known, 0).sum((1, 2)) / known.sum((1, 2)).clamp(min=1)

    def log_marginals(self, batch: Batch, noise: Noise | None = None) -> Tensor:
        logits = self.unary(batch["image"], noise)
        return (
            self.crf(logits, batch["image"], batch["mask"]) if self.crf else logits.log_softmax(1)
        )


class _Scores(nn.Module):
    """Scores from each of the last stages, added up on the grid of the finest."""

    def __init__(self, trial: SegmentationTrial) -> None:
        super().__init__()
        self.stages, self.network = map_backbone(trial.backbone), trial.network
        self.stages[: trial.network.frozen_stages].requires_grad_(False)
        widths = filter(None, MAP_CHANNELS[trial.backbone])
        self.heads = nn.ModuleList(nn.Conv2d(width, trial.num_labels, 1) for width in widths)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor, noise: Noise | None) -> Tensor:
        size = image.shape[2:]
        seen = _resize(image.float(), [round(self.network.scale * side) for side in size])
        maps = list(self.stages.outputs(for_convolutions(seen), noise))
        maps = maps[-len(self.heads) :]
        scores = [head(each) for head, each in zip(self.heads, maps, strict=True)]
        coarse = torch.stack([_resize(each, scores[0].shape[2:]) for each in scores]).sum(0)
        return _resize(coarse, size)


class _Offset(nn.Module):
    """Learns the offset from a first value, so that weight decay pulls back to that."""

    first: Tensor

    def __init__(self, first: Tensor) -> None:
        super().__init__()
        self.register_buffer("first", first.detach().clone())

    def forward(self, offset: Tensor) -> Tensor:
        return self.first + offset


def _crf(num_labels: int, settings: Crf) -> DenseCRF:
    crf = DenseCRF(num_labels, **settings.model_dump(exclude={"gains"}))
    for name, gain in settings.gains:
        offset = crf.get_parameter(name).requires_grad_(gain > 0)
        register_parametrization(crf, name, _Offset(offset))
        nn.init.zeros_(offset)
    return crf


def _resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(maps, list(size), mode="bilinear")


def _mirror(maps: Tensor, which: Tensor) -> Tensor:
    return maps.flip(-1).where(which.view(-1, *[1] * (maps.ndim - 1)), maps)
