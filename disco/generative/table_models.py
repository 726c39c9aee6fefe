"""Which estimator suits a table's targets."""

from collections.abc import Collection
from typing import Any

from disco.generative.classifier import DiscoClassifier
from disco.generative.regressor import DiscoRegressor
from disco.generative.tabular.estimator import TableModel

BY_KIND = {each.kind: each for each in (DiscoRegressor, DiscoClassifier, TableModel)}


def model_for(targets: Collection[str], labels: Collection[str], **parameters: Any) -> TableModel:
    """An unfitted estimator, with those of the `parameters` that it has."""
    model = BY_KIND[
        "table" if not labels else "labels" if len(labels) == len(targets) else "mixed"
    ]()
    return model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})
