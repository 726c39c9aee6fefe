"""What the trained models are held against: chance, the published methods, and a real frame."""

from pathlib import Path

import torch

from disco.datasets.store import read_split
from disco.hands.metrics import point_metrics, sample_metrics
from disco.scoring.coefficients import energy_score
from disco.training.loop import Batch
from disco.training.noise import Noise
from disco.training.predict import predict
from disco_pipelines.engine.records import Dataset
from disco_pipelines.engine.schema import DataKind
from disco_pipelines.evidence.examples import Examples
from disco_pipelines.experiments.hand.data import PUBLISHED, REAL_FRAME
from disco_pipelines.experiments.hand.grid import HandSettings
from disco_pipelines.experiments.hand.model import HandModel

RANDOM_POSES = "random_poses"

_FRAMES_AT_ONCE = 256


def examine(settings: HandSettings, data: Path, refitted: HandModel | None) -> dict[str, Examples]:
    found = {RANDOM_POSES: _random_poses(data, settings.samples.test)}
    if settings.data.published:
        ids, poses = _load(data / f"{PUBLISHED}.h5")
        truth = poses.pop("truth")
        for name, pose in poses.items():
            values = {**point_metrics(pose, truth), "pose": pose, "truth": truth}
            found[name] = _examples(ids, values, "original")
    if settings.data.source == "nyu_poses" and refitted:
        found[REAL_FRAME] = _real_frame(data, refitted, settings.samples.test)
    return found


def _random_poses(data: Path, count: int) -> Examples:
    """The ProbLoss of a model that ignores the image, and draws training poses into each cube."""
    _, train = _load(data / "train.h5")
    ids, test = _load(data / "test.h5")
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
    kind = Dataset.read(data / "dataset.json").kind
    return _examples(ids, {"prob_loss": torch.cat(scores)}, kind)


def _real_frame(data: Path, model: HandModel, count: int) -> Examples:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        samples = model.sample(batch, noise, count)
        return {
            **sample_metrics(samples, batch["pose"]),
            "truth": batch["pose"],
            "samples": samples,
            "depth": batch["depth"].float(),
            "cube": torch.cat([batch["centre"], batch["cube_mm"][:, None]], dim=1),
        }

    ids, frame = _load(data / f"{REAL_FRAME}.h5")
    return _examples(ids, predict(model, frame, outputs, key="test"), "substitute")


def _load(path: Path) -> tuple[list[str], dict[str, torch.Tensor]]:
    ids, arrays = read_split(path)
    return ids, {name: torch.from_numpy(values) for name, values in arrays.items()}


def _examples(ids: list[str], values: Batch, kind: DataKind) -> Examples:
    return Examples(ids, {name: each.numpy() for name, each in values.items()}, kind)
