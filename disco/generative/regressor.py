"""DISCO Nets as a scikit-learn regressor."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from disco.errors import InputError
from disco.generative.tabular.conformal import LEVELS, conformal_interval, conformal_scores
from disco.generative.tabular.estimator import EVEN, TableModel, dense, joined, target_names
from disco.scoring.calibration import quantiles
from disco.scoring.decisions import meu
from disco.scoring.losses import Loss, euclidean
from disco.tables.codes import are_among
from disco.tables.names import match_names
from disco.training.noise import check_sample_count

Point = Literal["mean", "median", "meu"]

NO_GUARANTEE = "The rows are in time order, so conformal intervals carry no guarantee"

_RAREST, _FOR_A_TAIL = 0.0001, 1024


class DiscoRegressor(RegressorMixin, TableModel):
    """Learns the whole distribution p(y | x) of one or more numeric targets.

    Inputs may be missing. In a data frame they may also be labels, dates, times or amounts such as
    `$5`; identifiers and free text are left out with a warning. Nothing needs scaling, and training
    stops by itself.

    Args:
        gamma: The weight γ in [0, ½] of the reward for diverse samples. Below ½, intervals are
            too narrow.
        beta: The exponent β in (0, 2] of the distance in the energy score.
        weights: For each target, the weight of its squared difference, in standard deviations.
        hidden_size: The width of the layers that read the inputs.
        weight_decay: AdamW's weight decay, which the pipeline calls C.
        max_steps: The length of each network's training, if it does not stop early, rounded up to
            whole epochs. None gives 24 √rows, and at least 700. It also limits the boosting rounds.
        device: Where the networks train. Trees grow on the CPU, where it also predicts.
        verbose: Whether to show progress.
        random_state: The seed of the initial weights, the folds and the order of the rows.
        target_kinds: Overrules the kinds that `fit` finds: one for all targets, or a dict by name.
            A kind is `real`, `positive`, `count`, `whole`, `halves`, `zeros`, `heavy` or a range
            such as `0..100`, or several joined by `+`.
        keep: Columns of X or y to take as they stand. They are never left out as identifiers or
            taken for groups, and a value such as -999 in them is a number.
        independent: Whether to hold rows out at random, without looking for groups or times.

    Attributes:
        target_names_: The column names of `y`, or else `y` or `y0`, `y1`, ….
        target_kinds_: Each target's kind, by its name.
        trained_on_: A description of the data, if `disco fit` or the pipeline made the model.

    Examples:
        >>> x = np.linspace(0, 1, 200)[:, None]
        >>> model = DiscoRegressor(max_steps=50, random_state=0).fit(x, np.sin(x[:, 0]))
        >>> model.sample(x[:3], 10).shape, model.predict_interval(x[:3])[0].shape
        ((3, 10, 1), (3,))
    """

    kind = "table"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        time: ArrayLike | None = None,
    ) -> Self:
        """Learns from inputs X (N, P), and targets y (N,) or (N, D) with no missing values.

        Args:
            X: The inputs.
            y: The targets.
            sample_weight: How much each row counts. A weight of two is the same as a copy.
            groups: Each row's group, such as its patient. A group is held out whole, so the model
                is tuned for new groups.
            time: Each row's time, as numbers or dates. Stretches of time are then held out. With
                neither, it looks for a column that gives them, and warns if it has found one.
        """
        if y is None:
            raise InputError("DiscoRegressor requires y to be passed, but the target y is None")
        target = check_array(dense(y), dtype=np.float64, ensure_2d=False, input_name="y", copy=True)
        flat, target = target.ndim == 1, target.reshape(len(target), -1)
        targets = pd.DataFrame(target, columns=target_names(y, target.shape[1]), copy=False)
        return self._fit(X, targets, flat, weight=sample_weight, group=groups, time=time)

    def predict(
        self,
        X: ArrayLike,
        *,
        point: Point = "mean",
        loss: Loss | None = None,
        n_samples: int = EVEN,
    ) -> NDArray:
        """Makes one prediction for each row, shaped as `y` was.

        Args:
            X: The inputs. A data frame's are found by name, if its names are text.
            point: The `mean`, each target's `median`, or `meu`: the sample of least risk.
            loss: For `meu`, Δ(prediction, truth) on tensors, which broadcasts them and reduces
                their last axis. It is the Euclidean distance by default.
            n_samples: How many samples stand for the distribution.
        """
        if loss and point != "meu":
            raise InputError("a loss has an effect only with point='meu'")
        found = summaries(self, X, n_samples, point, [], loss)
        return self._shaped(joined(each[:, 0].numpy() for each in found))

    def predict_quantiles(
        self, X: ArrayLike, levels: ArrayLike, *, n_samples: int | None = None
    ) -> NDArray:
        """Predicts each target's quantiles at L levels in (0, 1).

        The shape is (N, L), or (N, L, D) if `y` had two axes.

        By default, extreme levels get more samples.
        """
        wanted = np.ravel(levels).tolist()
        count = samples_for(wanted) if n_samples is None else n_samples
        return self._shaped(self._quantiles(X, wanted, count))

    def predict_cdf(self, X: ArrayLike, values: ArrayLike, *, n_samples: int = 4 * EVEN) -> NDArray:
        """The probability that each target is at most each of V values.

        `values` is (V,), or (V, D) to give each target its own. The result is (N, V), or (N, V, D)
        if `y` had two axes.
        """
        check_is_fitted(self)
        limits, count = np.array(values, dtype=np.float64, ndmin=1), len(self.target_names_)
        if limits.shape[1:] not in ((), (count,)) or not limits.size or np.isnan(limits).any():
            raise InputError(f"values must be numbers with the shape (V,) or (V, {count})")
        wanted = torch.tensor(limits.T).expand(count, -1)

        def shares(samples: Tensor) -> NDArray:
            ordered = samples.mT.contiguous().sort().values
            own = wanted.expand(len(samples), -1, -1).contiguous()
            return torch.searchsorted(ordered, own, right=True).mT.numpy() / n_samples

        batches = self.even_batches(X, n_samples)
        return self._shaped(joined(shares(self.network_(*each)) for each in batches))

    def predict_interval(
        self,
        X: ArrayLike,
        level: float = 0.9,
        *,
        n_samples: int | None = None,
        conformal: bool = False,
        joint: bool = False,
    ) -> tuple[NDArray, NDArray]:
        """Returns the lower and upper ends of each target's interval, shaped as `y` was.

        Args:
            X: The inputs.
            level: The probability that the truth lies inside.
            n_samples: How many samples stand for the distribution, unless it is conformal.
            conformal: Whether to guarantee the level, by the rows given to `calibrate`. It holds on
                average over new rows that are exchangeable with those, as random rows of one
                population are. It does not hold for each row, nor for rows in time order.
            joint: With `conformal`, the level is that of all targets lying inside at once.
        """
        if not 0 < level < 1:
            raise InputError(f"level must be in (0, 1), not {level}")
        if joint and not conformal:
            raise InputError("joint intervals are conformal ones: pass conformal=True too")
        if conformal:
            ends = self._shaped(self._conformal(X, level, joint))
        else:
            levels = [(1 - level) / 2, (1 + level) / 2]
            ends = self.predict_quantiles(X, levels, n_samples=n_samples)
        return ends[:, 0], ends[:, 1]

    def calibrate(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Prepares conformal intervals, from rows that neither trained nor chose the model.

        A level of 0.9 needs 9 rows, and some hundreds make it tight. Each row counts once. Nothing
        else changes, and `save` keeps the calibration.
        """
        truth, found = self.true_values(y), self._quantiles(X, LEVELS, EVEN)
        check_consistent_length(found, truth)
        known = ~np.isnan(truth).any(1)
        self.calibration_ = conformal_scores(found[known], truth[known], self.network_.supports)
        return self

    def true_values(self, y: ArrayLike) -> NDArray:
        """The targets as (N, D) in the model's order, with NaN for a code such as -999.

        A data frame's are found by name.
        """
        check_is_fitted(self)
        names = self.target_names_
        if isinstance(y, pd.DataFrame) and len(names) > 1 and names[0] != "y0":
            y = y[match_names(y.columns, names)]
        truth = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y", copy=True)
        if (truth := truth.reshape(len(truth), -1)).shape[1] != len(names):
            raise InputError(f"y has {truth.shape[1]} target(s), and the model has {len(names)}")
        for name, column in zip(names, truth.T, strict=True):
            column[are_among(column, self.columns_.target_codes.get(name, ()))] = np.nan
        return truth

    def _conformal(self, X: ArrayLike, level: float, joint: bool) -> NDArray:
        check_is_fitted(self)
        if self.calibration_ is None:
            raise InputError("conformal intervals need `calibrate` first, on rows that are new")
        if self.in_time_:
            warnings.warn(f"{NO_GUARANTEE}.", stacklevel=3)
        found, supports = self._quantiles(X, LEVELS, EVEN), self.network_.supports
        return conformal_interval(found, self.calibration_, supports, level, joint=joint)

    def _quantiles(self, X: ArrayLike, levels: Sequence[float], count: int) -> NDArray:
        return joined(each[:, 1:].numpy() for each in summaries(self, X, count, "median", levels))

    def _shaped(self, values: NDArray) -> NDArray:
        return values[..., 0] if self._flat else values


