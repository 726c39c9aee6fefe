"""The block `pose` of `params.yaml`, its rows, and their metrics."""

from dataclasses import asdict
from typing import Annotated, Self

from pydantic import Field, model_validator

from disco.keypoints.metrics import keypoint_metrics
from disco.keypoints.network import Architecture, Kind
from disco.scoring.uncertainty import BLOCK
from disco.training.batches import Batch
from disco_pipelines.api import Axes, Axis, Noise, Recipe, Row, Searchable, Settings, number
from disco_pipelines.experiments.pose.data_settings import PoseData
from disco_pipelines.experiments.pose.model import PoseLearner, PoseTrial

WHOLE = "whole"
"""The kind of the rows of whole images. The kind of a row of boxes is that of its network."""

BASELINES: tuple[Kind, ...] = ("gaussian", "base", "marginal")

SampleCount = Annotated[int, Field(ge=2, le=1000)]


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

    def trial(self, kind: Kind, gamma: float, *, whole: bool = False) -> PoseTrial:
        shared = ("network", "dropout", "heat_map_weight", "training")
        return PoseTrial(
            kind=kind,
            gamma=gamma,
            whole=whole,
            beta=1,
            C=0,
            seed=0,
            backbone=self.data.backbone,
            samples=self.samples.train,
            **{key: getattr(self, key) for key in shared},
        )


class PoseScoring(Settings):
    samples: int
    whole: bool


def row_name(kind: str, gamma: float = 0.5, *, whole: bool) -> str:
    model = f"disco_gamma{number(gamma)}" if kind == "disco" else kind
    return f"{model}_whole" if whole else model


def rows(settings: PoseSettings) -> list[Row]:
    """Each model in boxes, then on whole images. Every row tries the rest of the grid."""
    grid, counts = settings.grid, settings.samples

    def row(kind: Kind, gamma: float, whole: bool) -> Row:
        # A network that reads its spread off the image serves both rows with the same trials.
        apart = whole and kind in ("base", "marginal")
        return Row.of(
            row_name(kind, gamma, whole=whole),
            settings.trial(kind, gamma, whole=apart),
            grid,
            PoseScoring(samples=counts.validation, whole=whole),
            PoseScoring(samples=counts.test, whole=whole),
            model=row_name(kind, gamma, whole=apart),
            kind=WHOLE if whole else kind,
        )

    # The slowest trials come first. MLflow shows the later row's metrics as a trial's own.
    models: list[tuple[Kind, float]] = [("disco", gamma) for gamma in reversed(grid.gamma)]
    models += [(kind, 0.5) for kind in BASELINES]
    views = (False, True) if settings.data.augmentation.whole_views else (False,)
    return [row(kind, gamma, whole) for whole in views for kind, gamma in models]


def score(model: PoseLearner, batch: Batch, noise: Noise, scoring: PoseScoring) -> Batch:
    """Scores in the coordinates of the box, also for whole images, so that all rows compare."""
    samples = model.sample(
        batch["whole_features" if scoring.whole else "features"], scoring.samples, noise=noise
    )
    if scoring.whole:
        scale, shift = batch["whole_to_box"][:, None, None].split([1, 2], dim=-1)
        samples = scale * samples + shift
    return keypoint_metrics(samples, batch["target"], batch["observed"]) | {BLOCK: batch[BLOCK]}
