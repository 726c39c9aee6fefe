"""A table's whole model: from a row's raw inputs to joint samples of its targets."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Self

import torch
from torch import Tensor, nn

from disco.generative.disconet import DiscoNet
from disco.generative.tablenet import TableNet
from disco.generative.tabular.donors import Donors
from disco.generative.tabular.guides import Guides
from disco.generative.tabular.known_sets import KnownSets
from disco.generative.tabular.objectives import Choices
from disco.generative.tabular.seen import Seen
from disco.generative.tabular.supports import Support
from disco.model_file import State, part_of
from disco.scoring.label_decisions import LabelLoss, best_labels, draw_labels
from disco.training.batches import Batch

_DRAWS_FOR_A_MEAN = 64


class Guided(nn.Module):
    """A `TableNet` that learns what its `Guides` leave. The first release's had none."""

    def __init__(self, net: TableNet, guides: Guides | None) -> None:
        super().__init__()
        self.net, self.guides = net, guides

    @classmethod
    def from_state(cls, state: State) -> Self:
        net, guides = TableNet.from_state(part_of(state, "net")), part_of(state, "guides")
        return cls(net, Guides.from_state(guides) if guides else None)

    def inputs(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The network's inputs, and the guides' predictions (N, D)."""
        if self.guides is None:
            return batch, self.net.centre.new_zeros(len(batch["numbers"]), 1)
        return guided(batch, self.guides(batch))


def guided(batch: Batch, values: Tensor) -> tuple[Batch, Tensor]:
    numbers = torch.cat([batch["numbers"], values.flatten(1)], dim=1)
    return {**batch, "numbers": numbers}, values[:, 0]


class TableSampler(DiscoNet):
    """Samples p(y | x) = p(choices | x) · p(amounts | x, choices).

    The choices are the labels, and whether each target with a mass at zero is zero. The input is a
    batch of `numbers` (B, P), with NaN where one is missing, and `categories` (B, Q).

    Args:
        supports: Each target's kind.
        amounts: Samples the numeric targets, on the scale on which they are learnt. Its last
            categories are the choices.
        choices: Samples their log-odds. They share its noise, and so depend on each other.
        donors: For inputs that are missing for the first time.
        known: The sets of choices that get more chance than the network gives them.
        seen: For counting the training rows in another table.
        doubts_trends: Whether a trend that is carried beyond the training rows is uncertain. In a
            sample it may then do anything from stopping to doubling.
    """

    _samples_at_once = 2**20

    def __init__(
        self,
        supports: Sequence[Support],
        amounts: Guided | None,
        choices: Guided | None = None,
        donors: Donors | None = None,
        known: KnownSets | None = None,
        seen: Seen | None = None,
        doubts_trends: bool = False,
    ) -> None:
        nn.Module.__init__(self)
        self.supports = list(supports)
        self.amounts, self.choices, self.donors, self.known = amounts, choices, donors, known
        self.seen = seen
        self._chosen = [at for at, each in enumerate(supports) if each.outcomes]
        self._numeric = [at for at, each in enumerate(supports) if not each.classes]
        self._outcomes = Choices(supports)
        self._parts = [part.net.noise_size if part else 0 for part in (amounts, choices)]
        self._parts += [len(self._chosen), int(donors is not None), int(doubts_trends)]
        self._parts += [int(known is not None)]
        self.noise_size = sum(self._parts)
        kinds = torch.tensor(list(map(astuple, supports)), dtype=torch.float64)
        self.register_buffer("kinds", kinds)
        self.register_buffer("doubts_trends", torch.tensor(doubts_trends))

    @classmethod
    def from_state(cls, state: State) -> Self:
        if "kinds" not in state:  # A model of the first release, which samples as it did.
            supports = [Support(knee=each or 1) for each in state["scale"].tolist()]
            return cls(supports, Guided(TableNet.from_state(state), None))
        parts = ("amounts", "choices", "donors", "known", "seen")
        amounts, choices, donors, known, seen = (part_of(state, name) for name in parts)
        return cls(
            [Support(*each) for each in state["kinds"].tolist()],
            Guided.from_state(amounts) if amounts else None,
            Guided.from_state(choices) if choices else None,
            Donors(**donors) if donors else None,
            KnownSets(**known) if known else None,
            Seen(**seen) if seen else None,
            bool(state.get("doubts_trends", False)),
        )

    @property
    def classes(self) -> list[int]:
        """For each target their number, which is 0 unless it is a label."""
        return [int(each.classes) for each in self.supports]

    @property
    def input_sizes(self) -> list[int]:
        """How many numbers and categories a row has."""
        return [len(self._scaling.mean), len(self._scaling.starts)]

    def means(self, x: Batch, noise: Tensor, samples: Tensor) -> Tensor:
        """The targets' means (B, D), given `samples` from the first draws of the `noise`.

        Few samples of a rare event are not zero, so its chance multiplies its mean amount instead.
        """
        gated = [at for at in self._chosen if self.supports[at].zeros]
        whole = samples.shape[1] == noise.shape[1] or len(gated) == len(self.supports)
        means = (samples if whole else self(x, noise)).mean(1)
        if gated:
            noise = noise[:, : max(_DRAWS_FOR_A_MEAN, noise.shape[1] // len(gated))]
            rows, chances, codes = self._choose(x, noise)
            for at in gated:
                given = codes.clone()
                given[..., place := self._chosen.index(at)] = 1
                amounts = self._measure(*rows, noise, given)[self._numeric.index(at)]
                means[:, at] = (chances[..., place, 1] * amounts).mean(1)
        return means

    def decide(self, x: Batch, noise: Tensor, loss: LabelLoss) -> tuple[Tensor, Tensor]:
        """The labels (B, T) with the least expected loss, and their probabilities (B, T, C).

        Any other choices are decided along with them.
        """
        labels = [place for place, at in enumerate(self._chosen) if self.supports[at].classes]
        chances = self._chances(x, noise)[1]
        marginals = (self.known.marginals(chances) if self.known else chances).mean(1)
        if loss == "hamming":
            best = marginals.argmax(-1)
        elif loss == "subset" and self.known:
            best = self.known.likeliest(chances)
        else:
            best = best_labels(self._picked(chances, noise), loss)
        return best[:, labels], marginals[:, labels]

    def _encode(self, x: Batch) -> Tensor:
        """The inputs side by side. The noise may yet fill their gaps, so the head does the work."""
        return torch.cat([x["numbers"], x["categories"].double()], dim=1)

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        count = len(self._scaling.mean)
        x = {"numbers": features[:, :count], "categories": features[:, count:].long()}
        rows, _, codes = self._choose(x, noise)
        samples = features.new_ones(*noise.shape[:2], len(self.supports))
        for place, at in enumerate(self._chosen):
            samples[..., at] = codes[..., place]
        for at, amounts in zip(self._numeric, self._measure(*rows, noise, codes), strict=True):
            samples[..., at] *= amounts
        return samples + 0.0  # Never −0.

    @property
    def _scaling(self) -> TableNet:
        """A network that takes the raw inputs."""
        part = self.amounts or self.choices
        assert part
        return part.guides.smooth if part.guides else part.net

    def _choose(self, x: Batch, noise: Tensor) -> tuple[tuple[Batch, Tensor], Tensor, Tensor]:
        """The rows, with which of them each draw is for; the choices' chances; and their codes."""
        rows, chances = self._chances(x, noise)
        chances, coins = self._picked(chances, noise), noise.split(self._parts, dim=-1)[2]
        return rows, chances, draw_labels(chances, coins) if self.choices else coins.long()

    def _picked(self, chances: Tensor, noise: Tensor) -> Tensor:
        return self.known.pick(chances, noise[..., -1]) if self.known else chances

    def _chances(self, x: Batch, noise: Tensor) -> tuple[tuple[Batch, Tensor], Tensor]:
        """The rows as in `_choose`, and the chances (B, K, T, C) that the network alone gives."""
        _, draws, coins, for_donors, *_ = noise.split(self._parts, dim=-1)
        which = torch.arange(len(noise), device=noise.device)[:, None].expand(noise.shape[:2])
        if self.donors:
            x, which = self.donors.fill(x, for_donors[..., 0], self._scaling)
        if not self.choices:
            return (x, which), coins[..., None]
        inputs, shares = self.choices.inputs(x)
        added = self.choices.net.sample_rows(inputs, draws, which)
        odds = self._outcomes.starting_odds(shares)[which] + added
        return (x, which), self._outcomes.log_chances(odds).exp()

    def _measure(self, x: Batch, which: Tensor, noise: Tensor, codes: Tensor) -> list[Tensor]:
        """Each numeric target's samples (B, K), before any of them is set to zero."""
        if not self.amounts:
            return []
        inputs, predicted = self.amounts.inputs(x)
        inputs, rows = _with_categories(inputs, which, codes) if self.choices else (inputs, which)
        added = self.amounts.net.sample_rows(inputs, noise[..., : self._parts[0]], rows)
        if self.amounts.guides and (doubts := noise.split(self._parts, dim=-1)[4]).numel():
            added += doubts * self.amounts.guides.extrapolated(x)[which]
        learnt = zip(self._numeric, (predicted[which] + added).unbind(-1), strict=True)
        return [self.supports[at].from_learnt(values) for at, values in learnt]


def _with_categories(inputs: Batch, which: Tensor, codes: Tensor) -> tuple[Batch, Tensor]:
    """Gives each sample's row its further `codes` (B, K, T). Samples that agree share a row."""
    keys = which
    for column in codes.unbind(-1):
        keys = (keys * (codes.max() + 1) + column).unique(return_inverse=True)[1]
    places = torch.arange(keys.numel(), device=keys.device)
    firsts = places.new_empty(int(keys.max()) + 1).scatter_(0, keys.flatten(), places)
    rows, further = which.flatten()[firsts], codes.flatten(0, 1)[firsts]
    categories = torch.cat([inputs["categories"][rows], further], dim=1)
    return {"numbers": inputs["numbers"][rows], "categories": categories}, keys
