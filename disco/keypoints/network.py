"""The trained part of a keypoint model: from a view's features to samples, through heat maps."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.keypoints.backbones import Backbone

Kind = Literal["disco", "gaussian", "base", "marginal"]

_KEYS, _SUMMARY = 32, 8
_SHARPNESS = 6
"""The inverse temperature of the Gumbel softmax by which noise picks a hypothesis."""
_LABEL_WIDTH = 0.4
"""The standard deviation, in cells, of the Gaussian around a label that is a heat map's target."""
_TEMPERATURE = 2
"""Softens which hypothesis a label is credited to, since its joints are not independent."""


@dataclass(frozen=True)
class Architecture:
    """The sizes of the part that is trained.

    Attributes:
        width: The channels of the convolutional `blocks` over the features.
        hypotheses: How many alternative sets of heat maps they make.
        hidden_size: The width of the dense layers, which see the whole pose and the noise.
        noise_size: The length of the noise that those layers are given.
    """

    width: int
    blocks: int
    hypotheses: int
    hidden_size: int
    noise_size: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 1 <= value <= 4096:
                raise InputError(f"{name} must be from 1 to 4,096, not {value}")


class KeypointNet(DiscoNet):
    """Maps features (B, G, G, C) to samples (B, K, 2 J) in a view's coordinates.

    The encoder makes a few hypotheses, each with a probability and a heat map for each of J
    keypoints. The head blends them, reads a draft pose off the blend, corrects the heat maps in
    the light of that draft, and reads them again. Last it adds Gaussian noise, with a spread that
    it predicts. By `kind`:

    - `disco`: noise picks the hypothesis, and also enters the correction. So a sample can move a
      whole limb, or swap left with right.
    - `gaussian`: it does neither, so each coordinate has a Gaussian of its own.
    - `base`: nor is the spread predicted. One learnt number serves for all.
    - `marginal`: as `disco`, but the encoder ignores the features.
    """

    head: "_Head"
    _samples_at_once = 512

    def __init__(self, kind: Kind, points: int, backbone: Backbone, sizes: Architecture) -> None:
        layout = _Layout(points, backbone.grid, sizes)
        encoder = (
            _ConstantEncoder(layout) if kind == "marginal" else _Encoder(layout, backbone.channels)
        )
        head = _Head(kind, layout)
        super().__init__(encoder, head, noise_size=sum(head.noise_sizes))

    def heat_map_loss(self, encoded: Tensor, target: Tensor, observed: Tensor) -> Tensor:
        """Returns each example's loss for how the mixture of heat maps fits its labels.

        With one hypothesis, it is the mean cross-entropy of the observed keypoints' heat maps.
        """
        layout = self.head.layout
        heat, _, _, log_probs, _ = layout.split(encoded)
        offsets = (target[..., None] - layout.cells(target.device)) * layout.grid / _LABEL_WIDTH
        targets = (-offsets.square().sum(2) / 2).softmax(-1) * observed[..., None]
        fits = (targets[:, None] * heat).sum((2, 3)) / _TEMPERATURE
        return -_TEMPERATURE * (log_probs + fits).logsumexp(1) / observed.sum(1).clamp(min=1)

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        """Runs the head on unrepeated features, as the heat maps are too large to repeat."""
        centres, added_noise = self.head(features, noise)
        return centres + added_noise


