"""Saved models as MLflow models, which `mlflow models serve` can run."""

import tempfile
from importlib import metadata
from pathlib import Path

import disco_pipelines.engine.quiet  # noqa: F401

# isort: split
import numpy as np
from mlflow import MlflowClient, pyfunc
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

import disco
from disco.hands.camera import HEIGHT, WIDTH
from disco.hands.skeleton import NUM_SCORED
from disco.saved import read_about
from disco_pipelines.engine.schema import hash_file

_NEEDS = ("torch", "numpy", "pandas", "pillow", "pyarrow", "scikit-learn", "tqdm")


def log_model(client: MlflowClient, path: Path, experiment: str, run: str) -> str:
    """Returns its URI. A file that the experiment holds already is not logged again."""
    sha256 = hash_file(path)
    twins = client.search_logged_models([experiment], f"tags.sha256 = '{sha256}'")
    for twin in (each for each in twins if str(each.status) == "READY"):
        return twin.model_uri
    tags = {"sha256": sha256, "row": path.stem, "trained_on": read_about(path)["trained_on"]}
    name = path.stem.replace(".", "_")  # MLflow allows no full stop here.
    model = twins[0] if twins else client.create_logged_model(experiment, name, run, tags)
    with tempfile.TemporaryDirectory() as scratch:
        package(path, Path(scratch))
        client.log_model_artifacts(model.model_id, scratch)
    client.log_outputs(run, [LoggedModelOutput(model.model_id, 0)])
    return client.finalize_logged_model(model.model_id, "READY").model_uri


def package(path: Path, folder: Path) -> None:
    """With the library's code, so that serving it needs only published packages."""
    pyfunc.save_model(
        folder,
        loader_module="disco.serving",
        data_path=path,
        code_paths=list(disco.__path__),
        mlflow_model=Model(signature=_signature(path)),
        pip_requirements=[f"{name}=={metadata.version(name).split('+')[0]}" for name in _NEEDS],
    )


def _signature(path: Path) -> ModelSignature:
    about = read_about(path)
    params = [ParamSpec("n_samples", "long", 100), ParamSpec("seed", "long", -1)]
    if about["kind"] == "hand":
        inputs = Schema([TensorSpec(np.dtype("float32"), (-1, HEIGHT, WIDTH))])
        samples = TensorSpec(np.dtype("float32"), (-1, -1, NUM_SCORED, 3))
        params.append(ParamSpec("centre_uvd", "double", [], (-1,)))
    elif about["kind"] == "keypoints":
        inputs = Schema([TensorSpec(np.dtype("uint8"), (-1, -1, -1, 3))])
        samples = TensorSpec(np.dtype("float32"), (-1, -1, len(about["skeleton"]["names"]), 2))
        params.append(ParamSpec("box", "double", [], (-1,)))
    else:
        names, labels = about["columns"]["inputs"], about["columns"]["labels"]
        inputs = Schema([ColSpec("string" if n in labels else "double", n) for n in names])
        samples = TensorSpec(np.dtype("float64"), (-1, -1, len(about["targets"])))
    return ModelSignature(inputs, Schema([samples]), ParamSchema(params))
