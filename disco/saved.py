"""A trained model as one file: NumPy's zip of arrays, one of which is JSON. It holds no pickle."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.npyio import NpzFile

from disco.errors import InputError
from disco.files import atomic, check_format

if TYPE_CHECKING:
    from torch import Tensor

    from disco.generative.regressor import DiscoRegressor
    from disco.hands.trained import PoseModel
    from disco.keypoints.trained import KeypointModel

    Model = DiscoRegressor | PoseModel | KeypointModel

FORMAT = 1
MAX_BYTES = 4 * 10**9

State = Mapping[str, "Tensor"]

_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, MemoryError),
    *(AttributeError, LookupError, RuntimeError, TypeError, ValueError),
)


def write_model(path: str | PathLike[str], about: Mapping[str, Any], state: State) -> None:
    """The same model gives the same bytes."""
    text = json.dumps({"format": FORMAT, **about}, default=lambda value: np.array(value).tolist())
    arrays = {name: values.contiguous().numpy(force=True) for name, values in state.items()}
    with atomic(Path(path)) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, about=np.bytes_(text), **arrays)


def load_model(path: str | PathLike[str]) -> "Model":
    """Open what `disco fit`, a model's `save` or the pipeline wrote. No code in it is run."""
    import torch

    about = read_about(Path(path))
    with _opened(Path(path)) as arrays:
        state = {name: torch.from_numpy(arrays[name]) for name in arrays if name != "about"}
        return _restorer(Path(path), about["kind"]).restore(about, state)


def read_about(path: Path) -> dict[str, Any]:
    with _opened(path) as arrays:
        about = json.loads(arrays["about"].item())
        check_format(path, about["format"], FORMAT)
    return about


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
            if sum(each.file_size for each in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:.0f} GB")
            yield arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a saved model") from error


def _restorer(path: Path, kind: str) -> "type[Model]":
    """Imports here, so that a hand model needs no scikit-learn."""
    if kind == "table":
        from disco.generative.regressor import DiscoRegressor

        return DiscoRegressor
    if kind == "hand":
        from disco.hands.trained import PoseModel

        return PoseModel
    if kind == "keypoints":
        from disco.keypoints.trained import KeypointModel

        return KeypointModel
    raise InputError(f"{path} is a {kind!r} model. If a newer release wrote it, upgrade.")
