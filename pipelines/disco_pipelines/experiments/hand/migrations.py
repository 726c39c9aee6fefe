"""Fills in what the hand experiment's files of the first two releases lack.

Their data were all NYU's. `extras` likewise takes NYU's `Geometry` where the data have none.
"""

from collections.abc import Mapping

import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.hands.camera import NYU, Camera
from disco.hands.skeleton import NYU_SKELETON
from disco_pipelines.api import Batch, Noise


def upgrade_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Adds the number of joints to a trial's weights."""
    return {"joints": torch.tensor(len(NYU_SKELETON.names))} | weights


def frame_noise(batch: Batch, by_position: Noise) -> Noise:
    """Returns the noise for scoring, seeded by each frame's checksum as a saved model's is.

    Older splits have no checksums, and were scored with the noise of each frame's position.
    """
    return Noise(batch["key"], 0) if "key" in batch else by_position


def camera_of(columns: Mapping[str, NDArray]) -> Camera:
    """Returns the camera of per-example results."""
    return Camera(*columns["camera"][0]) if "camera" in columns else NYU


def bones_of(columns: Mapping[str, NDArray]) -> list[list[int]]:
    """Returns the bones of per-example results that are drawn."""
    return (
        columns["bones"][0].tolist() if "bones" in columns else list(map(list, NYU_SKELETON.edges))
    )
