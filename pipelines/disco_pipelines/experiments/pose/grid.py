"""The block `pose` of `params.yaml`, its rows, and their metrics."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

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


class Grid(Axes):
    gamma: Axis[Annotated[float, Field(ge=0, le=0.5)]]
    beta: Axis[Annotated[float, Field(gt=0, lt=2)]]
    C: Axis[Annotated[float, Field(ge=0, le=10)]]
    seed: Axis[NonNegativeInt]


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
    grid: Grid

    def row_keys(self) -> tuple[str, ...]:
        return ("kind", "gamma")


class PoseScoring(Settings):
    samples: int
    whole: bool


def gamma_row(gamma: float) -> str:
    return f"disco_gamma{number(gamma)}"


def main_row(gammas: Iterable[float]) -> str:
    """The largest γ's, which the others are compared with, and which is tried on whole images."""
    return gamma_row(max(gammas))


def rows(settings: PoseSettings) -> list[Row]:
    """Every row selects among the same β, C and seeds. The slowest rows come first."""
    grid, counts = settings.grid, settings.samples
    shared: dict[str, Any] = {
        key: getattr(settings, key) for key in ("network", "dropout", "heat_map_weight", "training")
    }
    shared |= {"backbone": settings.data.backbone, "samples": counts.train}

    def row(name: str, kind: Kind, gamma: float, *, whole: bool = False) -> Row:
        trial = PoseTrial(kind=kind, gamma=gamma, beta=1, C=0, seed=0, **shared)
        return Row(
            f"{name}_whole" if whole else name,
            trial.varied(grid.model_dump(exclude={"gamma"})),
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
