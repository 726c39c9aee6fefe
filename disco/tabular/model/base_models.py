"""The point predictions that a table's sampling network starts from, and their best blend.

A linear model carries a trend on, a plain network follows smooth effects, and boosted trees and a
forest find steps and fine detail. Each is fitted once without each fold. So on a training row, the
sampling network sees errors as large as those that it will meet on new rows.
"""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor, nn

from disco.model_file import State, part_of
from disco.tabular.model.network import FOLDS, Scaling, TableNet, centre_and_scale
from disco.tabular.model.trees import BAGGED, BOOSTED, TreeGrower, Trees
from disco.training.batches import Batch, take_batch

MOST_ROWS = 100_000
"""The base models learn from no more."""

_ROWS_AT_ONCE = 4096
_PREDICTIONS = 5
"""The ridge regression's, the boosted trees', the network's, and the forest's mean and median."""
_BRIEF_ROUNDS = 150
_CHANCE = 12
"""A blend must explain more than so many rows' share of the variance."""
_CLEAR_GAIN = 0.15
"""Only the linear model follows a drift. In time, a blend that gains less on it is trusted less."""
_MOST_LABELS, _FARTHEST = 500, 6
_PENALTIES = torch.logspace(-2, 5, 15, dtype=torch.float64)


class Ridge(Scaling):
    """Ridge regression on the numbers' standard scores and the commonest labels.

    The folds choose its penalty.

    Attributes:
        labels: The column and the code of each, (2, L).
        slopes: (folds, P + L + 1, D). The last is the constant.
    """

    labels: Tensor
    slopes: Tensor

    @classmethod
    def from_state(cls, state: State) -> Self:
        ridge = cls(0)
        for name, values in state.items():
            ridge.register_buffer(name, values)
        return ridge

    @classmethod
    def fit(cls, data: Batch) -> Self:
        """Fits data as `with_folds` gives it. A target may be NaN."""
        ridge = cls(data["numbers"].shape[1])
        ridge.scale_to(data["numbers"])
        ridge.register_buffer("labels", _commonest_labels(data["categories"]))
        masks, mask_of = data["target"].isfinite().unique(dim=1, return_inverse=True)
        shape = FOLDS, len(ridge.mean) + ridge.labels.shape[1] + 1, len(mask_of)
        ridge.register_buffer("slopes", torch.zeros(shape, dtype=torch.float64))
        for at, known in enumerate(masks.T):  # Targets with the same gaps are solved together.
            own = {**data, "target": data["target"][:, mask_of == at]}
            sums = [ridge._sums(own, known & (data["fold"] == fold)) for fold in range(FOLDS)]
            ridge.slopes[..., mask_of == at] = _solve(*map(torch.stack, zip(*sums, strict=True)))
        return ridge

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        """Predicts (N, D) by the model that has not seen a fold, or by the mean of all."""
        return self._features(batch) @ (self.slopes.mean(0) if fold is None else self.slopes[fold])

    def _features(self, batch: Batch) -> Tensor:
        scores = self.score(batch["numbers"]).nan_to_num_(0).clamp_(-_FARTHEST, _FARTHEST)
        flags = batch["categories"][:, self.labels[0]] == self.labels[1]
        return torch.cat([scores, flags, scores.new_ones(len(scores), 1)], dim=1)

    def _sums(self, data: Batch, among: Tensor) -> tuple[Tensor, Tensor]:
        """XᵀWX and XᵀWy."""
        size, targets = self.slopes.shape[1], data["target"].shape[1]
        gram, moments = self.slopes.new_zeros(size, size), self.slopes.new_zeros(size, targets)
        for rows in among.nonzero()[:, 0].split(_ROWS_AT_ONCE):
            batch = take_batch(data, rows, rows.device)
            x = self._features(batch)
            weighted = x.T * batch["weight"]
            gram, moments = gram + weighted @ x, moments + weighted @ batch["target"]
        return gram, moments


def _commonest_labels(categories: Tensor) -> Tensor:
    counts = categories.new_zeros(categories.shape[1], 2**9, dtype=torch.int64)
    for at, column in enumerate(categories.T):
        counts[at] = column.bincount(minlength=counts.shape[1])
    places = counts.flatten().argsort(descending=True, stable=True)[:_MOST_LABELS]
    return torch.stack(torch.unravel_index(places[counts.flatten()[places] > 0], counts.shape))


