"""DISCO Nets as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from tqdm.auto import tqdm

from disco.errors import InputError
from disco.generative.crossfit import TableFit
from disco.generative.tablenet import TableNet
from disco.generative.trained import TrainedModel
from disco.model_file import State
from disco.scoring.calibration import quantiles
from disco.scoring.decisions import meu
from disco.scoring.losses import Loss, euclidean
from disco.tables.cells import Hints
from disco.tables.columns import Columns
from disco.tables.limits import check_size
from disco.tables.survey import listed, survey
from disco.training.batches import Batch, take_batch
from disco.training.noise import Noise, Seed, check_sample_count, to_seed

Point = Literal["mean", "median", "meu"]

_EVEN = 256
_SMALL_NETWORK = 10**6
_RAREST = 0.0001
_DRAWS_AT_ONCE = 2**18


class DiscoRegressor(RegressorMixin, BaseEstimator, TrainedModel):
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
        max_steps: The length of training, if it does not stop early, rounded up to whole epochs.
            None gives 24 √rows, and at least 700.
        device: Where it trains. It predicts on the CPU.
        verbose: Whether to show progress.
        random_state: The seed of the initial weights, the folds and the order of the rows.

    Attributes:
        target_names_: The column names of `y`, or else `y` or `y0`, `y1`, ….
        trained_on_: A description of the data, if `disco fit` or the pipeline made the model.

    Examples:
        >>> x = np.linspace(0, 1, 200)[:, None]
        >>> model = DiscoRegressor(max_steps=50, random_state=0).fit(x, np.sin(x[:, 0]))
        >>> model.sample(x[:3], 10).shape, model.predict_interval(x[:3])[0].shape
        ((3, 10, 1), (3,))
    """

    kind = "table"

    def __init__(
        self,
        *,
        gamma: float = TableFit.gamma,
        beta: float = TableFit.beta,
        weights: Sequence[float] | None = None,
        hidden_size: int = TableFit.hidden_size,
        weight_decay: float = TableFit.weight_decay,
        max_steps: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.gamma = gamma
        self.beta = beta
        self.weights = weights
        self.hidden_size = hidden_size
        self.weight_decay = weight_decay
        self.max_steps = max_steps
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learns from inputs X (N, P), and targets y (N,) or (N, D) with no missing values."""
        if y is None:
            raise InputError("DiscoRegressor requires y to be passed, but the target y is None")
        target = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y", copy=True)
        cells, named = _as_frame(X)
        check_consistent_length(cells, target)
        flat, target = target.ndim == 1, target.reshape(len(target), -1)
        check_size(len(cells), len(cells.columns), target.shape[1])
        found = survey(cells, Hints())
        for note in listed(found.notes) if named else ():
            warnings.warn(note, stacklevel=2)
        targets = pd.DataFrame(target, columns=_target_names(y, target.shape[1]), copy=False)
        return self.learn(found.columns, found.values, targets, flat=flat, named=named)

    def learn(
        self,
        columns: Columns,
        inputs: pd.DataFrame,
        targets: pd.DataFrame,
        *,
        flat: bool = False,
        named: bool = True,
    ) -> Self:
        """As `fit`, for inputs that `columns` has read already."""
        how = TableFit(**{each.name: getattr(self, each.name) for each in fields(TableFit)})
        target = targets.to_numpy(np.float64, copy=True)
        data = _tensors(columns.encode(inputs) | {"target": target})
        seed = to_seed(self.random_state)
        network = how.untrained(data, seed).to(self.device)
        epochs = how.schedule(len(target))[0].epochs
        with tqdm(desc="Training", total=epochs, unit="epoch", disable=not self.verbose) as bar:
            with _threads_for(network):
                how.train(network, data, seed=seed, after_epoch=lambda _: bar.update())
            bar.total = bar.n  # An early stop is a finish too.
        return self.adopt(network, columns, list(targets), flat=flat, named=named)

    def sample(self, X: ArrayLike, n_samples: int, *, random_state: Seed = None) -> NDArray:
        """Draws independent samples from p(y | x), as (N, n_samples, D), also for one target."""
        return _joined(self.iter_samples(X, n_samples, random_state=random_state))

    def iter_samples(
        self, X: ArrayLike, n_samples: int, *, random_state: Seed = None
    ) -> Iterator[NDArray]:
        """Yields the draws of `sample` a few rows at a time, for when memory is short."""
        seed = to_seed(random_state)
        for rows, batch in self._batches(X, n_samples):
            with _threads_for(self.network_):
                samples = self.network_.sample(batch, n_samples, noise=Noise(rows, seed))
            yield samples.numpy()

    def predict(
        self,
        X: ArrayLike,
        *,
        point: Point = "mean",
        loss: Loss | None = None,
        n_samples: int = _EVEN,
    ) -> NDArray:
        """Makes one prediction for each row, shaped as `y` was.

        Args:
            X: The inputs. A data frame's are found by name, if its names are text.
            point: The `mean`, each target's `median`, or `meu`: the sample of least risk.
            loss: For `meu`, Δ(prediction, truth) on tensors, which broadcasts them and reduces
                their last axis. It is the Euclidean distance by default.
            n_samples: How many samples stand for the distribution.
        """
        return self._reduce(X, n_samples, decision(point, loss))

    def predict_quantiles(
        self, X: ArrayLike, levels: ArrayLike, *, n_samples: int | None = None
    ) -> NDArray:
        """Predicts each target's quantiles at L levels in (0, 1).

        The shape is (N, L), or (N, L, D) if `y` had two axes.

        By default, extreme levels get more samples.
        """
        wanted = np.ravel(levels).tolist()
        count = samples_for(wanted) if n_samples is None else n_samples
        return self._reduce(X, count, lambda samples: quantiles(samples, wanted))

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, *, n_samples: int | None = None
    ) -> tuple[NDArray, NDArray]:
        """Returns the lower and upper ends of each target's central interval, shaped as `y` was."""
        if not 0 < level < 1:
            raise InputError(f"level must be in (0, 1), not {level}")
        ends = self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2], n_samples=n_samples)
        return ends[:, 0], ends[:, 1]

    def even_samples(self, X: ArrayLike, n_samples: int) -> Iterator[Tensor]:
        """Yields the samples that predictions are made from, a few rows at a time.

        All rows get the same evenly spread noise, so a prediction depends on its row alone.
        """
        check_is_fitted(self)
        check_sample_count(n_samples)
        sobol = torch.quasirandom.SobolEngine(self.network_.noise_size, scramble=True, seed=0)
        draws = 2 * sobol.draw(n_samples, dtype=torch.float64) - 1
        for rows, batch in self._batches(X, n_samples):
            with _threads_for(self.network_):
                samples = self.network_(batch, draws.expand(len(rows), -1, -1))
            yield samples

    def _contents(self) -> tuple[Mapping[str, Any], State]:
        check_is_fitted(self)
        parameters = {each.name: getattr(self, each.name) for each in fields(TableFit)}
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        about = {
            "trained_on": self.trained_on_,
            "parameters": parameters | {"random_state": seed},
            "columns": asdict(self.columns_),
            "targets": self.target_names_,
            "flat": self._flat,
            "named": hasattr(self, "feature_names_in_"),
        }
        return about, self.network_.state_dict()

    @classmethod
    def restore(cls, about: Mapping[str, Any], state: State) -> Self:
        parts = TableNet.from_state(state), Columns(**about["columns"]), about["targets"]
        further = {key: about[key] for key in ("flat", "named", "trained_on")}
        return cls(**about["parameters"]).adopt(*parts, **further)

    def adopt(
        self,
        network: TableNet,
        columns: Columns,
        targets: list[str],
        *,
        flat: bool = False,
        named: bool = True,
        trained_on: str = "",
    ) -> Self:
        """Turns this estimator into a fitted one, around a network that was trained elsewhere."""
        # In single precision, a row's prediction would depend on the size of its batch.
        self.network_ = network.cpu().double().requires_grad_(False)
        self.columns_, self.target_names_, self._flat = columns, targets, flat
        self.n_features_in_, self.trained_on_ = len(self._given), trained_on
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(self._given, dtype=object)
        return self

    @property
    def _given(self) -> list[str]:
        return self.columns_.given or self.columns_.inputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def _reduce(self, X: ArrayLike, n_samples: int, reduce: Callable[[Tensor], Tensor]) -> NDArray:
        values = _joined(reduce(samples).numpy() for samples in self.even_samples(X, n_samples))
        return values[..., 0] if self._flat else values

    def _batches(self, X: ArrayLike, n_samples: int) -> Iterator[tuple[Tensor, Batch]]:
        check_is_fitted(self)
        check_sample_count(n_samples)
        cells, named = _as_frame(X)
        if not named or not (hasattr(self, "feature_names_in_") or list(cells) == self._given):
            validate_data(self, X, skip_check_array=True, reset=False)
            cells = cells.set_axis(self._given, axis=1)
        data = _tensors(self.columns_.encode(self.columns_.select(cells, Hints())))
        at_once = _DRAWS_AT_ONCE // (max(n_samples, 128) * self.network_.noise_size)
        for rows in torch.arange(len(cells)).split(max(1, at_once)):
            yield rows, take_batch(data, rows, rows.device)


