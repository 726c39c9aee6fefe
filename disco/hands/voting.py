"""A network in which every part of the crop votes for each joint, under a head that samples."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.hands.augmentation import turn_crops
from disco.hands.hourglass import STRIDE, Hourglass, dense_block
from disco.hands.metrics import joint_errors
from disco.hands.skeleton import POSE_SCALE
from disco.hands.widening import TYPICAL_SPREAD, Parts, Widening
from disco.training.noise import Noise

MAX_VIEWS = 64

_PROBE_PAIRS = 32
"""The fixed, opposite draws from which the mean and the spread of a frame's samples are found."""


@dataclass(frozen=True)
class VotingArchitecture:
    """The sizes of a `VotingNet`, and the views in which it sees a crop.

    Attributes:
        widths: The channels at each resolution. The first is that of the votes.
        blocks: The residual blocks at each resolution.
        hidden_size: The width of the head.
        views: How many copies of a crop are seen, turned evenly up to `turn_degrees` either way.
        mirror: Whether every second view is mirrored.
    """

    widths: tuple[int, ...]
    blocks: int
    hidden_size: int
    noise_size: int
    views: int = 1
    turn_degrees: float = 0.0
    mirror: bool = False

    def __post_init__(self) -> None:
        if min(*self.widths, self.blocks, self.hidden_size, self.noise_size) < 1 or not self.widths:
            raise InputError("it needs at least one width, and every size must be positive")
        if not 1 <= self.views <= MAX_VIEWS:
            raise InputError(f"views must be from 1 to {MAX_VIEWS}, not {self.views}")


class Votes(NamedTuple):
    """What the N cells of a map say of J joints, in the crop's view.

    Attributes:
        log_weights: (B, J, N), normalised over the cells.
        places: Where each cell puts each joint, (B, J, 3, N).
        cells: Where the cells themselves lie, (3, N).
        summary: Features of the whole crop, (B, C).
    """

    log_weights: Tensor
    places: Tensor
    cells: Tensor
    summary: Tensor

    def features(self) -> Tensor:
        """The draft pose (3 J), how much the votes disagree on it (3 J), and the summary."""
        weights = self.log_weights.exp()[:, :, None]
        draft = (weights * self.places).sum(-1)
        variance = (weights * (self.places - draft[..., None]).square()).sum(-1)
        disagreement = (variance / TYPICAL_SPREAD**2 + 0.04).log() / 2
        summary = functional.layer_norm(self.summary, self.summary.shape[1:])
        return torch.cat([draft.flatten(1), disagreement.flatten(1), summary], dim=1)

    def loss(self, pose: Tensor) -> Tensor:
        """Cells near a joint should have its weight, and each should vote for its true place."""
        joints, cell_area = pose.unflatten(1, (-1, 3, 1)), 4 / self.cells.shape[1]
        distances = (self.cells[:2] - joints[:, :, :2]).square().sum(2)
        near = (-0.8 * distances / cell_area).softmax(-1)
        errors = (self.places - joints).abs().sum(2)
        draft = (self.log_weights.exp()[:, :, None] * self.places).sum(-1)
        dense = (near * (2 * errors - 0.02 * self.log_weights)).sum(-1)
        return pose_loss(draft.flatten(1), pose) + dense.mean(1)


def pose_loss(found: Tensor, pose: Tensor) -> Tensor:
    """The mean joint error, with its weight among the other losses."""
    return 4 * joint_errors(found, pose).mean(1)


def mlp_on_votes(architecture: VotingArchitecture, joints: int) -> nn.Module:
    """Maps the features of votes to a number for each coordinate."""
    hidden, features = architecture.hidden_size, 6 * joints + architecture.widths[-1]
    blocks = dense_block(hidden), dense_block(hidden)
    return nn.Sequential(nn.Linear(features, hidden), *blocks, nn.Linear(hidden, 3 * joints))


class Voter(nn.Module):
    """Maps crops (B, 1, S, S) to `Votes`."""

    def __init__(self, architecture: VotingArchitecture, joints: int) -> None:
        super().__init__()
        self.network = Hourglass(2, architecture.widths, architecture.blocks, 4 * joints)

    def forward(self, crops: Tensor) -> Votes:
        if crops.shape[-1] < STRIDE:
            raise InputError(f"the voting network needs crops of {STRIDE} pixels or more")
        maps, summary = self.network(_relief(crops))
        scores, offsets = maps.flatten(2).unflatten(1, (-1, 4)).tensor_split([1], dim=2)
        ticks = (2 * torch.arange(maps.shape[-1], device=maps.device) + 1) / maps.shape[-1] - 1
        right, up = torch.meshgrid(ticks, -ticks, indexing="xy")
        cells = torch.stack([right, up, 0 * up]).flatten(1)
        return Votes(scores[:, :, 0].log_softmax(-1), cells + POSE_SCALE * offsets, cells, summary)