def summaries(
    model: TableModel,
    X: ArrayLike,
    count: int,
    point: Point,
    levels: Sequence[float],
    loss: Loss | None = None,
) -> Iterator[Tensor]:
    """Yields each row's prediction and then its quantiles, (B, 1 + L, D), a few rows at a time."""
    check_is_fitted(model)
    check_sample_count(count)
    decide, network = decision(point, loss), model.network_
    # Much of a long tail's mean lies in a few of its samples.
    more = point == "mean" and any(kind.skewed for kind in network.supports)
    for batch, noise in model.even_batches(X, max(count, _FOR_A_TAIL * more)):
        samples = network(batch, noise[:, :count])
        one = network.means(batch, noise, samples) if point == "mean" else decide(samples)
        found = torch.cat([one[:, None], *([quantiles(samples, levels)] if levels else [])], dim=1)
        for at, kind in enumerate(network.supports):  # Between two samples, a count is no count.
            allowed = found[:, int(point == "mean") :, at]
            allowed.copy_(kind.snap(allowed))
        yield found


def decision(point: Point, loss: Loss | None = None) -> Callable[[Tensor], Tensor]:
    """Returns the function that reduces samples (N, K, D) to one prediction a row."""
    rules: dict[str, Callable[[Tensor], Tensor]] = {
        "mean": lambda samples: samples.mean(1),
        "median": lambda samples: quantiles(samples, [0.5])[:, 0],
        "meu": lambda samples: meu(samples, loss or euclidean),
    }
    if point not in rules:
        raise InputError(f"point must be one of {', '.join(rules)}, not {point!r}")
    return rules[point]


def samples_for(levels: Sequence[float]) -> int:
    """How many samples it takes for a few to lie beyond each quantile level."""
    if odd := [level for level in levels if not _RAREST <= level <= 1 - _RAREST]:
        raise InputError(
            f"a quantile's level must be from {_RAREST} to {1 - _RAREST}, not {odd[0]}"
        )
    return max([EVEN, *(round(5 / min(level, 1 - level)) for level in levels)])