def _solve(grams: Tensor, moments: Tensor) -> Tensor:
    """Solves for each fold from the others' sums, with the penalty that is best for each target."""
    options, losses = [], 0
    for held_gram, held_moments in zip(grams, moments, strict=True):
        gram, right = grams.sum(0) - held_gram, moments.sum(0) - held_moments
        weight = gram[-1, -1].clamp(min=1e-9)
        means, mean = gram[-1] / weight, right[-1] / weight
        values, vectors = torch.linalg.eigh(gram - means[:, None] * gram[-1])
        turned = vectors.T @ (right - means[:, None] * right[-1])
        slopes = vectors @ (turned / (values + _PENALTIES[:, None])[..., None])
        slopes[:, -1] += mean - means @ slopes
        losses += (slopes * (held_gram @ slopes - 2 * held_moments)).sum(1)
        options.append(slopes)
    best = torch.as_tensor(losses).argmin(0).expand_as(moments)
    return torch.stack(options, dim=0).gather(1, best[:, None])[:, 0]


class BaseModels(nn.Module):
    """Maps a batch to six values for each of D targets, (N, 6, D).

    They are the blend; how far the boosted trees, the network, and the forest's mean and median lie
    from it; and the logarithm of how much the forest's trees differ. For labels there is only the
    blend: from few positive rows, a network would read chance patterns into the others.

    Attributes:
        blend: For each target, a factor for each prediction, and a constant.
        roots: Each tree's first node, target, fold and kind.
        robust: Whether the targets are numbers, whose large errors have a limited pull.
    """

    centre: Tensor
    scale: Tensor
    blend: Tensor
    roots: Tensor
    robust: Tensor

    def __init__(self, ridge: Ridge, net: TableNet, **buffers: Tensor) -> None:
        super().__init__()
        self.ridge, self.net = ridge, net
        for name, values in buffers.items():
            self.register_buffer(name, values)

    @classmethod
    def from_state(cls, state: State) -> Self:
        base = cls(
            Ridge.from_state(part_of(state, "ridge")),
            TableNet.from_state(part_of(state, "net")),
            **{name: values for name, values in state.items() if "." not in name},
        )
        inputs = len(base.net.mean) + len(base.net.starts)
        base._trees().check(base.roots[:, 0].numpy(force=True), inputs)
        return base

    @classmethod
    def fit(
        cls, data: Batch, net: TableNet, seed: int, rounds: int | None, robust: bool, in_time: bool
    ) -> tuple[Self, Tensor]:
        """Fits the rest around the trained `net`. Also returns each row's out-of-fold values."""
        some = {name: values[:MOST_ROWS] for name, values in data.items()}
        some, centre, scale = _standardised(some)
        ridge, linear = _fit_linear(some, robust)
        grower = TreeGrower(_tree_inputs(ridge, some), some, seed, rounds, robust)
        targets = [grower.learn(at, linear[..., at].numpy()) for at in range(len(centre))]
        base = cls(ridge, net, centre=centre, scale=scale, **grower.buffers())
        base.register_buffer("robust", torch.tensor(robust))
        found = out_of_fold(base._predict, data, (_PREDICTIONS + 1, len(centre)))
        predictions = found[:MOST_ROWS, :_PREDICTIONS].permute(2, 0, 1).numpy()
        blends = [
            _best_blend(own, y, weights, in_time)
            for own, (y, weights) in zip(predictions, targets, strict=True)
        ]
        base.register_buffer("blend", torch.from_numpy(np.stack(blends, axis=1)))
        return base, base._combine(found)

    def forward(self, batch: Batch) -> Tensor:
        numbers, codes = (batch[name].split(_ROWS_AT_ONCE) for name in ("numbers", "categories"))
        parts = ({"numbers": n, "categories": c} for n, c in zip(numbers, codes, strict=True))
        return self._combine(torch.cat([self._predict(part, None) for part in parts]))

    def extrapolated(self, batch: Batch) -> Tensor:
        """How far the linear model carries a trend beyond the training range, (N, D)."""
        inside = batch["numbers"].clamp(self.ridge.knots[:, 0], self.ridge.knots[:, -1])
        return self.scale * (self.ridge(batch) - self.ridge({**batch, "numbers": inside}))

    def _predict(self, batch: Batch, fold: int | None) -> Tensor:
        """Returns each prediction and the forest's spread: without one fold, or from them all."""
        x, linear = _tree_inputs(self.ridge, batch), self.ridge(batch, fold)
        trees = self._trees()
        roots, targets, folds, kinds = self.roots.numpy(force=True).T
        found = np.zeros((4, *linear.shape))
        for at in range(linear.shape[1]):
            own = (targets == at) & (fold is None or folds == fold)
            steps, forest = (trees.predict(x, roots[own & (kinds == k)]) for k in (BOOSTED, BAGGED))
            found[..., at] = steps.sum(0), forest.mean(0), np.median(forest, 0), forest.std(0)
        added, *bagged = torch.from_numpy(found).to(linear.device)
        boosted = linear + added / (FOLDS if fold is None else 1)
        smooth = (self.net.points(batch, fold) - self.centre) / self.scale
        return torch.stack([linear, boosted, smooth.nan_to_num(0, 0, 0), *bagged], dim=1)

    def _trees(self) -> Trees:
        return Trees(*(self.get_buffer(name).numpy(force=True) for name in Trees._fields))

    def _combine(self, found: Tensor) -> Tensor:
        blended = self.blend[-1] + (found[:, :_PREDICTIONS] * self.blend[:-1]).sum(1)
        if not self.robust:
            return (self.centre + self.scale * blended)[:, None]
        found[:, 1:_PREDICTIONS] -= blended[:, None]
        found[:, 1:] *= self.blend[:-1].any(0)
        found[:, 0], found[:, -1] = self.centre + self.scale * blended, (found[:, -1] + 0.01).log()
        return found


