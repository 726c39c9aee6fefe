"""A table's whole model: from a row's encoded inputs to joint samples of its targets."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from disco.generative.disconet import DiscoNet
from disco.migrations import upgrade_table_weights
from disco.model_file import State, part_of
from disco.scoring.labels import LabelLoss, best_labels, draw_labels
from disco.tabular.model.base_models import BaseModels
from disco.tabular.model.imputer import Imputer
from disco.tabular.model.kinds import TargetKind
from disco.tabular.model.labels import LabelSets, Outcomes
from disco.tabular.model.network import TableNet
from disco.tabular.model.seen import SeenRows
from disco.training.batches import Batch

_DRAWS_FOR_A_MEAN = 64


class Stack(nn.Module):
    """Base models, and a `TableNet` that learns their residuals. Version 1's files have no base."""

    def __init__(self, net: TableNet, base: BaseModels | None) -> None:
        super().__init__()
        self.net, self.base = net, base

    @classmethod
    def from_state(cls, state: State) -> Self:
        net, base = TableNet.from_state(part_of(state, "net")), part_of(state, "base")
        return cls(net, BaseModels.from_state(base) if base else None)

    def inputs(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Returns the network's inputs, and the base models' prediction (N, D)."""
        if self.base is None:
            return batch, self.net.centre.new_zeros(len(batch["numbers"]), 1)
        return stacked_inputs(batch, self.base(batch))


def stacked_inputs(batch: Batch, values: Tensor) -> tuple[Batch, Tensor]:
    """Appends the base models' `values` to the numbers. Also returns their blended prediction."""
    numbers = torch.cat([batch["numbers"], values.flatten(1)], dim=1)
    return {**batch, "numbers": numbers}, values[:, 0]


class _Draws(NamedTuple):
    """The slices (B, K, ·) of a sampler's noise. That of a part which it lacks is empty."""

    numeric: Tensor
    discrete: Tensor
    classes: Tensor
    imputer: Tensor
    trend: Tensor
    label_sets: Tensor


class TableSampler(DiscoNet):
    """Samples p(y | x) = p(discrete outcomes | x) · p(numbers | x, discrete outcomes).

    The outcomes are the labels, and whether each target with a mass at zero is zero. The input is a
    batch of `numbers` (B, P), with NaN for a missing one, and `categories` (B, Q).

    Args:
        kinds: Each target's kind.
        numeric: Samples the transformed numeric targets. Its last categories are the outcomes.
        discrete: Samples the outcomes' logits. They share its noise, and so depend on each other.
        imputer: For inputs that were hardly ever missing in training.
        label_sets: The sets of outcomes that get more probability than the network gives them.
        seen: For counting the training rows in another table.
        uncertain_trend: Whether a sample may do anything from stopping to doubling a trend that is
            carried beyond the training rows.

    Attributes:
        classes: Each target's number of classes, which is 0 unless it is a label.
    """

    _samples_at_once = 2**20

    def __init__(
        self,
        kinds: Sequence[TargetKind],
        numeric: Stack | None,
        discrete: Stack | None,
        imputer: Imputer | None,
        label_sets: LabelSets | None,
        seen: SeenRows | None,
        uncertain_trend: bool,
    ) -> None:
        outcomes = Outcomes(kinds)
        sizes = [part.net.noise_size if part else 0 for part in (numeric, discrete)]
        sizes += [len(outcomes.sizes), bool(imputer), uncertain_trend, bool(label_sets)]
        # The noise may fill a row's gaps, so nothing can be encoded ahead: `_head` does it all.
        super().__init__(nn.Identity(), nn.Identity(), noise_size=sum(sizes))
        self.target_kinds, self.classes = list(kinds), [int(kind.classes) for kind in kinds]
        self.numeric, self.discrete, self.imputer = numeric, discrete, imputer
        self.label_sets, self.seen = label_sets, seen
        self._outcomes, self._noise_sizes = outcomes, list(map(int, sizes))
        self._with_outcomes = [at for at, kind in enumerate(kinds) if kind.outcomes]
        self._numbers = [at for at, kind in enumerate(kinds) if not kind.classes]
        self.register_buffer("kinds", torch.tensor(list(map(astuple, kinds)), dtype=torch.float64))
        self.register_buffer("uncertain_trend", torch.tensor(uncertain_trend))

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuilds a sampler from the state dict of any release."""
        state = upgrade_table_weights(state)
        names = ("numeric", "discrete", "imputer", "label_sets", "seen")
        numeric, discrete, imputer, label_sets, seen = (part_of(state, name) for name in names)
        return cls(
            [TargetKind(*fields) for fields in state["kinds"].tolist()],
            Stack.from_state(numeric) if numeric else None,
            Stack.from_state(discrete) if discrete else None,
            Imputer(**imputer) if imputer else None,
            LabelSets(**label_sets) if label_sets else None,
            SeenRows(**seen) if seen else None,
            bool(state["uncertain_trend"]),
        )

    @property
    def scaling(self) -> TableNet:
        """One of its networks that takes the table's own inputs, and so knows their scales."""
        part = self.numeric or self.discrete
        assert part
        return part.base.net if part.base else part.net

    def means(self, x: Batch, noise: Tensor, samples: Tensor) -> Tensor:
        """Estimates the targets' means (B, D), given `samples` from the first draws of the noise.

        Few samples of a rare event are not zero, so there it multiplies the event's probability by
        its mean amount instead.
        """
        often_zero = [at for at in self._with_outcomes if self.target_kinds[at].zeros]
        if samples.shape[1] < noise.shape[1] and len(often_zero) < len(self.target_kinds):
            samples = self(x, noise)
        means = samples.mean(1)
        if often_zero:
            draws = self._split(
                noise[:, : max(_DRAWS_FOR_A_MEAN, noise.shape[1] // len(often_zero))]
            )
            x, which = self._impute(x, draws)
            probs, codes = self._draw_outcomes(x, which, draws)
            for at in often_zero:
                place, given = self._with_outcomes.index(at), codes.clone()
                given[..., place] = 1
                amounts = self._draw_numbers(x, which, draws, given)[self._numbers.index(at)]
                means[:, at] = (probs[..., place, 1] * amounts).mean(1)
        return means

    def decide(self, x: Batch, noise: Tensor, loss: LabelLoss) -> tuple[Tensor, Tensor]:
        """Returns the labels (B, T) of least expected loss, and their probabilities (B, T, C)."""
        labels = [place for place, at in enumerate(self._with_outcomes) if self.classes[at]]
        draws, sets = self._split(noise), self.label_sets
        probs = self._probs(*self._impute(x, draws), draws)
        marginals = (sets.marginals(probs) if sets else probs).mean(1)
        if loss == "hamming":
            best = marginals.argmax(-1)
        elif loss == "subset" and sets:
            best = sets.likeliest(probs)
        else:
            best = best_labels(self._boosted(probs, draws), loss)
        return best[:, labels], marginals[:, labels]

    def _encode(self, x: Batch) -> Tensor:
        return torch.cat([x["numbers"], x["categories"].double()], dim=1)

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        count, draws = len(self.scaling.mean), self._split(noise)
        given = {"numbers": features[:, :count], "categories": features[:, count:].long()}
        x, which = self._impute(given, draws)
        _, codes = self._draw_outcomes(x, which, draws)
        samples = features.new_ones(*noise.shape[:2], len(self.target_kinds))
        for place, at in enumerate(self._with_outcomes):
            samples[..., at] = codes[..., place]
        if self.numeric:
            for at, values in zip(
                self._numbers, self._draw_numbers(x, which, draws, codes), strict=True
            ):
                samples[..., at] *= values
        return samples + 0.0  # Never −0.

    def _split(self, noise: Tensor) -> _Draws:
        return _Draws(*noise.split(self._noise_sizes, dim=-1))

    def _impute(self, x: Batch, draws: _Draws) -> tuple[Batch, Tensor]:
        """Returns the rows with any filled copies, and which of them each draw (B, K) is for."""
        shape, device = draws.imputer.shape[:2], draws.imputer.device
        which = torch.arange(shape[0], device=device)[:, None].expand(shape)
        if self.imputer:
            return self.imputer.fill(x, which, draws.imputer[..., 0], self.scaling)
        return x, which

    def _probs(self, x: Batch, which: Tensor, draws: _Draws) -> Tensor:
        """The outcomes' probabilities (B, K, T, C) in each draw, before any boosts."""
        assert self.discrete
        inputs, shares = self.discrete.inputs(x)
        added = self.discrete.net(inputs, draws.discrete, which)
        return self._outcomes.log_probs(self._outcomes.base_logits(shares)[which] + added).exp()

    def _boosted(self, probs: Tensor, draws: _Draws) -> Tensor:
        return self.label_sets.pick(probs, draws.label_sets[..., 0]) if self.label_sets else probs

    def _draw_outcomes(self, x: Batch, which: Tensor, draws: _Draws) -> tuple[Tensor, Tensor]:
        """Returns the outcomes' probabilities (B, K, T, C) and drawn classes (B, K, T)."""
        if not self.discrete:  # Then T is 0.
            return draws.classes[..., None], draws.classes.long()
        probs = self._boosted(self._probs(x, which, draws), draws)
        return probs, draw_labels(probs, draws.classes)

    def _draw_numbers(self, x: Batch, which: Tensor, draws: _Draws, codes: Tensor) -> list[Tensor]:
        """Returns each numeric target's samples (B, K), before any of them is set to zero."""
        assert self.numeric
        inputs, predicted = self.numeric.inputs(x)
        inputs, rows = _with_categories(inputs, which, codes) if self.discrete else (inputs, which)
        added = self.numeric.net(inputs, draws.numeric, rows)
        if self.numeric.base and draws.trend.numel():
            added += draws.trend * self.numeric.base.extrapolated(x)[which]
        values = zip(self._numbers, (predicted[which] + added).unbind(-1), strict=True)
        return [self.target_kinds[at].inverse_transform(column) for at, column in values]


def _with_categories(inputs: Batch, which: Tensor, codes: Tensor) -> tuple[Batch, Tensor]:
    """Appends each sample's `codes` (B, K, T) to its row. Samples that agree share a new row."""
    keys = which
    for column in codes.unbind(-1):
        keys = (keys * (codes.max() + 1) + column).unique(return_inverse=True)[1]
    places = torch.arange(keys.numel(), device=keys.device)
    firsts = places.new_empty(int(keys.max()) + 1).scatter_(0, keys.flatten(), places)
    rows, further = which.flatten()[firsts], codes.flatten(0, 1)[firsts]
    categories = torch.cat([inputs["categories"][rows], further], dim=1)
    return {"numbers": inputs["numbers"][rows], "categories": categories}, keys
