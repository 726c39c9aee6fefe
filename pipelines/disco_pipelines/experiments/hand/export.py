"""The selected DISCO models, as `disco predict` and MLflow take them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from disco.hands.trained import PoseModel
from disco_pipelines.api import REFIT, Dataset
from disco_pipelines.experiments.hand.grid import GAMMA, VARIANT, rows
from disco_pipelines.experiments.hand.settings import HandSettings


def export(settings: HandSettings, data: Path, models: Mapping[str, Any]) -> dict[str, PoseModel]:
    cubes, trained_on = settings.data, str(Dataset.read(data / "dataset.json"))
    exported = {REFIT, *(row.name for row in rows(settings) if row.kind in (GAMMA, VARIANT))}
    return {
        row: PoseModel(
            model.network, model.trial.network, cubes.size, cubes.cube_mm, cubes.centre, trained_on
        )
        for row, model in models.items()
        if row in exported
    }
