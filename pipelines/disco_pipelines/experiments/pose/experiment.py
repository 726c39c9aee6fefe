"""The block `pose` of `params.yaml`: its rows, its model, its scores, and what else is kept."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor

from disco.error_bars import BLOCK
from disco.keypoints.backbones import Backbone
from disco.keypoints.metrics import keypoint_metrics
from disco.keypoints.network import Architecture, KeypointNet, Kind
from disco.keypoints.trained import KeypointModel
from disco.scoring.energy import energy_score
from disco.skeleton import Skeleton
from disco.training.batches import Batch, Data
from disco.training.checkpoints import load_state
from disco.training.predict import predict
from disco_pipelines.api import (
    Axes,
    Axis,
    Dataset,
    Descent,
    Examples,
    Model,
    Noise,
    Recipe,
    Row,
    Searchable,
    Settings,
    keeps_spread,
    number,
    read_split,
)
from disco_pipelines.experiments.pose.data import BACKBONE, HEADER, PICTURES, Header, PoseData

WHOLE = "whole"
"""The kind of the rows of whole images. The kind of a row of boxes is that of its network."""

BASELINES: tuple[Kind, ...] = ("gaussian", "base", "marginal")

SampleCount = Annotated[int, Field(ge=2, le=1000)]

GALLERY, SKELETON = "gallery", "skeleton"
CASES = ("Most certain", "Median error", "Left or right?", "Hidden limb", "Largest error")
_GALLERY_SAMPLES = 30


class Gammas(Axes):
    gamma: Axis[Annotated[float, Field(ge=0, le=0.5)]]


class SampleCounts(Settings):
    train: SampleCount
    validation: SampleCount
    test: SampleCount


class PoseSettings(Searchable):
    data: PoseData
    network: Architecture
    dropout: float = Field(ge=0, lt=1)
    heat_map_weight: float = Field(ge=0)
    training: Recipe
    samples: SampleCounts
    grid: Gammas

    def row_keys(self) -> tuple[str, ...]:
        return ("kind", "gamma", "whole", *(f"backbone.{k}" for k in asdict(self.data.backbone)))

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        self.grid.check(self.trial("disco", 0.5), "grid.", self.row_keys())
        return self

    def trial(self, kind: Kind, gamma: float, *, whole: bool = False) -> "PoseTrial":
        return PoseTrial(
            kind=kind,
            gamma=gamma,
            whole=whole,
            beta=1,
            C=0,
            seed=0,
            backbone=self.data.backbone,
            samples=self.samples.train,
            network=self.network,
            dropout=self.dropout,
            heat_map_weight=self.heat_map_weight,
            training=self.training,
        )


def row_name(kind: str, gamma: float = 0.5, *, whole: bool) -> str:
    model = f"disco_gamma{number(gamma)}" if kind == "disco" else kind
    return f"{model}_whole" if whole else model


def rows(settings: PoseSettings) -> list[Row]:
    """Lists each model's row for boxes, then for whole images. All search the rest of the grid."""
    grid, counts = settings.grid, settings.samples

    def row(kind: Kind, gamma: float, whole: bool) -> Row:
        # A network that predicts its spread from the image serves both rows with the same trials.
        own_trials = whole and kind in ("base", "marginal")
        return Row.of(
            row_name(kind, gamma, whole=whole),
            settings.trial(kind, gamma, whole=own_trials),
            grid,
            PoseScoring(samples=counts.validation, whole=whole),
            PoseScoring(samples=counts.test, whole=whole),
            model=row_name(kind, gamma, whole=own_trials),
            kind=WHOLE if whole else kind,
        )

    # The slowest trials come first. MLflow shows the later row's metrics as a trial's own.
    models: list[tuple[Kind, float]] = [("disco", gamma) for gamma in reversed(grid.gamma)]
    models += [(kind, 0.5) for kind in BASELINES]
    views = (False, True) if settings.data.augmentation.whole_views else (False,)
    return [row(kind, gamma, whole) for whole in views for kind, gamma in models]


class PoseTrial(Descent):
    """The settings of one keypoint network, which learns from boxes and whole images alike.

    Attributes:
        whole: Whether the parts that see no image learn from whole images, or else from boxes.
            They are BASE's spread and all of `marginal`, and cannot tell the two apart.
    """

    kind: Kind
    backbone: Backbone
    network: Architecture
    gamma: float
    beta: float = Field(gt=0, lt=2)
    C: float = Field(ge=0, le=10)
    samples: int
    dropout: float
    heat_map_weight: float
    whole: bool = False

    def build(self, points: int = 14) -> "PoseModule":
        return PoseModule(self, points)

    def build_for_data(self, data: Data) -> "PoseModule":
        return self.build(data["target"].shape[1])

    def build_for_weights(self, weights: Mapping[str, Tensor]) -> "PoseModule":
        return self.build(int(weights["points"]))


