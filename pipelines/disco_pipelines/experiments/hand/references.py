"""What the trained models are held against: chance, and the published methods."""

from collections.abc import Sequence
from pathlib import Path

import torch

from disco.hands.metrics import point_metrics
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.split_files import read_split
from disco_pipelines.api import DataKind, Dataset, Examples
from disco_pipelines.experiments.hand.data import PUBLISHED

RANDOM_POSES = "random_poses"

_FRAMES_AT_ONCE = 256


def published(data: Path) -> dict[str, Examples]:
    ids, poses = load(data / f"{PUBLISHED}.h5")
    truth, altered = poses.pop("truth"), Dataset.read(data / "dataset.json").altered
    return {
        name: to_examples(
            ids,
            {**point_metrics(pose, truth), "pose": pose, "truth": truth},
            "substitute" if altered else "original",
            video=True,
        )
        for name, pose in poses.items()
    }


def random_poses(train: Batch, test: Batch, count: int) -> Batch:
    """The ProbLoss of a model that ignores the image, and draws training poses into each cube."""
    poses, truth = (
        (split["pose"].unflatten(1, (-1, 3)) - split["centre"][:, None]).flatten(1)
        for split in (train, test)
    )
    generator = torch.Generator().manual_seed(0)
    scores = [
        energy_score(
            poses[torch.randint(len(poses), (len(part), count), generator=generator)], part
        )
        for part in truth.split(_FRAMES_AT_ONCE)
    ]
    return {"prob_loss": torch.cat(scores)}


def load(
    path: Path, only: Sequence[str] | None = None
) -> tuple[list[str], dict[str, torch.Tensor]]:
    ids, arrays = read_split(path, only=only)
    return ids, {name: torch.from_numpy(values) for name, values in arrays.items()}


def to_examples(ids: list[str], values: Batch, kind: DataKind, *, video: bool = False) -> Examples:
    return Examples(ids, {name: each.numpy() for name, each in values.items()}, kind, video)
