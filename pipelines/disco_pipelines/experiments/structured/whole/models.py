"""Distributions over a whole output, made from a network's scores for each of its labels."""

from abc import ABC, abstractmethod

import torch
from pydantic import Field
from torch import Tensor, nn

from disco.generative.discrete import DiscreteDiscoNet
from disco.scoring.kernels import mixture_kernel_score
from disco.scoring.label_decisions import best_labels, draw_labels
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Settings

_COMPONENTS_TO_DECIDE = 64
_UNLIKELY = 5.0
"""The head sees a log-probability of 0 as 1, and all that are this much lower as 0."""


class Output(nn.Module, ABC):
    """Each method takes the scores (B, n, L) of n labels' L classes, and a mask (B, n).

    Padding follows the labels. It has the class 0 in `labels`, and any class in the results.
    """

    @abstractmethod
    def losses(self, scores: Tensor, mask: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        """(B,), what training minimises."""

    @abstractmethod
    def sample(self, scores: Tensor, mask: Tensor, count: int, noise: Noise) -> Tensor:
        """(B, count, n)."""

    @abstractmethod
    def mode(self, scores: Tensor, mask: Tensor, noise: Noise) -> Tensor:
        """(B, n), the likeliest whole output."""


class WholeModel(nn.Module):
    """`unary(batch, noise)` gives the scores, as in a `StructuredModel`."""

    def __init__(self, unary: nn.Module, output: Output) -> None:
        super().__init__()
        self.unary, self.output = unary, output

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        scores, mask = self.scores(batch, noise)
        return self.output.losses(scores, mask, batch["labels"].long() * mask, noise)

    def scores(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        scores = self.unary(batch, noise).log_softmax(-1)
        return scores, batch.get("mask", torch.ones_like(batch["labels"], dtype=torch.bool))


class Independent(Output):
    def losses(self, scores: Tensor, mask: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        return -(scores.gather(2, labels[..., None])[..., 0] * mask).sum(1)

    def sample(self, scores: Tensor, mask: Tensor, count: int, noise: Noise) -> Tensor:
        return draw_labels(scores.exp()[:, None], noise.uniform(count, scores.shape[1]))

    def mode(self, scores: Tensor, mask: Tensor, noise: Noise) -> Tensor:
        return scores.argmax(-1)


class Head(Settings):
    """An MLP that sees all labels' scores and the noise, and adds to those scores.

    Attributes:
        components: The draws of the noise for each training example.
    """

    hidden_size: int = Field(ge=1, le=2**14)
    noise_size: int = Field(ge=0, le=2**14)
    components: int = Field(ge=2, le=256)


class Disco(Output):
    """A discrete DISCO Net. Without noise it is the control, whose labels stay independent."""

    def __init__(self, head: Head, shape: tuple[int, int]) -> None:
        super().__init__()
        self.head = head
        self.net = DiscreteDiscoNet(
            nn.Identity(), _Correction(head, shape), noise_size=head.noise_size, num_labels=shape[0]
        )

    def losses(self, scores: Tensor, mask: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        chances = self._components(scores, mask, self.head.components, noise)
        return mixture_kernel_score(chances, labels)

    def sample(self, scores: Tensor, mask: Tensor, count: int, noise: Noise) -> Tensor:
        return self.net.sample(_padded(scores, mask), count, noise=noise)

    def mode(self, scores: Tensor, mask: Tensor, noise: Noise) -> Tensor:
        count = _COMPONENTS_TO_DECIDE if self.head.noise_size else 1
        return best_labels(self._components(scores, mask, count, noise), "subset")

    def _components(self, scores: Tensor, mask: Tensor, count: int, noise: Noise) -> Tensor:
        """Padding is sure to have the class 0, and so agrees with everything."""
        chances = self.net.components(_padded(scores, mask), count, noise=noise)
        first = torch.arange(scores.shape[2], device=scores.device) == 0
        return chances.where(mask[:, None, :, None], first.to(chances))


class _Correction(nn.Module):
    def __init__(self, head: Head, shape: tuple[int, int]) -> None:
        super().__init__()
        self.size, width = shape[0] * shape[1], head.hidden_size
        last = nn.Linear(width, self.size)
        nn.init.zeros_(last.weight)
        first = nn.Linear(self.size + head.noise_size, width)
        self.layers = nn.Sequential(first, nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last)

    def forward(self, joined: Tensor) -> Tensor:
        scores, noise = joined[:, : self.size], joined[:, self.size :]
        seen = (1 + scores / _UNLIKELY).relu()
        return scores + self.layers(torch.cat([seen, noise], dim=1))


def _padded(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.where(mask[..., None], -_UNLIKELY)
