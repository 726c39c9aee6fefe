"""What the networks of a table's model minimise. Each gives a loss for every member and row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from disco.devices import to_device
from disco.generative.tablenet import TableNet
from disco.generative.tabular.known_sets import KnownSets
from disco.generative.tabular.supports import Support
from disco.scoring.coefficients import energy_score
from disco.scoring.kernels import DECAY, mixture_kernel_score
from disco.training.batches import Batch
from disco.training.noise import Noise

_RAREST, _SELDOM, _ROUNDED = 0.003, 0.02, 0.05
_SHARPER, _JOINT_DECAY = 1.5, 1.0


@dataclass(frozen=True)
class Energy:
    """The energy score of the standardised targets. One that is NaN does not count.

    A batch's `target` is what remains of the true one, once its `guided` part is taken off.
    """

    beta: float
    gamma: float
    weights: Sequence[float] | None
    supports: Sequence[Support]
    in_time: bool = False
    given_labels: bool = False

    def __call__(self, net: TableNet, samples: Tensor, batch: Batch) -> Tensor:
        target = batch["target"].expand(*samples.shape[:2], -1)
        samples, target = samples * target.isfinite()[..., None, :], net.standardise(target)
        if self.weights:  # Only their ratios matter, and this keeps the loss near one.
            roots = [math.sqrt(each / max(self.weights)) for each in self.weights]
            samples, target = (
                each * to_device(torch.tensor(roots), each.device) for each in (samples, target)
            )
        score = partial(energy_score, beta=self.beta, gamma=self.gamma)
        if target.shape[-1] == 1:
            return score(samples, target)
        # In many dimensions the score barely sees one target's shape, so each has its own too.
        own = score(samples.mT[..., None], target[..., None]).sum(-1)
        return score(samples, target) + own / math.sqrt(target.shape[-1])


class Point:
    """For a guide, which takes no noise: the absolute error, rounded off near zero."""

    def __call__(self, net: TableNet, outputs: Tensor, batch: Batch) -> Tensor:
        errors = (outputs[:, :, 0] - net.standardise(batch["target"])) * batch["target"].isfinite()
        return (errors.square() + _ROUNDED**2).sqrt().mean(-1)


class Choices:
    """T discrete outcomes as W outputs: one for a choice of two, and otherwise one for each class.

    Args:
        supports: The targets' kinds. Those that have no outcomes are passed over.

    Attributes:
        joint: Whether there are several labels, so that their dependence matters most.
        known: In that case, the sets that training is to boost at its end.
    """

    def __init__(self, supports: Sequence[Support]) -> None:
        self.sizes = sizes = [each.outcomes for each in supports if each.outcomes]
        self.joint = sum(bool(each.classes) for each in supports) > 1
        self.known: KnownSets | None = None
        outputs = [
            (at, code)
            for at, size in enumerate(sizes)
            for code in (range(size) if size > 2 else [1])
        ]
        self._choice, self._code = torch.tensor(outputs, dtype=torch.int64).reshape(-1, 2).T
        self._is_pair = torch.tensor(sizes)[self._choice] <= 2
        # The last two places are those of a log-odds of 0, and of a class that does not exist.
        self._places = torch.full((len(sizes), max([2, *sizes])), len(outputs) + 1)
        self._places[:, 0] = len(outputs)
        self._places[self._choice, self._code] = torch.arange(len(outputs))
        self._places[torch.tensor(sizes) == 1, 1] = len(outputs) + 1

    def indicators(self, codes: Tensor) -> Tensor:
        """(N, T) to (N, W), for the guides to learn."""
        return (codes[:, self._choice] == self._code).double()

    def log_odds(self, shares: Tensor, least: float = _RAREST) -> Tensor:
        """Of predictions for the indicators, which may stray beyond 0 and 1."""
        shares = shares.clamp(least, 1 - least)
        return shares.logit().where(self._is_pair.to(shares.device), shares.log())

    def starting_odds(self, shares: Tensor) -> Tensor:
        """Noise that ties labels together also flattens each one's odds, so they start sharper."""
        return self.log_odds(shares) * (_SHARPER if self.joint else 1)

    def shares(self, chances: Tensor) -> Tensor:
        """Each indicator's probability, (..., T, C) to (..., W)."""
        return chances[..., self._choice, self._code]

    def log_chances(self, odds: Tensor) -> Tensor:
        """(..., W) to (..., T, C)."""
        if max(self.sizes) == min(self.sizes) == 2:  # Far quicker than a softmax over two.
            return functional.logsigmoid(torch.stack([-odds, odds], dim=-1))
        padded = functional.pad(functional.pad(odds, (0, 1)), (0, 1), value=-1e4)
        return padded[..., self._places.to(odds.device)].log_softmax(-1)

    def __call__(self, _: TableNet, outputs: Tensor, batch: Batch) -> Tensor:
        """The kernel score sees dependence. Each label's own score has a slope for rare classes.

        That is the Brier score over the guides' probability, which near it acts as the log loss
        does. The log loss of a few draws would punish the noise, and so all dependence.
        """
        logs = self.log_chances(outputs + batch["odds"][..., None, :])
        codes, count = batch["codes"].expand(*outputs.shape[:2], -1), outputs.shape[-2]
        truth = codes[..., None, :, None] == torch.arange(logs.shape[-1], device=logs.device)
        if len(self.sizes) == 1:
            return -(logs * truth).sum((-2, -1)).mean(-1)
        misses = (chances := logs.exp()) - truth.to(logs)
        brier = (misses.sum(-3).square() - misses.square().sum(-3)) / (count * (count - 1))
        own = (brier / (self.log_chances(batch["odds"]).exp() + _SELDOM)).sum(-1).mean(-1)
        decay = _JOINT_DECAY if self.joint else DECAY
        return mixture_kernel_score(chances, codes, decay=decay) + own / 32


Objective = Energy | Point | Choices


def draws_for(objective: Objective, net: TableNet, noise: Noise, rows: int, count: int) -> Tensor:
    if isinstance(objective, Point):
        return net.spread.new_zeros(rows, 1, net.members.noise_size)
    return noise.uniform(count, net.members.noise_size)
