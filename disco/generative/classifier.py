"""DISCO Nets as a scikit-learn classifier."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from disco.errors import InputError
from disco.generative.tabular.crossfit import TableFit
from disco.generative.tabular.estimator import EVEN, TableModel, dense, joined, target_names
from disco.scoring.label_decisions import LabelLoss
from disco.training.noise import Seed


class DiscoClassifier(ClassifierMixin, TableModel):
    """Learns the joint distribution p(y | x) of one or more labels.

    It suits multi-label and multi-output classification, where the labels depend on each other.
    The inputs and the parameters are as for `DiscoRegressor`.

    Attributes:
        classes_: The sorted classes: an array for one label, and a list of arrays for several. If
            several are all 0 or 1, it numbers the labels, as scikit-learn's `MLPClassifier` does.
        labels_: Each label's sorted classes, by its name.
        target_names_: The column names of `y`, or else `y` or `y0`, `y1`, ….

    Examples:
        >>> x = np.linspace(-1, 1, 200)[:, None]
        >>> y = np.hstack([x > 0, x > 0.5])
        >>> model = DiscoClassifier(max_steps=50, random_state=0).fit(x, y)
        >>> model.sample(x[:3], 10).shape, model.predict(x[[0, -1]], loss="subset").tolist()
        ((3, 10, 2), [[False, False], [True, True]])
    """

    kind = "labels"
    target_kinds = None

    def __init__(
        self,
        *,
        hidden_size: int = TableFit.hidden_size,
        weight_decay: float = TableFit.weight_decay,
        max_steps: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
        random_state: Seed = None,
        keep: Sequence[str] | None = None,
        independent: bool = False,
    ) -> None:
        self.hidden_size = hidden_size
        self.weight_decay = weight_decay
        self.max_steps = max_steps
        self.device = device
        self.verbose = verbose
        self.random_state = random_state
        self.keep = keep
        self.independent = independent

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        time: ArrayLike | None = None,
    ) -> Self:
        """Learns from labels y (N,) or (N, T), none missing. The rest is as in `DiscoRegressor`."""
        if y is None:
            raise InputError("DiscoClassifier requires y to be passed, but the target y is None")
        given = y  # A data frame's columns may have no dtype in common.
        if not isinstance(given, pd.DataFrame):
            given = check_array(dense(y), dtype=None, ensure_2d=False, input_name="y")
        frame, columns = pd.DataFrame(given), {}
        for name, (_, column) in zip(target_names(y, frame.shape[1]), frame.items(), strict=True):
            if name in columns:
                raise InputError(f"two labels have the name {name!r}")
            if column.isna().any():
                raise InputError(f"the label {name!r} is missing in some rows")
            check_classification_targets(values := np.array(column.tolist()))
            # In a matrix of 0 and 1, a label that never occurs still has both classes.
            both = given.ndim > 1 and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
            classes = np.array([0, 1], values.dtype) if both else None
            columns[name] = pd.Categorical(values, classes)
        roles = {"weight": sample_weight, "group": groups, "time": time}
        return self._fit(X, pd.DataFrame(columns), given.ndim == 1, **roles)

    @property
    def classes_(self) -> NDArray | list[NDArray]:
        found = list(self.labels_.values())
        if self._is_multilabel:
            return np.arange(len(found))
        return found if len(found) > 1 else found[0]

    def predict(
        self, X: ArrayLike, *, loss: LabelLoss = "hamming", n_samples: int = EVEN
    ) -> NDArray:
        """The labels with the least expected loss, shaped as `y` was.

        Args:
            X: The inputs. A data frame's are found by name, if its names are text.
            loss: As for `disco.scoring.best_labels`: `hamming`, `subset`, `f1` or a function. A
                function sees each label as its place in `classes_`, and `f1` takes the second of
                two classes to be the positive one.
            n_samples: How many draws of the noise stand for the distribution.
        """
        found = self.decode(joined(best.numpy() for best, _ in self._decide(X, n_samples, loss)))
        return found[:, 0] if self._flat else found

    def predict_proba(self, X: ArrayLike, *, n_samples: int = EVEN) -> NDArray | list[NDArray]:
        """Each label's marginal probabilities, which say nothing of how the labels go together.

        For one label they are (N, C). For several that are 0 or 1, they are those of 1, (N, T).
        Otherwise they are a list with one array (N, C) for each label.
        """
        means = joined(each.numpy() for _, each in self._decide(X, n_samples, "hamming"))
        if self._is_multilabel:
            return means[..., 1]
        found = [means[:, at, : len(each)] for at, each in enumerate(self.labels_.values())]
        return found if len(found) > 1 else found[0]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows in which `predict` gets all labels right."""
        check_consistent_length(found := self.predict(X), y, sample_weight)
        right = found.astype(object) == np.asarray(dense(y), dtype=object).reshape(found.shape)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return float(np.average(right.reshape(len(right), -1).all(1), weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multilabel(self) -> bool:
        classes = [each.tolist() for each in self.labels_.values()]
        return len(classes) > 1 and all(each in ([0, 1], ["0", "1"]) for each in classes)

    def _decide(self, X: ArrayLike, count: int, loss: LabelLoss) -> Iterator[tuple[Tensor, Tensor]]:
        return (self.network_.decide(*each, loss) for each in self.even_batches(X, count))
