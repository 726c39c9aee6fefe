"""Word and character accuracy, and the words that the figure shows."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn

from disco.scoring.uncertainty import WEIGHT
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.split_files import read_split
from disco_pipelines.api import Dataset, Examples
from disco_pipelines.experiments.structured.model import Stopping, StructuredModel
from disco_pipelines.experiments.structured.scoring import common_values
from disco_pipelines.experiments.structured.whole.rows import Sampling

GALLERY = "gallery"
_SHOWN = 12


def score(model: nn.Module, batch: Batch, noise: Noise, scoring: Stopping | Sampling) -> Batch:
    values = dict(common_values(model, batch, noise, scoring))
    if "predicted" not in values:
        return values
    lengths = (values["predicted"] >= 0).sum(1)
    wrong = ((values["predicted"] != values["truth"]) & (values["predicted"] >= 0)).sum(1)
    return values | {
        "word_accuracy": 100.0 * (wrong == 0),
        "char_accuracy": 100 - 100 * wrong / lengths,
        f"{WEIGHT}char_accuracy": lengths,
    }


def extras(_: object, data: Path, models: Mapping[str, StructuredModel]) -> dict[str, Examples]:
    """Test words at even steps, whatever the models make of them."""
    if not models:
        return {}
    ids, arrays = read_split(data / "test.h5")
    shown = slice(None, None, -(-len(ids) // _SHOWN))
    kind = Dataset.read(data / "dataset.json").kind
    return {GALLERY: Examples(ids[shown], {"images": arrays["images"][shown]}, kind)}
