"""What the figures show, and the calibrated DISCO models for `disco predict` and MLflow."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from disco.keypoints.trained import KeypointModel
from disco.skeleton import Skeleton
from disco.training.batches import Batch
from disco.training.checkpoints import load_state
from disco.training.predict import predict
from disco_pipelines.api import Dataset, Examples, Noise, keeps_spread, read_split
from disco_pipelines.experiments.pose.data import BACKBONE, HEADER, PICTURES, Header
from disco_pipelines.experiments.pose.grid import PoseSettings, row_name
from disco_pipelines.experiments.pose.model import PoseLearner

GALLERY, SKELETON = "gallery", "skeleton"
CASES = ("Most certain", "Median error", "Left or right?", "Hidden limb", "Largest error")
_SAMPLES = 30


def extras(
    settings: PoseSettings, data: Path, models: Mapping[str, PoseLearner]
) -> dict[str, Examples]:
    kind, skeleton = Dataset.read(data / "dataset.json").kind, Header.read(data / HEADER).skeleton
    joined = np.zeros((len(skeleton.names),) * 2, bool)
    joined[tuple(np.array(skeleton.edges, int).reshape(-1, 2).T)] = True
    found = {SKELETON: Examples(list(skeleton.names), {"joined": joined}, kind)}
    whole = bool(settings.data.augmentation.whole_views)
    if (main := row_name("disco", max(settings.grid.gamma), whole=whole)) not in models:
        return found
    ids, columns = read_split(data / PICTURES)
    inputs = "whole_features" if whole else "features"
    split = read_split(data / "test.h5", only=(inputs, "target", "observed", "whole_to_box"))[1]
    test = {name: values[: len(ids)] for name, values in split.items()}
    columns |= {"truth": test["target"], "observed": test["observed"]}
    if whole:
        scale, shift = np.split(test["whole_to_box"][:, None], [1], axis=-1)
        columns["truth"] = (test["target"] - shift) / scale
    for row in models.keys() & {main, row_name("gaussian", whole=whole)}:
        columns[row] = _sample(models[row], test[inputs])
    cases = dict(_cases(columns[main], columns["truth"], columns["observed"], skeleton))
    shown = list(cases.values())
    columns = {name: columns[name][shown] for name in sorted(columns)}
    columns["case"] = np.array([[CASES.index(case)] for case in cases])
    return found | {GALLERY: Examples([ids[at] for at in shown], columns, kind)}


def export(
    settings: PoseSettings, data: Path, models: Mapping[str, PoseLearner]
) -> dict[str, KeypointModel]:
    backbone, trained_on = settings.data.backbone, str(Dataset.read(data / "dataset.json"))
    features, skeleton = backbone.build(), Header.read(data / HEADER).skeleton
    features.load_state_dict(load_state(data / BACKBONE)["model"])
    whole = bool(settings.data.augmentation.whole_views)
    return {
        row: KeypointModel(
            features, model.network, backbone, settings.network, skeleton, whole, trained_on
        )
        for row, model in models.items()
        if model.trial.kind == "disco" and keeps_spread(model.trial.gamma, model.trial.beta)
    }


def _sample(model: PoseLearner, features: NDArray) -> NDArray:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        return {"samples": model.sample(batch["features"], _SAMPLES, noise=noise)}

    inputs = {"features": torch.from_numpy(features)}
    return predict(model, inputs, outputs, key=GALLERY)["samples"].numpy()


def _cases(
    samples: NDArray, truth: NDArray, observed: NDArray, skeleton: Skeleton
) -> Iterator[tuple[str, int]]:
    """For each of `CASES` that the data have, the example that shows it best."""

    def mean(values: NDArray, among: NDArray) -> NDArray:
        return (values * among).sum(-1) / among.sum(-1).clip(1)

    def distance(a: NDArray, b: NDArray, among: NDArray) -> NDArray:
        return mean(np.linalg.norm(a - b, axis=-1), among)

    certain, median, swapped, hidden, worst = CASES
    spread, errors = (
        np.linalg.norm(samples.std(1), axis=-1),
        distance(samples.mean(1), truth, observed),
    )
    yield certain, int(spread.mean(1).argmin())
    yield median, int(errors.argsort()[len(errors) // 2])
    if counterparts := skeleton.mirrored:
        # Many samples lie much nearer to the labels than to swapped labels, and many the reverse.
        both, other = observed & observed[:, counterparts], truth[:, counterparts]
        near, far = (distance(samples, each[:, None], both[:, None]) for each in (truth, other))
        low, high = np.quantile((near - far) / (near + far + 1e-9), [0.2, 0.8], axis=1)
        yield swapped, int((np.minimum(-low, high) * both.sum(1)).argmax())
    if (unlabelled := (~observed).sum(1)).any():
        contrast = mean(spread, ~observed) / (mean(spread, observed) + errors)
        yield hidden, int((contrast * (unlabelled >= min(2, unlabelled.max()))).argmax())
    yield worst, int(errors.argmax())
