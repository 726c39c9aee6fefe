"""What the estimators for tables share: their parameters, learning, sampling and saving."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from disco.errors import InputError
from disco.files import blame
from disco.generative.tablenet import TableNet
from disco.generative.tabular.assembly import Assembly
from disco.generative.tabular.crossfit import TableFit
from disco.generative.tabular.dependence import with_dependence
from disco.generative.tabular.sampler import TableSampler
from disco.generative.tabular.supports import Support
from disco.generative.trained import TrainedModel
from disco.model_file import State
from disco.tables.cells import CONVERTED, Hints
from disco.tables.columns import Columns
from disco.tables.labelled import Labelled, labelled_frames
from disco.tables.limits import check_size
from disco.tables.names import match_names
from disco.tables.roles import encode_roles
from disco.tables.survey import listed
from disco.training.batches import Batch, as_batch, take_batch
from disco.training.noise import Noise, Seed, check_sample_count, to_seed

EVEN = 256
"""How many evenly spread samples stand for a distribution."""

_SMALL_NETWORK = 10**6
_DRAWS_AT_ONCE = 2**20


class TableModel(BaseEstimator, TrainedModel):
    """Learns the joint distribution of a table's targets, whether numbers, labels or both.

    `disco fit` makes one for mixed targets. `DiscoRegressor` explains the parameters.

    Attributes:
        target_names_: The column names of `y`, or else `y` or `y0`, `y1`, ….
        target_kinds_: Each target's kind, by its name.
        trained_on_: A description of the data, if `disco fit` or the pipeline made the model.
    """

    kind = "mixed"
    calibration_: NDArray | None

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
        target_kinds: str | Mapping[str, str] | None = None,
        keep: Sequence[str] | None = None,
        independent: bool = False,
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
        self.target_kinds = target_kinds
        self.keep = keep
        self.independent = independent

    def fit(
        self,
        X: ArrayLike,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        time: ArrayLike | None = None,
    ) -> Self:
        """Learns a data frame `y`, whose columns of text or categories are labels."""
        if (targets := pd.DataFrame(y).rename(columns=str)).isna().any(axis=None):
            raise InputError("a target is missing in some rows")
        labels = dict.fromkeys(targets.select_dtypes(exclude="number"), "category")
        roles = {"weight": sample_weight, "group": groups, "time": time}
        return self._fit(X, targets.astype(labels), False, **roles)

    def learn(self, rows: Labelled, *, flat: bool = False, named: bool = True) -> Self:
        """As `fit`, for rows that have been read already."""
        known = self.get_params().keys() & {each.name for each in fields(TableFit)}
        how = TableFit(**{name: getattr(self, name) for name in known})
        kinds = target_kinds(self.target_kinds, rows.target_names, rows.classes, rows.target)
        seed, data = to_seed(self.random_state), as_batch(rows.arrays())
        with _threads_for(data["numbers"].shape[1] * 25 * how.hidden_size + 5 * how.hidden_size**2):
            assembly = Assembly(how, data, seed, kinds, self.device, self.verbose)
            del data
            assembly.train()
        about: dict[str, Any] = {"flat": flat, "named": named, "in_time": "time" in rows.roles}
        return self.adopt(assembly.sampler, rows.columns, rows.target_names, rows.classes, **about)

    def sample(self, X: ArrayLike, n_samples: int, *, random_state: Seed = None) -> NDArray:
        """Draws independent samples from p(y | x), as (N, n_samples, D), also for one target."""
        return self.decode(joined(self.coded_samples(X, n_samples, random_state)))

    def iter_samples(
        self, X: ArrayLike, n_samples: int, *, random_state: Seed = None
    ) -> Iterator[NDArray]:
        """Yields the draws of `sample` a few rows at a time, for when memory is short."""
        return map(self.decode, self.coded_samples(X, n_samples, random_state))

    def coded_samples(self, X: ArrayLike, n_samples: int, random_state: Seed) -> Iterator[NDArray]:
        """As `iter_samples`, with each label as its place among the classes."""
        seed = to_seed(random_state)
        for rows, batch in self._batches(X, n_samples):
            with self._threads():
                samples = self.network_.sample(batch, n_samples, noise=Noise(rows, seed))
            yield samples.numpy()

    def decode(self, values: NDArray) -> NDArray:
        """Puts the labels in place of their codes, in `values` (..., D)."""
        if not self.labels_:
            return values
        columns = [
            self.labels_[name][values[..., at].astype(int)]
            if name in self.labels_
            else values[..., at]
            for at, name in enumerate(self.target_names_)
        ]
        alike = len({each.dtype.kind for each in columns}) == 1
        return np.stack([each if alike else each.astype(object) for each in columns], axis=-1)

    def even_batches(self, X: ArrayLike, n_samples: int) -> Iterator[tuple[Batch, Tensor]]:
        """Yields a few rows at a time, with the noise that predictions are made from.

        All rows get the same evenly spread noise, so a prediction depends on its row alone.
        """
        check_is_fitted(self)
        check_sample_count(n_samples)
        sobol = torch.quasirandom.SobolEngine(self.network_.noise_size, scramble=True, seed=0)
        draws = 2 * sobol.draw(n_samples, dtype=torch.float64) - 1
        for rows, batch in self._batches(X, n_samples):
            with self._threads():
                yield batch, draws.expand(len(rows), -1, -1)

    @classmethod
    def restore(cls, about: Mapping[str, Any], state: State) -> Self:
        parts = TableSampler.from_state(state), Columns(**about["columns"]), about["targets"]
        further = about.keys() & {"classes", "flat", "named", "in_time", "trained_on"}
        model = cls(**about["parameters"]).adopt(*parts, **{key: about[key] for key in further})
        model.calibration_ = state["calibration"].numpy() if "calibration" in state else None
        model._try_a_row()
        return model

    def adopt(
        self,
        network: TableSampler,
        columns: Columns,
        targets: list[str],
        classes: Mapping[str, Sequence[Any]] | None = None,
        *,
        flat: bool = False,
        named: bool = True,
        in_time: bool = False,
        trained_on: str = "",
    ) -> Self:
        """Turns this estimator into a fitted one, around a network that was trained elsewhere."""
        # In single precision, a row's prediction would depend on the size of its batch.
        self.network_ = network.cpu().double().requires_grad_(False)
        self.columns_, self.target_names_, self._flat = columns, targets, flat
        self.labels_ = {name: np.asarray(each) for name, each in (classes or {}).items()}
        self.target_kinds_ = dict(zip(targets, map(str, network.supports), strict=True))
        self.in_time_, self.calibration_ = in_time, None
        self.n_features_in_, self.trained_on_ = len(self._given), trained_on
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(self._given, dtype=object)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An estimator that the first release pickled has a bare network, and fewer attributes."""
        super().__setstate__({"target_kinds": None, "keep": None, "independent": False} | state)
        if isinstance(net := state.get("network_"), TableNet):
            about: dict[str, Any] = {"flat": self._flat, "named": "feature_names_in_" in state}
            parts = TableSampler.from_state(net.state_dict()), self.columns_, self.target_names_
            self.adopt(*parts, trained_on=self.trained_on_, **about)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _fit(self, X: ArrayLike, targets: pd.DataFrame, flat: bool, **given: Any) -> Self:
        cells, named = _as_frame(X)
        check_consistent_length(cells, targets)
        check_size(len(cells), len(cells.columns), targets.shape[1])
        keep = [self.keep] if isinstance(self.keep, str) else list(self.keep or ())
        keep = match_names([*cells, *(name for name in targets if name not in cells)], keep)
        hints = Hints(keep=keep, independent=self.independent)
        rows = labelled_frames(cells, targets, hints, encode_roles(len(cells), **given))
        with _threads_for(0):
            rows = with_dependence(rows, hints)
        for note in listed(rows.notes):
            warnings.warn(note, stacklevel=3)
        return self.learn(rows, flat=flat, named=named)

    def _try_a_row(self) -> None:
        """Raises a ValueError, or whatever else, if a file's parts do not fit each other."""
        empty = pd.DataFrame(np.nan, range(1), self.columns_.inputs)
        row = as_batch(self.columns_.encode(self.columns_.select(empty, Hints())))
        sizes = [each.shape[1] for each in row.values()]
        if sizes != self.network_.input_sizes:
            raise ValueError("the columns are not the network's")
        with self._threads():
            samples = self.network_(row, torch.zeros(1, 1, self.network_.noise_size).double())
        self.decode(samples.numpy())
        if not samples.isfinite().all():
            raise ValueError("a weight is not finite")

    def _contents(self) -> tuple[Mapping[str, Any], State]:
        check_is_fitted(self)
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        kept = self.get_params().keys() - {"device", "verbose"}
        about = {
            "trained_on": self.trained_on_,
            "parameters": {name: getattr(self, name) for name in sorted(kept)}
            | {"random_state": seed},
            "columns": asdict(self.columns_),
            "targets": self.target_names_,
            "classes": self.labels_,
            "flat": self._flat,
            "named": hasattr(self, "feature_names_in_"),
            "in_time": self.in_time_,
        }
        state = self.network_.state_dict()
        if self.calibration_ is not None:
            state["calibration"] = torch.tensor(self.calibration_)
        return about, state

    @property
    def _given(self) -> list[str]:
        return self.columns_.given or self.columns_.inputs

    def _threads(self) -> Any:
        return _threads_for(max(each.numel() for each in self.network_.parameters()))

    def _batches(self, X: ArrayLike, n_samples: int) -> Iterator[tuple[Tensor, Batch]]:
        check_is_fitted(self)
        check_sample_count(n_samples)
        cells, named = _as_frame(X)
        if not named or not (hasattr(self, "feature_names_in_") or list(cells) == self._given):
            validate_data(self, X, skip_check_array=True, reset=False)
            cells = cells.set_axis(self._given, axis=1)
        inputs = self.columns_.select(cells, Hints())
        for note in () if cells.attrs.get(CONVERTED) else listed(inputs.attrs["notes"]):
            warnings.warn(note, stacklevel=2)
        data = as_batch(self.columns_.encode(inputs))
        at_once = _DRAWS_AT_ONCE // (max(n_samples, 128) * self.network_.noise_size)
        for rows in torch.arange(len(cells)).split(max(1, at_once)):
            yield rows, take_batch(data, rows, rows.device)


