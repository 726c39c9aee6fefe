"""A DISCO Net for a table: from its raw numbers and codes to samples in the targets' units."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.generative.members import MEMBERS, Members
from disco.training.batches import Batch

_KNOTS = 64
_CLIP = 4
"""The standard deviations at which an input's effect levels off."""
_FARTHEST = 50
"""The standard deviations beyond which a target counts as no farther."""
_WAVE = 0.35
_ANCHORS = 32


class TableNet(DiscoNet):
    """A mixture of `Members`, with the scaling of their inputs and outputs.

    Its input is a batch of `numbers` (B, P), with NaN where one is missing, and `categories`
    (B, Q). The first value of the noise picks the member that a sample comes from.
    """

    _samples_at_once = 2**20

    mean: Tensor
    gain: Tensor
    knots: Tensor
    ranks: Tensor
    starts: Tensor
    centre: Tensor
    scale: Tensor
    spread: Tensor
    anchors: Tensor

    def __init__(
        self, numbers: int, categories: int, codes: int, targets: int, hidden_size: int
    ) -> None:
        nn.Module.__init__(self)  # The members hold both its encoder and its head.
        self.members = Members(numbers, codes, targets, hidden_size)
        shapes = {
            **dict.fromkeys(("mean", "gain"), (numbers,)),
            **dict.fromkeys(("knots", "ranks"), (numbers, _KNOTS)),
            **dict.fromkeys(("centre", "scale"), (targets,)),
        }
        for name, shape in shapes.items():  # Single precision would lose a timestamp's digits.
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("starts", torch.zeros(categories, dtype=torch.int64))
        self.register_buffer("spread", torch.ones(targets))
        self.register_buffer("anchors", torch.zeros(_ANCHORS, self.members.noise_size))

    @classmethod
    def for_data(cls, data: Batch, hidden_size: int, generator: torch.Generator) -> "TableNet":
        """An untrained network, scaled to a table that also has a `target` (N, D)."""
        numbers, target = data["numbers"], data["target"]
        sizes = data["categories"].amax(0).long() + 1
        net = cls(numbers.shape[1], len(sizes), int(sizes.sum()), target.shape[1], hidden_size)
        net.members.initialise(generator)
        net.starts = sizes.cumsum(0) - sizes
        half = 2 * torch.rand(_ANCHORS // 2, net.members.noise_size, generator=generator) - 1
        net.anchors = torch.cat([half, -half])
        net.centre, net.scale = target.median(0).values, _robust_deviation(target)
        if not net.scale.isfinite().all():
            raise InputError("the targets are too large to compute their variance")
        for at, column in enumerate(numbers.T):
            if len(known := column[~column.isnan()].sort().values):
                net._describe(at, known)
        return net

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> "TableNet":
        counts = len(state["mean"]), len(state["starts"])
        _, codes, hidden_size = state["members.embeddings"].shape
        with torch.device("meta"):
            net = cls(*counts, codes, len(state["centre"]), hidden_size)
        net.load_state_dict(state, assign=True)
        return net

    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return 1 + self.members.noise_size

    def _encode(self, x: Batch) -> Tensor:
        features, codes = self.inputs(x)
        return self.members.encode(features[None], codes[None]).transpose(0, 1)

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        encoded = features.transpose(0, 1)
        middles = self.middles(encoded)[:, :, 0]
        choice = ((noise[..., 0] + 1) * (MEMBERS / 2)).long().clamp(max=MEMBERS - 1)
        samples = encoded.new_empty(*choice.shape, len(self.centre))
        for member in range(MEMBERS):
            rows, columns = (choice == member).nonzero(as_tuple=True)
            own, theirs = slice(member, member + 1), noise[rows, columns, None, 1:].to(encoded)
            drawn = self.members.decode(encoded[own, rows], theirs, own)[0, :, 0]
            samples[rows, columns] = middles[member, rows].lerp(drawn, self.spread)
        return self.centre + self.scale * samples

    def middles(self, encoded: Tensor) -> Tensor:
        """About the mean of each member's samples, (M, N, 1, D), from which `spread` acts."""
        anchors = self.anchors.expand(encoded.shape[1], -1, -1)
        return self.members.decode(encoded, anchors).mean(2, keepdim=True)

    def inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Turns a batch into the members' inputs: five features for each number, and the codes.

        A number's standard score keeps its size, and its rank is safe from outliers. A wave over
        the ranks makes it easy to learn an effect that is not monotone.
        """
        numbers = batch["numbers"]
        score = ((numbers - self.mean) * self.gain).clamp(-1e6, 1e6)
        angle = 2 * math.pi * (rank := self._rank(numbers))
        features = [
            score / (1 + (score / _CLIP).square()).sqrt(),
            (rank - 0.5) * math.sqrt(12),
            _WAVE * angle.cos(),
            _WAVE * angle.sin(),
            numbers.isnan(),
        ]
        joined = torch.cat(features, dim=-1).nan_to_num_(0).to(self.spread)
        return joined, batch["categories"] + self.starts

    def standardise(self, target: Tensor) -> Tensor:
        scores = ((target - self.centre) / self.scale).nan_to_num_(0)
        return scores.clamp_(-_FARTHEST, _FARTHEST).to(self.spread)

    def _describe(self, at: int, ordered: Tensor) -> None:
        deviation = _deviation(ordered)
        self.mean[at], self.gain[at] = ordered.mean(), 1 / deviation if deviation else 0
        self.knots[at] = knots = ordered[torch.arange(_KNOTS) * (len(ordered) - 1) // (_KNOTS - 1)]
        below, up_to = (torch.searchsorted(ordered, knots, right=side) for side in (False, True))
        self.ranks[at] = (below + up_to) / (2 * len(ordered))

    def _rank(self, numbers: Tensor) -> Tensor:
        """Each number's rank among the training values, interpolated so that it never jumps."""
        columns = numbers.T.contiguous()
        above = torch.searchsorted(self.knots, columns).clamp_(1, _KNOTS - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        way = ((columns - low) / (high - low).clamp_(min=1e-300)).clamp_(0, 1)
        return self.ranks.gather(1, above - 1).lerp_(self.ranks.gather(1, above), way).T


def _robust_deviation(values: Tensor) -> Tensor:
    """The standard deviation with the outer 1% of values clipped, unless only those vary."""
    outer = 1 + len(values) // 200
    low, high = (values.kthvalue(k, dim=0).values for k in (1 + outer, len(values) - outer))
    return torch.where(low < high, _deviation(values.clamp(low, high)), _deviation(values))


def _deviation(values: Tensor) -> Tensor:
    """The standard deviation, computed so that it is exactly zero for a constant column."""
    return (values - values[0]).std(0, correction=0)