class SamplingHead(nn.Module):
    """Maps features (B, K or 1, F) and noise (B, K, Z) to whole poses around the features'."""

    def __init__(self, architecture: VotingArchitecture, joints: int) -> None:
        super().__init__()
        hidden = architecture.hidden_size
        self.context = nn.Linear(6 * joints + architecture.widths[-1], hidden)
        self.noise = nn.Linear(architecture.noise_size, hidden, bias=False)
        self.offsets = nn.Sequential(*map(dense_block, 2 * [hidden]), nn.Linear(hidden, 3 * joints))
        self.log_scales = nn.Sequential(nn.ReLU(), nn.Linear(hidden, joints))

    def forward(self, features: Tensor, noise: Tensor) -> Tensor:
        context = self.context(features)
        offsets = self.offsets(context + self.noise(noise)).float().unflatten(-1, (-1, 3))
        scales = TYPICAL_SPREAD * (0.3 * self.log_scales(context).float()).exp()
        offsets = (scales[..., None] * offsets).flatten(-2)
        return features[..., : offsets.shape[-1]] + offsets


class VotingNet(DiscoNet):
    """A network from crops (B, 1, S, S) to poses (B, K, 3 J) in the crop's view.

    It sees a crop in several turned views. Their mean pose is the middle of the samples, and each
    sample's offset comes from one view, which its first value of noise picks. The views disagree
    on a pose unlike those of training, and so widen the samples where that is needed.

    Attributes:
        turns: For each view, the matrix (3, 3) that takes a joint there.
    """

    turns: Tensor
    probes: Tensor

    def __init__(self, architecture: VotingArchitecture, joints: int) -> None:
        head = SamplingHead(architecture, joints)
        super().__init__(Voter(architecture, joints), head, noise_size=1 + architecture.noise_size)
        self.refiner, self.widening = mlp_on_votes(architecture, joints), Widening()
        self.outputs = 3 * joints
        self.register_buffer("turns", _turns(architecture))
        draws = Noise(torch.arange(1), "probes").uniform(_PROBE_PAIRS, self.noise_size)
        probes = torch.cat([draws, -draws], dim=1)
        probes[..., 0] = torch.linspace(-1, 1, 2 * _PROBE_PAIRS + 1)[1::2].repeat(2)  # All views.
        self.register_buffer("probes", probes)

    def refine(self, features: Tensor) -> Tensor:
        """Corrects the draft pose in the votes' features, by what all joints say together."""
        draft, rest = features.tensor_split([self.outputs], dim=-1)
        return torch.cat([draft + TYPICAL_SPREAD * self.refiner(features).float(), rest], dim=-1)

    def encode_views(self, crops: Tensor) -> Tensor:
        """The refined features of each view, (B, V, F)."""
        views = (turn_crops(crops[:, 0], turn[:2, :2])[:, None] for turn in self.turns)
        return self.refine(torch.stack([self.encoder(view).features() for view in views], dim=1))

    def poses_of_views(self, features: Tensor) -> Tensor:
        """Each view's pose (B, V, 3 J), turned back."""
        return _turn_back(features[..., : self.outputs], self.turns)

    def parts(self, features: Tensor, noise: Tensor) -> Parts:
        """The samples for noise (B, K, Z), before their widening."""
        probed = self._draw(features, self.probes.expand(len(features), -1, -1))
        return Parts(
            self.poses_of_views(features).mean(1, keepdim=True),
            self._draw(features, noise) - probed.mean(1, keepdim=True),
            probed.var(1).mean(1).sqrt()[:, None, None],
        )

    def _draw(self, features: Tensor, noise: Tensor) -> Tensor:
        view = ((noise[..., 0] + 1) / 2 * len(self.turns)).long().clamp(0, len(self.turns) - 1)
        poses = self.head(features.take_along_dim(view[..., None], dim=1), noise[..., 1:])
        return _turn_back(poses, self.turns[view])

    def _encode(self, x: Tensor) -> Tensor:
        return self.encode_views(x)

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        return self.widening(self.parts(features, noise))


def _turn_back(poses: Tensor, turns: Tensor) -> Tensor:
    """Poses (..., 3 J) from their views (..., 3, 3)."""
    return (poses.unflatten(-1, (-1, 1, 3)) * turns[..., None, :, :]).sum(-1).flatten(-2)


def _turns(architecture: VotingArchitecture) -> Tensor:
    count, most = architecture.views, math.radians(architecture.turn_degrees)
    matrices = []
    for view in range(count):
        angle = most * (2 * view + 1 - count) / max(1, count - 1)
        cos, sin, side = math.cos(angle), math.sin(angle), (-1) ** (view * architecture.mirror)
        matrices.append([[side * cos, side * sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return torch.tensor(matrices)


def _relief(crops: Tensor) -> Tensor:
    """Heights above the cube's back, and their fine detail, which tells a finger from the palm."""
    heights = 1 - crops
    surface = (heights > 0).to(heights.dtype)
    detail = surface * (heights - _box_sums(heights) / _box_sums(surface).clamp(min=1))
    return torch.cat([heights, (10 * detail).clamp(-1, 1)], dim=1)


def _box_sums(images: Tensor) -> Tensor:
    """Over the 5 × 5 pixels around each. On a CPU this is ten times as fast as pooling."""
    height, width = images.shape[-2:]
    padded = functional.pad(images, (2, 2, 2, 2))
    rows = reduce(add, (padded[..., at : at + height, :] for at in range(5)))
    return reduce(add, (rows[..., at : at + width] for at in range(5)))
