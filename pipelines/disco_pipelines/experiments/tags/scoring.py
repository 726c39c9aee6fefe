"""The error per tag, and what the figures show."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from disco.datasets import mirflickr, tagged_scenes
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.split_files import read_split
from disco_pipelines.api import Dataset, Examples
from disco_pipelines.experiments.structured.model import Stopping, StructuredModel
from disco_pipelines.experiments.structured.scoring import common_values
from disco_pipelines.experiments.structured.settings import JOINT
from disco_pipelines.experiments.structured.whole.rows import Sampling
from disco_pipelines.experiments.tags.data import GALLERY
from disco_pipelines.experiments.tags.grid import TagSettings

PAIRS = "tag_pairs"
NAMES = {"mirflickr": mirflickr.TAGS, "scenes": tagged_scenes.TAGS}


def score(model: nn.Module, batch: Batch, noise: Noise, scoring: Stopping | Sampling) -> Batch:
    values = dict(common_values(model, batch, noise, scoring))
    if "predicted" not in values:
        return values
    return values | {"tag_error": 100 * (values["predicted"] != values["truth"]).float().mean(1)}


def extras(
    settings: TagSettings, data: Path, models: Mapping[str, StructuredModel]
) -> dict[str, Examples]:
    kind, (ids, arrays) = (
        Dataset.read(data / "dataset.json").kind,
        read_split(data / f"{GALLERY}.h5"),
    )
    found = {GALLERY: Examples(ids, {"image": arrays["input"]}, kind)}
    if model := models.get(JOINT):
        names = list(NAMES[settings.data.source])
        found[PAIRS] = Examples(names, {"coupling": couplings(model).numpy()}, kind)
    return found


@torch.no_grad()
def couplings(model: StructuredModel) -> torch.Tensor:
    """W₁₁ + W₀₀ − W₁₀ − W₀₁ for each pair: the part of its table that no unary term can replace."""
    tables, (first, second) = model.pairs["pair"]()[0].cpu(), model.graph.groups["pair"].T
    matrix = torch.zeros(model.neighbours.shape)
    matrix[first, second] = tables.diff(dim=1).diff(dim=2).flatten()
    return matrix + matrix.T
