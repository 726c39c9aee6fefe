"""A table's sampling network: the scaling of its inputs, and an ensemble of small DISCO Nets."""

import math
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.training.batches import Batch

FOLDS = 5
"""Every part of a model is fitted once without each fold, so an ensemble has so many members."""
FEWEST_POOLED = 3
"""Each value of an input that a model stores is the mean of at least so many rows."""

_ALL = slice(None)
_KNOTS, _ANCHORS = 64, 8
_FEATURES = 5
"""For each number. The last says that it is missing."""
_BINARY_NOISE = 2
"""This much of the noise is ±1, with which a network can leave the gap between two modes empty."""
_CLIP = 4
"""The standard deviations at which an input's effect levels off."""
_FARTHEST = 50
"""The standard deviations beyond which a target counts as no farther."""
_WAVE = 0.35


class Scaling(nn.Module):
    """Maps numbers (N, P) to their standard scores, and to their ranks among the training values.

    Attributes:
        knots: Evenly spaced quantiles of each column, whose `ranks` are interpolated.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        # Single precision would lose a timestamp's digits.
        self.mean = nn.Buffer(torch.zeros(count, dtype=torch.float64))
        self.inverse_std = nn.Buffer(torch.zeros(count, dtype=torch.float64))
        self.knots = nn.Buffer(torch.zeros(count, _KNOTS, dtype=torch.float64))
        self.ranks = nn.Buffer(torch.zeros(count, _KNOTS, dtype=torch.float64))

    def scale_to(self, numbers: Tensor) -> None:
        for at, column in enumerate(numbers.T):
            ordered = column[~column.isnan()].double().sort().values
            if not len(ordered):
                continue
            std = _std(ordered)
            self.mean[at], self.inverse_std[at] = ordered.mean(), 1 / std if std else 0
            ordered = pooled(ordered)
            knots = ordered[torch.arange(_KNOTS) * (len(ordered) - 1) // (_KNOTS - 1)]
            below, up_to = (torch.searchsorted(ordered, knots, right=end) for end in (False, True))
            self.knots[at], self.ranks[at] = knots, (below + up_to) / (2 * len(ordered))

    def score(self, numbers: Tensor) -> Tensor:
        return ((numbers - self.mean) * self.inverse_std).clamp(-1e6, 1e6)

    def rank(self, numbers: Tensor) -> Tensor:
        """Returns ranks in [0, 1], interpolated so that they never jump."""
        columns = numbers.T.contiguous()
        above = torch.searchsorted(self.knots, columns).clamp_(1, _KNOTS - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        way = ((columns - low) / (high - low).clamp_(min=1e-300)).clamp_(0, 1)
        return self.ranks.gather(1, above - 1).lerp_(self.ranks.gather(1, above), way).T


def pooled(ordered: Tensor) -> Tensor:
    """Replaces sorted values by the means of a few neighbours, so that none is one row's own."""
    pools = max(1, len(ordered) // FEWEST_POOLED)
    pool = torch.arange(len(ordered)) * pools // len(ordered)
    least = ordered[torch.searchsorted(pool, pool)]  # Equal values then keep their last digit.
    return least + (torch.bincount(pool, ordered - least) / torch.bincount(pool))[pool]


def centre_and_scale(values: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each column's median and standard deviation, ignoring NaN.

    The outer 5% are clipped first, unless only those vary.
    """
    centre, scale = values.new_zeros(2, values.shape[1])
    for at, column in enumerate(values.T):
        ordered = column[~column.isnan()].sort().values
        if count := len(ordered):
            inner = ordered.clamp(ordered[count // 40], ordered[-1 - count // 40])
            centre[at], scale[at] = ordered[(count - 1) // 2], _std(inner) or _std(ordered)
    return centre, scale


def _std(values: Tensor) -> Tensor:
    """The standard deviation, computed so that it is exactly zero for a constant column."""
    return (values - values[0]).std(0, correction=0)


class Ensemble(nn.Module):
    """One network for each fold, which computes location(x) + scale(x) · head(x, z).

    The members run as one batch of matrix products: the first axis M of every tensor is theirs.

    Args:
        numbers: The count of numeric inputs.
        codes: The count of codes, over all inputs that are categories.
        targets: The count D of outputs.
    """

    def __init__(self, numbers: int, codes: int, targets: int, hidden_size: int) -> None:
        super().__init__()
        head_size, features = 28 + 4 * targets, _FEATURES * numbers
        self.noise_size, self._parts = 6 + 2 * targets, [head_size, targets, targets]
        self.log_gates = nn.Parameter(torch.zeros(FOLDS, 1, features))
        self.embeddings = nn.Parameter(torch.zeros(FOLDS, codes, hidden_size))
        self.first, self.second = _Linear(features, hidden_size), _Linear(hidden_size, hidden_size)
        self.summary = _Linear(hidden_size, sum(self._parts))
        self.noise = _Linear(self.noise_size, head_size)
        self.third, self.last = _Linear(head_size, head_size), _Linear(head_size, targets)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draws the weights. Labels and missing numbers have no effect until they are trained."""
        for layer in (self.first, self.second, self.summary, self.noise, self.third, self.last):
            layer.weight.normal_(generator=generator).div_(math.sqrt(layer.weight.shape[1]))
        self.first.weight.unflatten(1, (_FEATURES, -1))[:, -1] = 0
        self.summary.weight[..., self._parts[0] :] *= 0.1
        self.noise.weight.mul_(math.sqrt(3))  # Uniform noise has a variance of a third.

    @torch.no_grad()
    def damp(self, numbers: slice) -> None:
        """Makes some inputs start with a small effect, since they could help to memorise rows."""
        self.log_gates.unflatten(-1, (_FEATURES, -1))[..., numbers] -= 1.5

    def encoder_weights(self) -> list[Tensor]:
        """The weights through which the samples depend on the inputs."""
        return [self.embeddings, self.first.weight, self.second.weight, self.summary.weight]

    def encode(self, features: Tensor, codes: Tensor) -> Tensor:
        """Computes all that the head needs of N rows: (M or 1, N, ·) to (M, N, ·)."""
        hidden = self.first(features * self.log_gates.exp())
        if codes.shape[-1]:
            starts = self.embeddings.shape[1] * torch.arange(FOLDS, device=codes.device)
            bags = (codes + starts[:, None, None]).flatten(0, 1)
            labels = functional.embedding_bag(bags, self.embeddings.flatten(0, 1), mode="sum")
            hidden = hidden + labels.view_as(hidden)
        return self.summary(self.second(hidden.relu()).relu())

    def decode(self, encoded: Tensor, noise: Tensor, members: slice = _ALL) -> Tensor:
        """Computes samples (M, N, K, D) from noise (N, K, noise_size), for all members or some."""
        shift, location, scale = encoded[:, :, None].split(self._parts, dim=-1)
        shape = noise.shape[:2]
        noise = torch.cat([noise[..., :_BINARY_NOISE].sign(), noise[..., _BINARY_NOISE:]], dim=-1)
        hidden = self.noise(noise.to(encoded).flatten(0, 1).expand(len(encoded), -1, -1), members)
        hidden = (hidden.unflatten(1, shape) + shift).relu_().flatten(1, 2)
        offsets = self.last(self.third(hidden, members).relu_(), members).unflatten(1, shape)
        return location + functional.softplus(scale) * offsets


class _Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(FOLDS, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(FOLDS, 1, outputs))

    def forward(self, x: Tensor, members: slice = _ALL) -> Tensor:
        if members == _ALL:  # The backward pass of a slice would copy each gradient.
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.baddbmm(self.bias[members], x, self.weight[members])


class TableNet(Scaling):
    """The mixture of an `Ensemble`'s members, with the scaling of their inputs and outputs.

    Its input is a batch of `numbers` (B, P), with NaN for a missing one, and `categories` (B, Q).

    Attributes:
        starts: Where each category's codes start among the embeddings.
        centre, scale: Turn standardised outputs into the targets' units.
        spread: Widens each target's samples around their mean. It is fitted on held-out rows.
        stretch: Widens the upper half further, for a long tail.
        anchors: Fixed draws of the noise, from which that mean is estimated.
    """

    def __init__(
        self, numbers: int, categories: int, codes: int, targets: int, hidden_size: int
    ) -> None:
        super().__init__(numbers)
        self.ensemble = Ensemble(numbers, codes, targets, hidden_size)
        self.noise_size = 1 + self.ensemble.noise_size
        self.centre: Tensor = nn.Buffer(torch.zeros(targets, dtype=torch.float64))
        self.scale: Tensor = nn.Buffer(torch.zeros(targets, dtype=torch.float64))
        self.starts: Tensor = nn.Buffer(torch.zeros(categories, dtype=torch.int64))
        self.spread = nn.Buffer(torch.ones(targets))
        self.stretch = nn.Buffer(torch.zeros(targets))
        self.anchors: Tensor = nn.Buffer(torch.zeros(_ANCHORS, self.ensemble.noise_size))

    @classmethod
    def for_data(cls, data: Batch, hidden_size: int, generator: torch.Generator) -> Self:
        """Makes an untrained network, scaled to a table that also has a `target` (N, D)."""
        numbers, target = data["numbers"], data["target"]
        sizes = data["categories"].amax(0).long() + 1
        net = cls(numbers.shape[1], len(sizes), int(sizes.sum()), target.shape[1], hidden_size)
        net.ensemble.initialise(generator)
        net.starts = sizes.cumsum(0) - sizes
        half = 2 * torch.rand(_ANCHORS // 2, net.ensemble.noise_size, generator=generator) - 1
        net.anchors = torch.cat([half, -half])
        net.centre, net.scale = centre_and_scale(target)
        net.scale_to(numbers)
        return net

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        counts = len(state["mean"]), len(state["starts"])
        _, codes, hidden_size = state["ensemble.embeddings"].shape
        with torch.device("meta"):
            net = cls(*counts, codes, len(state["centre"]), hidden_size)
        net.anchors = state["anchors"]  # A file may have any number of them.
        net.load_state_dict(state, assign=True)
        return net

    def forward(self, batch: Batch, noise: Tensor, which: Tensor | None = None) -> Tensor:
        """Computes samples (B, K, D). The first value of the noise picks each sample's member.

        `which` (B, K) may say which row of the batch each sample is for.
        """
        encoded = self.encode(batch)
        means = self.means(encoded)[:, :, 0]
        chosen = ((noise[..., 0] + 1) * (FOLDS / 2)).long().clamp(max=FOLDS - 1)
        samples = encoded.new_empty(*chosen.shape, len(self.centre))
        for member in range(FOLDS):
            rows, columns = (chosen == member).nonzero(as_tuple=True)
            own, draws = slice(member, member + 1), noise[rows, columns, None, 1:].to(encoded)
            sources = rows if which is None else which[rows, columns]
            mean = means[member, sources]
            drawn = self.ensemble.decode(encoded[own, sources], draws, own)[0, :, 0]
            offsets = self.spread * (drawn - mean)
            samples[rows, columns] = mean + offsets + self.stretch * offsets.relu()
        return self.centre + self.scale * samples

    def encode(self, batch: Batch) -> Tensor:
        features, codes = self.inputs(batch)
        return self.ensemble.encode(features[None], codes[None])

    def means(self, encoded: Tensor) -> Tensor:
        """Estimates the mean of each member's standardised samples, (M, N, 1, D)."""
        anchors = self.anchors.expand(encoded.shape[1], -1, -1)
        return self.ensemble.decode(encoded, anchors).mean(2, keepdim=True)

    def points(self, batch: Batch, fold: int | None = None) -> Tensor:
        """Computes the outputs (N, D) without noise: of one member, or the mean of all."""
        encoded = self.encode(batch)
        no_noise = encoded.new_zeros(encoded.shape[1], 1, self.ensemble.noise_size)
        outputs = self.ensemble.decode(encoded, no_noise)[:, :, 0]
        return self.centre + self.scale * (outputs.mean(0) if fold is None else outputs[fold])

    def inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Turns a batch into the ensemble's inputs: five features for each number, and the codes.

        A number's standard score keeps its size, and its rank is safe from outliers. A wave over
        the ranks makes it easy to learn an effect that is not monotone.
        """
        numbers = batch["numbers"]
        score, rank = self.score(numbers), self.rank(numbers)
        angle = 2 * math.pi * rank
        features = [
            score / (1 + (score / _CLIP).square()).sqrt(),
            (rank - 0.5) * math.sqrt(12),
            _WAVE * angle.cos(),
            _WAVE * angle.sin(),
            numbers.isnan(),
        ]
        joined = torch.cat(features, dim=-1).nan_to_num_(0).to(self.spread)
        codes = batch["categories"] + self.starts
        ends = functional.pad(self.starts, (0, 1), value=self.ensemble.embeddings.shape[1])[1:]
        return joined, codes.where(codes < ends, self.starts)  # Training may have lacked a code.

    def standardise(self, target: Tensor) -> Tensor:
        scores = ((target - self.centre) / self.scale).nan_to_num_(0)
        return scores.clamp_(-_FARTHEST, _FARTHEST).to(self.spread)