def decision(point: Point, loss: Loss | None = None) -> Callable[[Tensor], Tensor]:
    """Returns the function that reduces samples (N, K, D) to one prediction a row."""
    rules: dict[str, Callable[[Tensor], Tensor]] = {
        "mean": lambda samples: samples.mean(1),
        "median": lambda samples: quantiles(samples, [0.5])[:, 0],
        "meu": lambda samples: meu(samples, loss or euclidean),
    }
    if point not in rules:
        raise InputError(f"point must be one of {', '.join(rules)}, not {point!r}")
    if loss and point != "meu":
        raise InputError("a loss has an effect only with point='meu'")
    return rules[point]


def samples_for(levels: Sequence[float]) -> int:
    """How many samples it takes for a few to lie beyond each quantile level."""
    for level in (level for level in levels if not _RAREST <= level <= 1 - _RAREST):
        raise InputError(f"a quantile's level must be from {_RAREST} to {1 - _RAREST}, not {level}")
    return max([_EVEN, *(round(5 / min(level, 1 - level)) for level in levels)])


@contextmanager
def _threads_for(network: TableNet) -> Iterator[None]:
    """Limits a small network to one thread: on a busy machine, several slow it many times over."""
    threads, size = torch.get_num_threads(), sum(each.numel() for each in network.parameters())
    torch.set_num_threads(threads if size > _SMALL_NETWORK else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _joined(chunks: Iterator[NDArray]) -> NDArray:
    """Concatenates into one buffer, since many small arrays would fragment the heap."""
    content = bytearray()
    for chunk in chunks:
        content += chunk.tobytes()
    return np.frombuffer(content, chunk.dtype).reshape(-1, *chunk.shape[1:])


def _as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """The inputs as a data frame with text for names, and whether the user gave those names."""
    frame = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        frame = pd.DataFrame(check_array(frame, dtype=np.float64, ensure_all_finite="allow-nan"))
    named = all(isinstance(name, str) for name in frame.columns)
    names = [f"x{at}" for at in range(frame.shape[1])]
    return (frame if named else frame.set_axis(names, axis=1)), named


def _target_names(y: Any, count: int) -> list[str]:
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    if all(isinstance(name, str) for name in names):
        return names
    return [f"y{at}" for at in range(count)] if count > 1 else ["y"]


def _tensors(arrays: Mapping[str, NDArray]) -> Batch:
    return {name: torch.from_numpy(np.ascontiguousarray(each)) for name, each in arrays.items()}
