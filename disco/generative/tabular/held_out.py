"""Each member's own fold, which judges it, and sets the last adjustments to its samples."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from disco.generative.members import MEMBERS, Members
from disco.generative.tablenet import TableNet
from disco.generative.tabular.objectives import Choices, Energy, Objective, draws_for
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch, take_batch
from disco.training.noise import Noise

_MOST_ROWS, _SAMPLES, _DRAWS_FOR_A_MEAN, _SHIFTS = 2000, 8, 20_000, 8
_OPTIMISM = 15
"""The same rows chose the blend and the epoch, so a few of them seem easier than new ones."""
_AVERAGED = 0.96
"""New rows get the mean of all folds' guides, which errs a little less than any one of them."""
_LATER = 1.12
"""Later rows tend to lie further from the training rows than a held-out stretch does."""
_SPREADS, _STRETCHES = torch.logspace(-0.3, 0.7, 61), torch.linspace(-0.6, 1, 65)


class HeldOut:
    """Each fold's first rows, as (folds, rows, ...). A short fold ends in rows of no weight."""

    def __init__(self, net: TableNet, data: Batch, objective: Objective, seed: int) -> None:
        self._net, self._objective, device = net, objective, net.spread.device
        most = max(200, min(_MOST_ROWS, 5 * _MOST_ROWS // len(net.spread)))
        folds = [(data["fold"] == fold).nonzero()[:most, 0] for fold in range(MEMBERS)]
        places = pad_sequence(folds, batch_first=True, padding_value=-1)
        rows = take_batch(data, places.flatten().clamp(min=0), device)
        self._inputs = [values.unflatten(0, places.shape) for values in net.inputs(rows)]
        self._rows = {name: values.unflatten(0, places.shape) for name, values in rows.items()}
        self._weights = self._rows["weight"] * (places >= 0).to(device)
        self._noise = Noise(torch.arange(places.shape[1], device=device), seed, "held")
        self._draws = draws_for(objective, net, self._noise, places.shape[1], _SAMPLES)

    @torch.no_grad()
    def loss(self, members: Members) -> float:
        return self._mean(self._objective(self._net, self._samples(members), self._rows)).item()

    @torch.no_grad()
    def adjust(self) -> None:
        """Fits the network's samples to its errors on new rows."""
        net, objective = self._net, self._objective
        if isinstance(objective, Choices):
            odds = self._samples(net.members) + self._rows["odds"][..., None, :]
            if known := objective.known:
                chances = objective.log_chances(odds + self._shift(objective, odds)).exp()
                weights = self._weights / self._weights[self._weights > 0].mean()
                known.fit(*(each.flatten(0, 1) for each in (chances, self._rows["codes"], weights)))
            net.centre.copy_(self._shift(objective, odds))
        if isinstance(objective, Energy):
            middles = net.middles(net.members.encode(*self._inputs))
            net.spread.copy_(self._spread(objective, middles))
            if objective.gamma == 0.5 and any(each.skewed for each in objective.supports):
                net.stretch.copy_(self._stretch(objective, middles))

    def _spread(self, energy: Energy, middles: Tensor) -> Tensor:
        """For each target, how much wider the samples should be.

        Four fifths of the members' disagreement are taken off twice: they are in each one's error
        but not in the mixture's, and they widen the mixture already. That does not hold for
        later rows, on which all members err alike.
        """
        net, target = self._net, self._rows["target"]
        offsets = (self._samples(net.members) - middles).mT[..., None]
        errors = (net.standardise(target) - middles[:, :, 0])[..., None]
        score = partial(energy_score, beta=energy.beta, gamma=energy.gamma)
        losses = torch.stack(
            [score(factor * offsets, errors) * target.isfinite() for factor in _SPREADS]
        )
        by_fold = (losses * self._weights[..., None]).sum(2)
        alone = _SPREADS.to(offsets)[by_fold.sum(1).argmin(0)]
        if energy.in_time:  # Only the first and the last stretch have training rows on one side.
            alone = alone.maximum(_SPREADS.to(offsets)[by_fold[:, [0, -1]].sum(1).argmin(0)])
        first = net.members.encode(*(values[:1] for values in self._inputs))
        between, within = net.middles(first).var(0)[:, 0], offsets[0].square().mean((-2, -1))
        disagreement = (between / within).nan_to_num_(0).median(0).values
        spread = (alone.square() - 1.6 * disagreement).maximum(alone.square() / 2).sqrt()
        spread = _LATER * alone if energy.in_time else spread
        spread *= 1 + _OPTIMISM / (self._weights > 0).sum().clamp(min=2 * _OPTIMISM)
        guided = self._rows["guided"].flatten(0, 1).diff(dim=0).any(0)
        return spread.where(~guided, _AVERAGED * spread)

    def _stretch(self, energy: Energy, middles: Tensor) -> Tensor:
        """How much further a long upper tail must reach, or less far, for the mean to be right.

        The energy score hardly sees the few large values that make up much of such a mean.
        """
        net, rows, stretches = self._net, self._rows, torch.zeros_like(self._net.stretch)
        count = max(_SAMPLES, _DRAWS_FOR_A_MEAN // self._weights.numel())
        draws = self._noise.uniform(count, net.members.noise_size)
        drawn = net.members.decode(net.members.encode(*self._inputs), draws)
        offsets = net.scale * net.spread * (drawn - middles)
        middles = rows["guided"][:, :, None] + net.centre + net.scale * middles
        for at, kind in (each for each in enumerate(energy.supports) if each[1].skewed):
            truth = kind.from_learnt((rows["guided"] + rows["target"])[..., at, None])
            own, middle = offsets[..., at], middles[..., at]
            misses = (kind.from_learnt(middle + own + s * own.relu()) - truth for s in _STRETCHES)
            biases = torch.stack([self._mean(each.mean(-1).nan_to_num(0)) for each in misses])
            stretches[at] = _STRETCHES[int(biases.abs().argmin())]
        return stretches

    def _shift(self, choices: Choices, odds: Tensor) -> Tensor:
        """What to add to each log-odds, so that each class is drawn as often as it occurs."""
        shift, least = torch.zeros_like(odds[0, 0, 0]), 0.1 / self._weights.sum().item()
        wanted = self._mean(self._rows["target"].movedim(-1, 0)).to(odds)
        for _ in range(_SHIFTS):
            chances = choices.log_chances(odds + shift).exp()
            chances = choices.known.marginals(chances) if choices.known else chances
            found = self._mean(choices.shares(chances).mean(2).movedim(-1, 0))
            shift += choices.log_odds(wanted, least) - choices.log_odds(found, least)
        return shift

    def _samples(self, members: Members) -> Tensor:
        return members.decode(members.encode(*self._inputs), self._draws)

    def _mean(self, values: Tensor) -> Tensor:
        return (values * self._weights).sum((-2, -1)) / self._weights.sum()
