"""Opens a saved model of any kind."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from disco.errors import InputError
from disco.model_file import opened, read_about

if TYPE_CHECKING:
    from disco.generative.trained import TrainedModel


def load_model(path: str | PathLike[str]) -> Any:
    """Opens a `.disco` file from `disco fit`, the pipeline or a model's `save`.

    The file holds only weights and JSON, so opening it runs no code.

    Returns:
        A `DiscoRegressor`, a `DiscoClassifier`, a `DiscoMixed` if the targets were both numbers
        and labels, a `KeypointModel` or a hand `PoseModel`.

    Raises:
        ValueError: The file is missing, damaged, or from a newer release.
    """
    import torch

    about = read_about(Path(path))
    with opened(Path(path)) as arrays:
        state = {name: torch.from_numpy(arrays[name]) for name in arrays if name != "about"}
        return _class_of(Path(path), about["kind"]).restore(about, state)


def _class_of(path: Path, kind: str) -> "type[TrainedModel]":
    """Imports only the class that is needed, so that a hand model loads without scikit-learn."""
    if kind in ("table", "labels", "mixed"):
        from disco.tabular.estimators import BY_KIND

        return BY_KIND[kind]
    if kind == "hand":
        from disco.hands.trained import PoseModel

        return PoseModel
    if kind == "keypoints":
        from disco.keypoints.trained import KeypointModel

        return KeypointModel
    raise InputError(f"{path} is a {kind!r} model. If a newer release wrote it, upgrade.")
