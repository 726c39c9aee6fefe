"""The point predictions that a table's sampling network starts from, and their best blend.

A linear model carries a trend on, a plain network follows smooth effects, and boosted trees and a
forest find steps and fine detail. Each is fitted once without each fold. So on a training row, the
sampling network sees errors as large as those that it will meet on new rows.
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor, nn

from disco.generative.members import MEMBERS
from disco.generative.scaling import centre_and_scale
from disco.generative.tablenet import TableNet
from disco.generative.tabular.growing import BAGGED, BOOSTED, Grower
from disco.generative.tabular.ridge import Ridge
from disco.generative.tabular.trees import Trees
from disco.model_file import State, part_of
from disco.training.batches import Batch, take_batch

MOST_ROWS = 100_000
"""The guides learn from no more."""

_ROWS_AT_ONCE = 4096
_INPUTS = ("numbers", "categories")
_GUIDES = 5
_BRIEF_ROUNDS = 150
_CHANCE = 12
"""A blend must explain more than so many rows' share of the variance."""
_CLEAR_GAIN = 0.15
"""Only the linear guide follows a drift. In time, a blend that gains less on it is trusted less."""


class Guides(nn.Module):
    """Maps a batch to six values for each of D targets, (N, 6, D).

    They are the blend; how far the boosted trees, the network, and the forest's mean and median lie
    from it; and the logarithm of how much the forest's trees differ. For labels there is only the
    blend: from few positive rows, a network would read chance patterns into the others.
    """

    centre: Tensor
    scale: Tensor
    blend: Tensor
    roots: Tensor
    robust: Tensor

    def __init__(self, ridge: Ridge, smooth: TableNet, **buffers: Tensor) -> None:
        super().__init__()
        self.ridge, self.smooth = ridge, smooth
        for name, values in buffers.items():
            self.register_buffer(name, values)

    @classmethod
    def from_state(cls, state: State) -> Self:
        guides = cls(
            Ridge.from_state(part_of(state, "ridge")),
            TableNet.from_state(part_of(state, "smooth")),
            **{name: values for name, values in state.items() if "." not in name},
        )
        inputs = len(guides.smooth.mean) + len(guides.smooth.starts)
        guides._trees().check(guides.roots[:, 0].numpy(force=True), inputs)
        return guides

    @classmethod
    def fit(
        cls,
        data: Batch,
        smooth: TableNet,
        seed: int,
        most: int | None,
        *,
        robust: bool,
        in_time: bool = False,
    ) -> tuple[Self, Tensor]:
        """Also returns each row's values from the guides that have not seen its fold.

        `smooth` is the trained network. The other arguments are as for `Grower`.
        """
        some = {name: values[:MOST_ROWS] for name, values in data.items()}
        centre, scale = centre_and_scale(some["target"])
        some["target"] = (some["target"] - centre) / scale.where(scale > 0, 1)
        ridge, linear = _linear(some, robust)
        grower = Grower(_tree_inputs(ridge, some), some, seed, most, robust)
        targets = [grower.learn(at, linear[..., at].numpy()) for at in range(len(centre))]
        guides = cls(ridge, smooth, centre=centre, scale=scale, **grower.buffers())
        guides.register_buffer("robust", torch.tensor(robust))
        found = torch.empty(len(data["fold"]), _GUIDES + 1, len(centre), dtype=torch.float64)
        for fold in range(MEMBERS):
            for rows in (data["fold"] == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
                found[rows] = guides._predict(take_batch(data, rows, rows.device), fold)
        predictions = found[:MOST_ROWS, :_GUIDES].permute(2, 0, 1).numpy()
        blends = [
            _best_blend(own, *each, in_time) for own, each in zip(predictions, targets, strict=True)
        ]
        guides.register_buffer("blend", torch.from_numpy(np.stack(blends, axis=1)))
        return guides, guides._combine(found)

    def forward(self, batch: Batch) -> Tensor:
        parts = zip(*(batch[name].split(_ROWS_AT_ONCE) for name in _INPUTS), strict=True)
        found = [self._predict(dict(zip(_INPUTS, part, strict=True)), None) for part in parts]
        return self._combine(torch.cat(found))

    def extrapolated(self, batch: Batch) -> Tensor:
        """How far the linear guide carries a trend beyond the training range, (N, D)."""
        return self.scale * self.ridge.extrapolated(batch)

    def _predict(self, batch: Batch, fold: int | None) -> Tensor:
        """Each guide's prediction, and the forest's spread: without one fold, or from them all."""
        x, linear = _tree_inputs(self.ridge, batch), self.ridge(batch, fold)
        trees = self._trees()
        roots, targets, folds, kinds = self.roots.numpy(force=True).T
        found = np.zeros((4, *linear.shape))
        for at in range(linear.shape[1]):
            own = (targets == at) & (fold is None or folds == fold)
            steps, forest = (trees.predict(x, roots[own & (kinds == k)]) for k in (BOOSTED, BAGGED))
            found[..., at] = steps.sum(0), forest.mean(0), np.median(forest, 0), forest.std(0)
        added, *bagged = torch.from_numpy(found).to(linear.device)
        boosted = linear + added / (MEMBERS if fold is None else 1)
        smooth = (self.smooth.points(batch, fold) - self.centre) / self.scale
        return torch.stack([linear, boosted, smooth.nan_to_num(0, 0, 0), *bagged], dim=1)

    def _trees(self) -> Trees:
        return Trees(*(self.get_buffer(name).numpy(force=True) for name in Trees._fields))

    def _combine(self, found: Tensor) -> Tensor:
        blended = self.blend[-1] + (found[:, :_GUIDES] * self.blend[:-1]).sum(1)
        if not self.robust:
            return (self.centre + self.scale * blended)[:, None]
        found[:, 1:_GUIDES] -= blended[:, None]
        found[:, 1:] *= self.blend[:-1].any(0)
        found[:, 0], found[:, -1] = self.centre + self.scale * blended, (found[:, -1] + 0.01).log()
        return found


def held_out_errors(data: Batch) -> Tensor:
    """Each row's standardised errors (N, D), by a ridge regression and briefly boosted trees."""
    centre, scale = centre_and_scale(data["target"])
    data = {**data, "target": (data["target"] - centre) / scale.where(scale > 0, 1)}
    ridge, linear = _linear(data, robust=True)
    grower = Grower(_tree_inputs(ridge, data), data, 0, _BRIEF_ROUNDS, robust=True)
    fitted = [
        grower.boost(at, y, data["weight"].numpy(), linear[..., at].numpy())
        for at, y in enumerate(data["target"].T.numpy())
    ]
    return data["target"] - torch.from_numpy(np.column_stack(fitted))


def _linear(data: Batch, robust: bool) -> tuple[Ridge, Tensor]:
    """A ridge regression of standardised targets, and each fold's predictions for all rows."""
    ridge = Ridge.fit({**data, "target": data["target"].clamp(-8, 8)} if robust else data)
    return ridge, torch.stack([ridge(data, fold) for fold in range(MEMBERS)])


def _tree_inputs(ridge: Ridge, batch: Batch) -> NDArray:
    """Ranks, with a missing number below all others, and then codes."""
    ranks = ridge.rank(batch["numbers"]).nan_to_num_(-0.2)
    columns = torch.cat([ranks.T.float(), batch["categories"].T.float()])
    return np.ascontiguousarray(columns.numpy(force=True))


def _best_blend(predictions: NDArray, y: NDArray, weights: NDArray, in_time: bool) -> NDArray:
    """A factor for each guide, none of them negative, and a constant."""
    shares = weights / max(weights.sum(), 1e-30)
    means, mean, roots = shares @ predictions, shares @ y, np.sqrt(shares)
    # Few rows cannot tell the guides apart, and a small penalty then keeps the factors modest.
    penalty = 2 * np.sqrt(shares @ (y - predictions[:, 1]) ** 2 * (shares @ shares))
    left = np.vstack([(predictions - means) * roots[:, None], penalty * np.eye(_GUIDES)])
    factors = nnls(left, np.append((y - mean) * roots, np.zeros(_GUIDES)))[0]
    if in_time:
        linear, blended = (
            shares @ (each - y + mean) ** 2
            for each in (predictions[:, 0] - means[0], (predictions - means) @ factors)
        )
        trust = np.clip((1 - blended / max(linear, 1e-30)) / _CLEAR_GAIN, 0, 1)
        factors = trust * factors + (1 - trust) * np.eye(_GUIDES)[0]
    # What chance could give would only blur a target that has sharp modes.
    explained, whole = (shares @ each**2 for each in ((predictions - means) @ factors, y - mean))
    factors *= explained > _CHANCE * whole * (shares @ shares)
    return np.append(factors, mean - means @ factors)
