"""Each image's confusion matrix and accuracies, and what the figures show."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from disco.datasets.segments import IGNORED
from disco.scoring.segmentation import confusion_matrices, near_boundary
from disco.scoring.uncertainty import BLOCK, CONFUSION, WEIGHT
from disco.structured.learning import hamming_prob_loss
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.predict import predict
from disco.training.split_files import read_split
from disco_pipelines.api import Dataset, Examples
from disco_pipelines.experiments.segmentation.grid import Boundary, SegmentationSettings
from disco_pipelines.experiments.segmentation.model import Segmenter

GALLERY, KERNELS = "gallery", "kernels"
_SHOWN = 6


def score(model: Segmenter, batch: Batch, noise: Noise, boundary: Boundary) -> Batch:
    """Each mean is over pixels, so an image counts by its number of labelled ones."""
    marginals, truth = model.log_marginals(batch).exp().movedim(1, -1), batch["labels"]
    predicted, known = marginals.argmax(-1), truth != IGNORED
    near = known & near_boundary(truth, batch["mask"], boundary.radius)
    loss = hamming_prob_loss(
        marginals.flatten(1, 2), truth.long().flatten(1), mask=known.flatten(1)
    )
    return {
        **_per_pixel("prob_loss", loss, known),
        **_per_pixel("pixel_accuracy", 100 * (predicted == truth).sum((1, 2)), known),
        **_per_pixel("boundary_accuracy", 100 * (near & (predicted == truth)).sum((1, 2)), near),
        CONFUSION: confusion_matrices(truth, predicted, marginals.shape[-1]),
        BLOCK: batch[BLOCK],
    }


def extras(
    settings: SegmentationSettings, data: Path, models: Mapping[str, Segmenter]
) -> dict[str, Examples]:
    """The gallery's images are evenly spaced over the test split."""
    kind, (ids, arrays) = Dataset.read(data / "dataset.json").kind, read_split(data / "test.h5")
    shown = np.unique(np.linspace(0, len(ids) - 1, _SHOWN).astype(int))
    pictures = {name: arrays[name][shown] for name in ("image", "labels", "mask")}
    batch = {name: torch.from_numpy(values) for name, values in pictures.items()}
    predicted = {row: _labels(model, batch).numpy() for row, model in models.items()}
    found = {GALLERY: Examples([ids[at] for at in shown], pictures | predicted, kind)}
    if crfs := {row: model.crf for row, model in models.items() if model.crf}:
        learnt = {
            name: torch.stack([getattr(crf, name) for crf in crfs.values()]).numpy(force=True)
            for name, _ in settings.crf.gains
        }
        found[KERNELS] = Examples(list(crfs), learnt, kind)
    return found


def _per_pixel(name: str, total: Tensor, pixels: Tensor) -> dict[str, Tensor]:
    count = pixels.sum((1, 2))
    return {name: total.double() / count.clamp(min=1), WEIGHT + name: count}


def _labels(model: Segmenter, pictures: Batch) -> Tensor:
    def outputs(batch: Batch, _: Noise) -> Batch:
        return {"labels": model.log_marginals(batch).argmax(1).byte()}

    return predict(model, pictures, outputs, key=GALLERY, batch_size=1)["labels"]