@dataclass(frozen=True)
class _Layout:
    """The layout of the encoder's flat output."""

    points: int
    grid: int
    sizes: Architecture

    @property
    def map_counts(self) -> list[int]:
        """The channels of the heat maps (shared, then each hypothesis's), offsets and keys."""
        return [(1 + self.sizes.hypotheses) * self.points, 2 * self.points, _KEYS]

    @property
    def lengths(self) -> list[int]:
        maps = (count * self.grid**2 for count in self.map_counts)
        return [*maps, self.sizes.hypotheses, self.sizes.hidden_size]

    def split(self, encoded: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Splits the encoder's output for B views, M hypotheses, J keypoints and N cells.

        Returns:
            heat: (B, M, J, N), log-probabilities of the cells.
            places: (B, J, 2, N), where the keypoint is if it belongs to that cell.
            keys: (B, 32, N), what a cell looks like. The head corrects heat maps by querying these.
            log_probs: (B, M), of the hypotheses.
            context: (B, hidden_size), a summary of the view.
        """
        *maps, logits, context = encoded.float().split(self.lengths, dim=1)
        heat, offsets, keys = (part.unflatten(1, (-1, self.grid**2)) for part in maps)
        heat = heat.unflatten(1, (-1, self.points))
        heat = (heat[:, :1] + heat[:, 1:]).log_softmax(-1)
        places = self.cells(encoded.device) + offsets.unflatten(1, (-1, 2)) / self.grid
        return heat, places, keys, logits.log_softmax(1), context

    def cells(self, device: torch.device) -> Tensor:
        """Returns the cells' centres, as (2, N)."""
        line = (torch.arange(self.grid, device=device) + 0.5) / self.grid - 0.5
        return torch.stack(torch.meshgrid(line, line, indexing="xy")).flatten(1)

    def summarise(self, heat: Tensor, keys: Tensor) -> Tensor:
        """Reduces heat maps (B, K, J, N) to each one's mean position and keys, (B, K, 10 J)."""
        cells = 4 * self.cells(heat.device).expand(len(heat), -1, -1)
        found = heat.softmax(-1).flatten(1, 2) @ torch.cat([cells, keys[:, :_SUMMARY]], dim=1).mT
        return found.reshape(*heat.shape[:2], -1)


class _Encoder(nn.Module):
    def __init__(self, layout: _Layout, channels: int) -> None:
        super().__init__()
        self.layout, sizes = layout, layout.sizes
        width, hidden = sizes.width, sizes.hidden_size
        self.project = nn.Conv2d(channels, width, 1)
        self.places = nn.Parameter(0.1 * torch.randn(layout.grid, layout.grid, width))
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(sizes.blocks)), _Norm(width))
        self.maps = nn.Conv2d(width, sum(layout.map_counts), 1)
        self.context = nn.Sequential(
            nn.Linear(width + layout.points * (2 + _SUMMARY), hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
        )
        self.chances = _small_linear(hidden, sizes.hypotheses)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.project(features.float().movedim(-1, 1)) + self.places.movedim(-1, 0)
        hidden = self.blocks(hidden)
        maps = self.maps(hidden).contiguous().flatten(2)
        pose = self.layout.summarise(maps[:, None, : self.layout.points], maps[:, -_KEYS:])
        context = self.context(torch.cat([hidden.mean((2, 3)), pose[:, 0]], dim=1))
        return torch.cat([maps.flatten(1), self.chances(context.relu()), context], dim=1)


class _ConstantEncoder(nn.Module):
    def __init__(self, layout: _Layout) -> None:
        super().__init__()
        self.constant = nn.Parameter(0.1 * torch.randn(sum(layout.lengths)))

    def forward(self, features: Tensor) -> Tensor:
        return self.constant.expand(len(features), -1)


class _Block(nn.Module):
    """Depthwise convolutions, then an MLP for each cell, which also sees the mean of all cells."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # On a CPU, two of 3 × 3 take a quarter of the time of one of 5 × 5.
        self.mix = nn.Sequential(
            *(nn.Conv2d(width, width, 3, 1, 1, groups=width) for _ in range(2))
        )
        self.norm = _Norm(width)
        self.widen, self.narrow = nn.Conv2d(width, 2 * width, 1), nn.Conv2d(2 * width, width, 1)
        self.overall = nn.Linear(width, 2 * width)

    def forward(self, maps: Tensor) -> Tensor:
        mixed = self.norm(maps + self.mix(maps))
        hidden = self.widen(mixed) + self.overall(mixed.mean((2, 3)))[..., None, None]
        return maps + self.narrow(hidden.relu_())


class _Norm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class _Head(nn.Module):
    def __init__(self, kind: Kind, layout: _Layout) -> None:
        super().__init__()
        self.layout, points, sizes = layout, layout.points, layout.sizes
        hidden = sizes.hidden_size
        self.hidden = nn.Linear(hidden, hidden)
        self.draft = nn.Linear(points * (2 + _SUMMARY), hidden)
        self.first = _small_linear(hidden, points * _KEYS)
        self.second = _small_linear(hidden, points * (_KEYS + 4))
        self.log_spread = nn.Parameter(torch.zeros(())) if kind == "base" else None
        self.noise = nn.Linear(sizes.noise_size, hidden) if kind in ("disco", "marginal") else None
        optional = [sizes.noise_size, sizes.hypotheses] if self.noise else [0, 0]
        self.noise_sizes = [2 * points, *optional]

    def forward(self, encoded: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the positions that the heat maps give, and the Gaussian noise to add to them."""
        heat, places, keys, log_probs, context = self.layout.split(encoded)
        noise = noise.clamp(-1 + 1e-7, 1 - 1e-7)
        for_output, for_hidden, for_choice = noise.split(self.noise_sizes, dim=-1)
        log_probs, context = log_probs[:, None], context[:, None]
        if self.noise:
            gumbel = -(-(for_choice / 2 + 0.5).log()).log()
            log_probs = _SHARPNESS * (log_probs + gumbel)
            context = context + self.noise(for_hidden)
        heat = (log_probs.softmax(-1) @ heat.flatten(2)).unflatten(-1, heat.shape[2:])

        def corrections(queries: Tensor) -> Tensor:
            return (queries.reshape(len(keys), -1, _KEYS) @ keys).view_as(heat)

        hidden = self.hidden(context.relu()).relu()
        heat = heat + corrections(self.first(hidden))
        hidden = (hidden + self.draft(self.layout.summarise(heat, keys))).relu()
        outputs = self.second(hidden).unflatten(-1, (-1, _KEYS + 4)).float()
        queries, shifts, spreads = outputs.split([_KEYS, 2, 2], dim=-1)
        shares = (heat + corrections(queries)).float().softmax(-1)
        centres = (shares[..., None, :] * places[:, None]).sum(-1) + 0.1 * shifts
        spreads = 0.05 * functional.softplus(spreads + 0.5).flatten(2) + 1e-3
        if self.log_spread is not None:
            spreads = 0.1 * self.log_spread.exp()
        return centres.flatten(2), spreads * math.sqrt(2) * for_output.erfinv()


def _small_linear(inputs: int, outputs: int) -> nn.Linear:
    """Returns a linear layer that starts with small weights."""
    layer = nn.Linear(inputs, outputs)
    layer.weight.data *= 0.2
    return layer
