"""The selected DISCO models, as `disco predict` and MLflow take them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from disco.hands.trained import PoseModel
from disco_pipelines.engine.records import REFIT, Dataset
from disco_pipelines.experiments.hand.settings import HandSettings


def export(settings: HandSettings, data: Path, models: Mapping[str, Any]) -> dict[str, PoseModel]:
    cubes, trained_on = settings.data, str(Dataset.read(data / "dataset.json"))
    return {
        row: PoseModel(
            model.network, model.trial.network, cubes.size, cubes.cube_mm, cubes.centre, trained_on
        )
        for row, model in models.items()
        if row.startswith("disco") or row == REFIT
    }
