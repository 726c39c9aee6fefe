"""A DISCO Net for a table: from its raw numbers and codes to samples in the targets' units."""

import math
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from disco.generative.disconet import DiscoNet
from disco.generative.members import MEMBERS, Members
from disco.generative.scaling import Scaling, centre_and_scale
from disco.training.batches import Batch

_CLIP = 4
"""The standard deviations at which an input's effect levels off."""
_FARTHEST = 50
"""The standard deviations beyond which a target counts as no farther."""
_WAVE = 0.35
_ANCHORS = 8


class TableNet(Scaling, DiscoNet):
    """A mixture of `Members`, with the scaling of their inputs and outputs.

    Its input is a batch of `numbers` (B, P), with NaN where one is missing, and `categories`
    (B, Q). The first value of the noise picks the member that a sample comes from.
    """

    _samples_at_once = 2**20

    starts: Tensor
    centre: Tensor
    scale: Tensor
    spread: Tensor
    stretch: Tensor
    anchors: Tensor

    def __init__(
        self, numbers: int, categories: int, codes: int, targets: int, hidden_size: int
    ) -> None:
        Scaling.__init__(self, numbers)  # The members hold both its encoder and its head.
        self.members = Members(numbers, codes, targets, hidden_size)
        for name in ("centre", "scale"):
            self.register_buffer(name, torch.zeros(targets, dtype=torch.float64))
        self.register_buffer("starts", torch.zeros(categories, dtype=torch.int64))
        self.register_buffer("spread", torch.ones(targets))
        self.register_buffer("stretch", torch.zeros(targets))
        self.register_buffer("anchors", torch.zeros(_ANCHORS, self.members.noise_size))

    @classmethod
    def for_data(cls, data: Batch, hidden_size: int, generator: torch.Generator) -> Self:
        """An untrained network, scaled to a table that also has a `target` (N, D)."""
        numbers, target = data["numbers"], data["target"]
        sizes = data["categories"].amax(0).long() + 1
        net = cls(numbers.shape[1], len(sizes), int(sizes.sum()), target.shape[1], hidden_size)
        net.members.initialise(generator)
        net.starts = sizes.cumsum(0) - sizes
        half = 2 * torch.rand(_ANCHORS // 2, net.members.noise_size, generator=generator) - 1
        net.anchors = torch.cat([half, -half])
        net.centre, net.scale = centre_and_scale(target)
        net.scale_to(numbers)
        return net

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        counts = len(state["mean"]), len(state["starts"])
        _, codes, hidden_size = state["members.embeddings"].shape
        with torch.device("meta"):
            net = cls(*counts, codes, len(state["centre"]), hidden_size)
        net.anchors = state["anchors"]  # The first release had more, and no stretch.
        net.load_state_dict({"stretch": torch.zeros_like(state["spread"]), **state}, assign=True)
        return net

    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return 1 + self.members.noise_size

    def _encode(self, x: Batch) -> Tensor:
        features, codes = self.inputs(x)
        return self.members.encode(features[None], codes[None]).transpose(0, 1)

    def sample_rows(self, x: Batch, noise: Tensor, which: Tensor) -> Tensor:
        """As a call does, but `which` (B, K) says which row of `x` each sample is for."""
        return self._head(self._encode(x), noise, which)

    def _head(self, features: Tensor, noise: Tensor, which: Tensor | None = None) -> Tensor:
        encoded = features.transpose(0, 1)
        middles = self.middles(encoded)[:, :, 0]
        choice = ((noise[..., 0] + 1) * (MEMBERS / 2)).long().clamp(max=MEMBERS - 1)
        samples = encoded.new_empty(*choice.shape, len(self.centre))
        for member in range(MEMBERS):
            rows, columns = (choice == member).nonzero(as_tuple=True)
            own, theirs = slice(member, member + 1), noise[rows, columns, None, 1:].to(encoded)
            sources = rows if which is None else which[rows, columns]
            drawn = self.members.decode(encoded[own, sources], theirs, own)[0, :, 0]
            offsets = self.spread * (drawn - (middle := middles[member, sources]))
            samples[rows, columns] = middle + offsets + self.stretch * offsets.relu()
        return self.centre + self.scale * samples

    def middles(self, encoded: Tensor) -> Tensor:
        """About the mean of each member's samples, (M, N, 1, D), from which `spread` acts."""
        anchors = self.anchors.expand(encoded.shape[1], -1, -1)
        return self.members.decode(encoded, anchors).mean(2, keepdim=True)

    def points(self, batch: Batch, fold: int | None = None) -> Tensor:
        """The outputs (N, D) without noise: of one member, or the mean of all."""
        encoded = self._encode(batch).transpose(0, 1)
        silence = encoded.new_zeros(encoded.shape[1], 1, self.members.noise_size)
        each = self.members.decode(encoded, silence)[:, :, 0]
        return self.centre + self.scale * (each.mean(0) if fold is None else each[fold])

    def inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Turns a batch into the members' inputs: five features for each number, and the codes.

        A number's standard score keeps its size, and its rank is safe from outliers. A wave over
        the ranks makes it easy to learn an effect that is not monotone.
        """
        numbers = batch["numbers"]
        score = self.score(numbers)
        angle = 2 * math.pi * (rank := self.rank(numbers))
        features = [
            score / (1 + (score / _CLIP).square()).sqrt(),
            (rank - 0.5) * math.sqrt(12),
            _WAVE * angle.cos(),
            _WAVE * angle.sin(),
            numbers.isnan(),
        ]
        joined = torch.cat(features, dim=-1).nan_to_num_(0).to(self.spread)
        codes = batch["categories"] + self.starts
        ends = functional.pad(self.starts, (0, 1), value=self.members.embeddings.shape[1])[1:]
        return joined, codes.where(codes < ends, self.starts)  # Its rows may lack some codes.

    def standardise(self, target: Tensor) -> Tensor:
        scores = ((target - self.centre) / self.scale).nan_to_num_(0)
        return scores.clamp_(-_FARTHEST, _FARTHEST).to(self.spread)
