"""How long an experiment's stages should take, as measured for a run's progress."""

import math
from pathlib import Path
from typing import Any

from disco_pipelines.records.documents import Document
from disco_pipelines.records.folders import Folders, state_folder


class Estimate(Document):
    """The seconds of work in each stage, under these settings.

    Attributes:
        due: Whether the results at hand are of other settings, so that the stages will run.
    """

    settings: dict[str, Any]
    seconds: dict[str, float]
    due: bool


def estimate_path(task: Folders) -> Path:
    return state_folder() / "estimates" / task.profile / f"{task.name}.json"


def duration(seconds: float, decimals: int = 1) -> str:
    for unit, length in {"days": 86400, "h": 3600, "min": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.{1 if length > 60 else decimals}f} {unit}"
    return f"{math.ceil(seconds)} s"