class PoseModule(Model):
    """A keypoint network with its loss: the energy score, plus that of its heat maps."""

    def __init__(self, trial: PoseTrial, points: int) -> None:
        super().__init__()
        self.trial = trial
        self.register_buffer("points", torch.tensor(points))
        self.network = KeypointNet(trial.kind, points, trial.backbone, trial.network)

    def sample(self, features: Tensor, num_samples: int, *, noise: Noise) -> Tensor:
        """Draws poses (B, K, J, 2), in the coordinates of the view."""
        return self.network.sample(features, num_samples, noise=noise).unflatten(-1, (-1, 2))

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        trial, network = self.trial, self.network
        features = batch["features"]
        kept = noise.uniform(1, 1, features.shape[-1]) > 2 * trial.dropout - 1
        encoded = network.encoder(features * (kept / (1 - trial.dropout)).to(features))
        draws = noise.uniform(trial.samples, network.noise_size)
        centres, added_noise = network.head(encoded, draws)
        in_own_views = batch["observed"] & (batch["whole"] == trial.whole)[:, None]
        observed = in_own_views if trial.kind == "marginal" else batch["observed"]
        target = batch["target"].where(observed[..., None], 0)

        def score(samples: Tensor, among: Tensor, gamma: float) -> Tensor:
            mask = among.repeat_interleave(2, dim=1)
            return energy_score(samples, target.flatten(1), beta=trial.beta, gamma=gamma, mask=mask)

        if trial.kind == "base":
            loss = score(centres, observed, 0)
            loss = loss + score(centres.detach() + added_noise, in_own_views, 0.5)
        else:
            loss = score(centres + added_noise, observed, trial.gamma)
        return loss + trial.heat_map_weight * network.heat_map_loss(encoded, target, observed)


class PoseScoring(Settings):
    samples: int
    whole: bool


def score(model: PoseModule, batch: Batch, noise: Noise, scoring: PoseScoring) -> Batch:
    """Scores in the coordinates of the box, also for whole images, so that all rows compare."""
    samples = model.sample(
        batch["whole_features" if scoring.whole else "features"], scoring.samples, noise=noise
    )
    if scoring.whole:
        scale, shift = batch["whole_to_box"][:, None, None].split([1, 2], dim=-1)
        samples = scale * samples + shift
    return keypoint_metrics(samples, batch["target"], batch["observed"]) | {BLOCK: batch[BLOCK]}


def extras(
    settings: PoseSettings, data: Path, models: Mapping[str, PoseModule]
) -> dict[str, Examples]:
    """Returns the skeleton, and a gallery of test images with samples, for the figures."""
    kind, skeleton = Dataset.read(data / "dataset.json").kind, Header.read(data / HEADER).skeleton
    joined = np.zeros((len(skeleton.names),) * 2, bool)
    joined[tuple(np.array(skeleton.edges, int).reshape(-1, 2).T)] = True
    found = {SKELETON: Examples(list(skeleton.names), {"joined": joined}, kind)}
    whole = bool(settings.data.augmentation.whole_views)
    main = row_name("disco", max(settings.grid.gamma), whole=whole)
    if main not in models:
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
    settings: PoseSettings, data: Path, models: Mapping[str, PoseModule]
) -> dict[str, KeypointModel]:
    """Returns the calibrated DISCO models, for `disco predict` and MLflow."""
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


def _sample(model: PoseModule, features: NDArray) -> NDArray:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        return {"samples": model.sample(batch["features"], _GALLERY_SAMPLES, noise=noise)}

    inputs = {"features": torch.from_numpy(features)}
    return predict(model, inputs, outputs, key=GALLERY)["samples"].numpy()


def _cases(
    samples: NDArray, truth: NDArray, observed: NDArray, skeleton: Skeleton
) -> Iterator[tuple[str, int]]:
    """Yields each of `CASES` that the data have, with the example that shows it best."""

    def mean(values: NDArray, among: NDArray) -> NDArray:
        return (values * among).sum(-1) / among.sum(-1).clip(1)

    def distance(a: NDArray, b: NDArray, among: NDArray) -> NDArray:
        return mean(np.linalg.norm(a - b, axis=-1), among)

    certain, median, swapped, hidden, worst = CASES
    spread = np.linalg.norm(samples.std(1), axis=-1)
    errors = distance(samples.mean(1), truth, observed)
    yield certain, int(spread.mean(1).argmin())
    yield median, int(errors.argsort()[len(errors) // 2])
    if counterparts := skeleton.mirrored:
        # Many samples lie much nearer to the labels than to swapped labels, and many the reverse.
        both, other = observed & observed[:, counterparts], truth[:, counterparts]
        near, far = (distance(samples, pose[:, None], both[:, None]) for pose in (truth, other))
        low, high = np.quantile((near - far) / (near + far + 1e-9), [0.2, 0.8], axis=1)
        yield swapped, int((np.minimum(-low, high) * both.sum(1)).argmax())
    if (unlabelled := (~observed).sum(1)).any():
        contrast = mean(spread, ~observed) / (mean(spread, observed) + errors)
        yield hidden, int((contrast * (unlabelled >= min(2, unlabelled.max()))).argmax())
    yield worst, int(errors.argmax())