def out_of_fold(
    predict: Callable[[Batch, int], Tensor], data: Batch, shape: Sequence[int]
) -> Tensor:
    """Calls `predict(rows, fold)` for each fold's own rows, and returns (N, *shape)."""
    found = torch.empty(len(data["fold"]), *shape, dtype=torch.float64)
    for fold in range(FOLDS):
        for rows in (data["fold"] == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
            found[rows] = predict(take_batch(data, rows, rows.device), fold)
    return found


def quick_errors(data: Batch) -> Tensor:
    """Returns the standardised out-of-fold errors (N, D) of a ridge regression with a few trees."""
    data, _, _ = _standardised(data)
    ridge, linear = _fit_linear(data, robust=True)
    grower = TreeGrower(_tree_inputs(ridge, data), data, 0, _BRIEF_ROUNDS, robust=True)
    fitted = [
        grower.boost(at, y, data["weight"].numpy(), linear[..., at].numpy())
        for at, y in enumerate(data["target"].T.numpy())
    ]
    return data["target"] - torch.from_numpy(np.column_stack(fitted))


def _standardised(data: Batch) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    centre, scale = centre_and_scale(data["target"])
    return {**data, "target": (data["target"] - centre) / scale.where(scale > 0, 1)}, centre, scale


def _fit_linear(data: Batch, robust: bool) -> tuple[Ridge, Tensor]:
    """Fits standardised targets, and also returns each fold's predictions for all rows."""
    ridge = Ridge.fit({**data, "target": data["target"].clamp(-8, 8)} if robust else data)
    return ridge, torch.stack([ridge(data, fold) for fold in range(FOLDS)])


def _tree_inputs(ridge: Ridge, batch: Batch) -> NDArray:
    """Returns the numbers' ranks, with a missing one below all others, and then the codes."""
    ranks = ridge.rank(batch["numbers"]).nan_to_num_(-0.2)
    columns = torch.cat([ranks.T.float(), batch["categories"].T.float()])
    return np.ascontiguousarray(columns.numpy(force=True))


def _best_blend(predictions: NDArray, y: NDArray, weights: NDArray, in_time: bool) -> NDArray:
    """Returns a factor for each prediction, none of them negative, and a constant."""
    shares = weights / max(weights.sum(), 1e-30)
    means, mean, roots = shares @ predictions, shares @ y, np.sqrt(shares)
    centred = predictions - means
    # Few rows cannot tell the models apart, and a small penalty then keeps the factors modest.
    penalty = 2 * np.sqrt(shares @ (y - predictions[:, 1]) ** 2 * (shares @ shares))
    left = np.vstack([centred * roots[:, None], penalty * np.eye(_PREDICTIONS)])
    factors = nnls(left, np.append((y - mean) * roots, np.zeros(_PREDICTIONS)))[0]
    if in_time:
        linear = shares @ (centred[:, 0] - y + mean) ** 2
        blended = shares @ (centred @ factors - y + mean) ** 2
        trust = np.clip((1 - blended / max(linear, 1e-30)) / _CLEAR_GAIN, 0, 1)
        factors = trust * factors + (1 - trust) * np.eye(_PREDICTIONS)[0]
    # What chance could give would only blur a target that has sharp modes.
    explained, whole = shares @ (centred @ factors) ** 2, shares @ (y - mean) ** 2
    factors *= explained > _CHANCE * whole * (shares @ shares)
    return np.append(factors, mean - means @ factors)
