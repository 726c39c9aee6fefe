"""The block `pose` of `params.yaml`, its rows, and their metrics."""

from collections.abc import Iterable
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
"""The kind of the row of whole images. Every other row's kind is that of its network."""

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
        return ("kind", "gamma", *(f"backbone.{key}" for key in asdict(self.data.backbone)))

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        self.grid.check(self.trial("disco", 0.5), "grid.", self.row_keys())
        return self

    def trial(self, kind: Kind, gamma: float) -> PoseTrial:
        shared = ("network", "dropout", "heat_map_weight", "training")
        return PoseTrial(
            kind=kind,
            gamma=gamma,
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


def gamma_row(gamma: float) -> str:
    return f"disco_gamma{number(gamma)}"


def main_row(gammas: Iterable[float]) -> str:
    """The largest γ's, which the others are compared with, and which is tried on whole images."""
    return gamma_row(max(gammas))


def rows(settings: PoseSettings) -> list[Row]:
    """Every row tries the rest of the grid. The slowest rows come first."""
    grid, counts = settings.grid, settings.samples

    def row(name: str, kind: Kind, gamma: float, *, whole: bool = False) -> Row:
        return Row.of(
            f"{name}_whole" if whole else name,
            settings.trial(kind, gamma),
            grid,
            PoseScoring(samples=counts.validation, whole=whole),
            PoseScoring(samples=counts.test, whole=whole),
            model=name,
            kind=WHOLE if whole else kind,
        )

    # It shares the main row's trials. MLflow shows the later row's metrics as a trial's own.
    whole = row(main_row(grid.gamma), "disco", max(grid.gamma), whole=True)
    return [
        *[whole] * bool(settings.data.augmentation.whole_views),
        *(row(gamma_row(gamma), "disco", gamma) for gamma in reversed(grid.gamma)),
        *(row(kind, kind, 0.5) for kind in BASELINES),
    ]


def score(model: PoseLearner, batch: Batch, noise: Noise, scoring: PoseScoring) -> Batch:
    """Scores in the coordinates of the box, also for whole images, so that all rows compare."""
    samples = model.sample(
        batch["whole_features" if scoring.whole else "features"], scoring.samples, noise=noise
    )
    if scoring.whole:
        scale, shift = batch["whole_to_box"][:, None, None].split([1, 2], dim=-1)
        samples = scale * samples + shift
    return keypoint_metrics(samples, batch["target"], batch["observed"]) | {BLOCK: batch[BLOCK]}