def target_kinds(
    given: str | Mapping[str, str] | None,
    names: list[str],
    classes: Mapping[str, Sequence[Any]],
    target: NDArray,
) -> list[Support | None]:
    """Each target's kind, as far as it is known: that of labels, or what the user has said."""
    numeric = [name for name in names if name not in classes]
    if not isinstance(given, str | Mapping | None):
        raise InputError(f"target_kinds must be a kind, or one for each name, not {given!r}")
    told = dict.fromkeys(numeric, given) if isinstance(given, str) else dict(given or {})
    kinds = {name: Support(classes=len(each)) for name, each in classes.items()}
    with blame("the kind of a numeric target"):
        matched = match_names(numeric, list(told))
    for name, text in zip(matched, told.values(), strict=True):
        with blame(f"the target {name!r}"):
            kinds[name] = Support.parse(text)
            kinds[name].fitted_to(target[:, names.index(name)])
    return [kinds.get(name) for name in names]


def dense(values: Any) -> Any:
    """A sparse matrix as an array, and anything else as it is."""
    if not sparse.issparse(values):
        return values
    check_size(values.shape[0], values.shape[-1])
    return values.toarray()


def target_names(y: Any, count: int) -> list[str]:
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    if all(isinstance(name, str) for name in names):
        return names
    return [f"y{at}" for at in range(count)] if count > 1 else ["y"]


def joined(chunks: Iterator[NDArray]) -> NDArray:
    """Concatenates into one buffer, since many small arrays would fragment the heap."""
    content = bytearray()
    for chunk in chunks:
        content += chunk.tobytes()
    return np.frombuffer(content, chunk.dtype).reshape(-1, *chunk.shape[1:])


@contextmanager
def _threads_for(weights: int) -> Iterator[None]:
    """Limits a small network to one thread: on a busy machine, several slow it many times over."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if weights > _SMALL_NETWORK else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """The inputs as a data frame with text for names, and whether the user gave those names."""
    frame = X.to_pandas() if hasattr(X, "to_pandas") else dense(X)
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        frame = pd.DataFrame(check_array(frame, dtype=np.float64, ensure_all_finite="allow-nan"))
    named = all(isinstance(name, str) for name in frame.columns)
    names = [f"x{at}" for at in range(frame.shape[1])]
    return (frame if named else frame.set_axis(names, axis=1)), named
