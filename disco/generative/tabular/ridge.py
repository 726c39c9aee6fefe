"""Ridge regression on a table, fitted once without each fold. The folds choose its penalty."""

from collections.abc import Iterator, Mapping
from typing import Self

import torch
from torch import Tensor

from disco.generative.members import MEMBERS
from disco.generative.scaling import Scaling
from disco.generative.tabular.folds import with_folds
from disco.tables.scores import paired, resampled
from disco.training.batches import Batch, take_batch

_MOST_LABELS, _FARTHEST, _ROWS_AT_ONCE = 500, 6, 4096
_PENALTIES = torch.logspace(-2, 5, 15, dtype=torch.float64)


class Ridge(Scaling):
    """Linear in the numbers' standard scores, and in the commonest labels.

    Attributes:
        labels: The column and the code of each, (2, L).
        slopes: (folds, P + L + 1, D). The last is the constant.
    """

    labels: Tensor
    slopes: Tensor

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        ridge = cls(0)
        for name, values in state.items():
            ridge.register_buffer(name, values)
        return ridge

    @classmethod
    def fit(cls, data: Batch) -> Self:
        """`data` is as `with_folds` gives it. A target may be NaN."""
        ridge = cls(data["numbers"].shape[1])
        ridge.scale_to(data["numbers"])
        ridge.register_buffer("labels", _commonest(data["categories"]))
        masks, mask_of = data["target"].isfinite().unique(dim=1, return_inverse=True)
        shape = MEMBERS, len(ridge.mean) + ridge.labels.shape[1] + 1, len(mask_of)
        ridge.register_buffer("slopes", torch.zeros(shape, dtype=torch.float64))
        for at, known in enumerate(masks.T):
            own = {**data, "target": data["target"][:, mask_of == at]}
            sums = [ridge._sums(own, known & (data["fold"] == fold)) for fold in range(MEMBERS)]
            ridge.slopes[..., mask_of == at] = _solve(*map(torch.stack, zip(*sums, strict=True)))
        return ridge

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        """The predictions (N, D) of the model that has not seen a fold, or the mean of all."""
        return self._features(batch) @ (self.slopes.mean(0) if fold is None else self.slopes[fold])

    def extrapolated(self, batch: Batch) -> Tensor:
        """The part of the predictions (N, D) that comes from inputs beyond the training range."""
        inside = batch["numbers"].clamp(self.knots[:, 0], self.knots[:, -1])
        return self(batch) - self({**batch, "numbers": inside})

    def _features(self, batch: Batch) -> Tensor:
        scores = self.score(batch["numbers"]).nan_to_num_(0).clamp_(-_FARTHEST, _FARTHEST)
        flags = batch["categories"][:, self.labels[0]] == self.labels[1]
        return torch.cat([scores, flags, scores.new_ones(len(scores), 1)], dim=1)

    def _sums(self, data: Batch, among: Tensor) -> tuple[Tensor, Tensor]:
        """XᵀWX and XᵀWy."""
        size, targets = self.slopes.shape[1], data["target"].shape[1]
        gram, moments = self.slopes.new_zeros(size, size), self.slopes.new_zeros(size, targets)
        for rows in among.nonzero()[:, 0].split(_ROWS_AT_ONCE):
            x = self._features(batch := take_batch(data, rows, rows.device))
            weighted = x.T * batch["weight"]
            gram, moments = gram + weighted @ x, moments + weighted @ batch["target"]
        return gram, moments


def linear_baseline(known: Batch, rows: Batch, count: int, seed: int) -> Iterator[Tensor]:
    """Samples for `rows`: a ridge regression's prediction, plus its errors on held-out folds."""
    ridge = Ridge.fit(data := with_folds(known, seed))
    errors = data["target"].clone()
    for fold in range(MEMBERS):
        for some in (data["fold"] == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
            errors[some] -= ridge(take_batch(data, some, some.device), fold)
    drawn = resampled(errors, data["weight"], len(rows["target"]), count)
    for each, predicted in paired(drawn, ridge(rows)):
        yield each + predicted[:, None]


def _commonest(categories: Tensor) -> Tensor:
    counts = categories.new_zeros(categories.shape[1], 2**9, dtype=torch.int64)
    for at, column in enumerate(categories.T):
        counts[at] = column.bincount(minlength=counts.shape[1])
    places = counts.flatten().argsort(descending=True, stable=True)[:_MOST_LABELS]
    return torch.stack(torch.unravel_index(places[counts.flatten()[places] > 0], counts.shape))


def _solve(grams: Tensor, moments: Tensor) -> Tensor:
    """Each fold's slopes from the others' sums, under the penalty that is best for each target."""
    options, losses = [], 0
    for held_gram, held_moments in zip(grams, moments, strict=True):
        gram, right = grams.sum(0) - held_gram, moments.sum(0) - held_moments
        means, mean = (each[-1] / gram[-1, -1].clamp(min=1e-9) for each in (gram, right))
        values, vectors = torch.linalg.eigh(gram - means[:, None] * gram[-1])
        turned = vectors.T @ (right - means[:, None] * right[-1])
        slopes = vectors @ (turned / (values + _PENALTIES[:, None])[..., None])
        slopes[:, -1] += mean - means @ slopes
        losses += (slopes * (held_gram @ slopes - 2 * held_moments)).sum(1)
        options.append(slopes)
    best = torch.as_tensor(losses).argmin(0).expand_as(moments)
    return torch.stack(options, dim=0).gather(1, best[:, None])[:, 0]
